import pytest

from crabllm import ConfigError
from crabtalk.config.edit import MASK, editing
from crabtalk.config.home import Home
from crabtalk.config.load import load_config

WRITTEN = """\
# My settings.
[provider.deepseek]
api_key = "${KEY}"   # from the vault
models = [
  "one",  # the good one
  "two",
]
"""
ENVIRON = {"KEY": "sk-secret"}


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.config.write_text(WRITTEN)
    return home


@pytest.mark.parametrize(
    ("added", "complaint"),
    [
        ("wieght = 2", r"line 8: provider\.deepseek\.wieght: unknown key\. Did you mean `weight`"),
        ("kind = 'claude'", r"line 8: .*must be one of: anthropic, .*openai"),
        ("base_url = 'localhost:80'", r"line 2: provider\.deepseek: base_url must start with http"),
        ("timeout = -1", r"line 8: .*must be above 0"),
        ("[system.crab]\nmodel = 'onee'", r"line 9: .*Did you mean `one`"),
        ("[system.crab]\nfallback = 'two'", r"line 9: .*must be a list"),
        (
            "[permissions]\ndeny = [\n'ok',\n'bash(rm']",
            r"line 9: permissions\.deny\[1\]: a rule is",
        ),
        ("[pricing.one]\nprompt_cost_per_million = 1", "needs the key `completion_cost"),
        ("[providers.deepseek]", "Keep one of the two"),
        ("[mcps.db]\nargs = []", r"line 8: mcps\.db: an MCP server needs a `command`"),
        ("[webhooks.outbound.ops]\nurl = 'http://x'\nsecret = 's'", r"line 8: .*ops: .*16 char"),
        ("[agents.'a/b']", "a name is"),
        ("model = “curly”", r"not valid TOML.*line 8"),
        ("model\xa0= 'm'", "no-break space"),
        ("a = 1\rb = 2", "carriage return"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_mend(home, added, complaint):
    home.config.write_text(WRITTEN + added + "\n")
    with pytest.raises(ConfigError, match=complaint) as caught:
        load_config(home, ENVIRON)
    assert str(caught.value).startswith(str(home.config))


def test_a_fallback_that_nobody_serves_is_only_warned_of(home):
    home.config.write_text(WRITTEN + "[system.crab]\nfallback = ['two', 'gpt-4o']")
    [warning] = load_config(home, ENVIRON).inert
    assert "line 9: system.crab.fallback[1] is skipped, since no provider lists 'gpt-4o'" in warning


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_loads(home, encoding):
    home.config.write_bytes(WRITTEN.replace("\n", "\r\n").encode(encoding))
    assert load_config(home, ENVIRON).model == "one"


def test_keys_are_laid_over_the_config_under_either_spelling(home):
    home.keys.write_text("[providers.deepseek]\napi_key = 'sk-other'")
    config = load_config(home, {})
    assert (config.providers["deepseek"].api_key, config.unset) == ("sk-other", ())


def test_an_edit_leaves_the_rest_as_written(home):
    with editing(home, ENVIRON) as draft:
        draft.set_model("two")
    assert home.config.read_text() == WRITTEN + '\n[system.crab]\nmodel = "two"\n'


@pytest.mark.parametrize(
    "values", [{"wieght": 2}, {"api_key": "${UNSET}"}, {"models": [None]}, {"timeout": "soon"}]
)
def test_an_invalid_edit_changes_nothing(home, values):
    with pytest.raises(ConfigError, match="Nothing was changed"), editing(home, ENVIRON) as draft:
        draft.set_provider("openai", {"api_key": "sk-new", **values})
    assert (home.config.read_text(), home.keys.exists()) == (WRITTEN, False)


def test_a_providers_headers_are_saved_as_secrets_and_a_mask_erases_none(home):
    for headers in ({"x-auth": "0123456789", "x-old": "1"}, {"x-auth": MASK, "x-new": "2"}):
        with editing(home, ENVIRON) as draft:
            draft.change_provider("openai", {"headers": headers})
    saved = load_config(home, ENVIRON).providers["openai"].headers
    assert saved == {"x-auth": "0123456789", "x-new": "2"}
    assert "0123456789" not in home.config.read_text()


def test_only_a_llama_server_of_our_own_counts_as_run_here(rig):
    ours = '[provider.a]\nkind = "llamacpp"\nmodels = ["a"]\n'
    theirs = f'[provider.b]\nkind = "llamacpp"\nmodels = ["b"]\nbase_url = "{rig.fake.url}"'
    rig.configure(ours + theirs)
    config = load_config(rig.home, {})
    assert [config.runs_itself(model) for model in "abm"] == [True, False, False]
