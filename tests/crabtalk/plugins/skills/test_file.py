import pytest
import yaml

from crabtalk.config.slash import closest_command
from crabtalk.config.text import Unreadable
from crabtalk.plugins.skills.file import read_skill
from tests.outside import data

NOT_YAML = {
    "lint-and-validate": ("Automatic quality", "Keywords: lint, format, check, validate, types"),
    "expo-ui-swift-ui": ("`@expo/ui/swift-ui` package", "in your app."),
    "azure-ai-agents-persistent-java": ("Azure AI Agents", '"streaming agents java".'),
}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (path := tmp_path / "charts" / "SKILL.md").parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return read_skill(path)

    return read


@pytest.mark.outside
def test_every_public_skill_loads_with_its_whole_description():
    paths = list(data("skills").glob("*/SKILL.md"))
    assert len(paths) >= 26
    for path in paths:
        skill = read_skill(path)
        assert skill.body
        if ends := NOT_YAML.get(path.parent.name):
            assert skill.description.startswith(ends[0])
            assert ends[1] in skill.description
        else:
            front = next(yaml.safe_load_all(path.read_text()))
            assert skill.description == " ".join(front["description"].split())
            assert skill.name == front.get("name", path.parent.name)


@pytest.mark.parametrize(
    ("written", "description"),
    [
        ("Makes charts. Use for: sales data", "Makes charts. Use for: sales data"),
        ("Fixes issue #12", "Fixes issue #12"),
        (">-\n  One\n  name: two", "One name: two"),
        ("|\n  One\n\n  # Two\n  ---\n  Three", "One # Two --- Three"),
        ("'It''s: here' # why", "It's: here"),
        ('"Quoted" and not', '"Quoted" and not'),
        ('\n  "On the next line"', "On the next line"),
        ("[beta] charts", "[beta] charts"),
        ("no", "no"),
    ],
)
def test_descriptions_as_people_write_them(read, written, description):
    text = f"--- \nname: 2048\ndescription: {written}\nmetadata:\n  name: x\n---  \nA\n---\nB\n"
    for encoding in ("utf-8-sig", "utf-16"):
        skill = read(text.replace("\n", "\r\n"), encoding)
        assert (skill.name, skill.description, skill.body) == ("2048", description, "A\n---\nB")


@pytest.mark.parametrize(
    "written",
    [
        "Bash(git add:*) WebFetch mcp__db",
        "Bash(git add:*), WebFetch, mcp__db",
        "[Bash(git add:*), 'WebFetch', mcp__db]",
        "\n- Bash(git add:*)\n- WebFetch\n- mcp__db",
    ],
)
def test_allowed_tools_in_every_form(read, written):
    skill = read(f"---\ndescription: d\nallowed-tools: {written}\n---\n")
    assert skill.rules == ("bash(git add:*)", "web_fetch", "db__*")


def test_limits_warn_and_what_cannot_be_loaded_says_why(read):
    skill = read(f"---\nname: My Charts\ndescription: {'x' * 2000}\n---\n")
    assert (skill.command, len(skill.description), len(skill.warnings)) == ("my-charts", 2000, 2)
    with pytest.raises(Unreadable, match="no `description:`"):
        read("---\nname: charts\n---\n")
    with pytest.raises(Unreadable, match="two lines of ---"):
        read("---\nname: charts\ndescription: d\n")


def test_an_old_encoding_is_read(read):
    text = "---\ndescription: {}\n---\n".format
    assert read(text("Ação “é” già"), "cp1252").description == "Ação “é” già"
    for words, encoding in (("分析家族病史", "gbk"), ("Рисует графики", "cp1251")):
        assert read(text(words), encoding).description == words


def test_a_slip_is_forgiven_only_when_one_skill_fits():
    known = ["code-review", "code-style", "weather"]
    typed = ("Weather", "wether", "code-r", "code", "we", "xyz")
    assert [closest_command(t, known) for t in typed] == [
        "weather",
        "weather",
        "code-review",
        "",
        "",
        "",
    ]
