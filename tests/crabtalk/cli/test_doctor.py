import json
import shutil
import sys

from click.testing import CliRunner

from crabllm import extras
from crabtalk.cli.doctor import doctor
from crabtalk.services.launch import is_claimed
from tests.crabtalk.rig import NOWHERE
from tests.fakes import mcp_server
from tests.fakes.provider import Fail, Raw, Say, use

LISTING = Raw.json({"data": [{"id": "m"}, {"id": "other-2026"}]})


def found(output, name, status):
    return " ".join(
        f["detail"] for f in json.loads(output) if (f["name"], f["status"]) == (name, status)
    )


def test_a_sound_home_passes_and_no_daemon_is_started(rig, fake, sandbox):
    fake.routes["/models"], rig.prefix_may_change = LISTING, "there is no conversation"
    done = rig.cli("doctor", "--json")
    assert done.returncode == 0, done.stdout
    assert "lists its models" in found(done.stdout, "providers", "ok")
    assert [request.path for request in fake.requests] == ["/v1/models"]
    assert not is_claimed(rig.home)


def test_each_fault_is_named_with_its_mend(rig, fake, monkeypatch):
    rig.prefix_may_change = "there is no conversation"
    fake.routes["/v1/models"] = Raw.json({"error": {"message": "Wrong key"}}, 401)
    fake.routes["/v1beta/models"] = Raw.json({"models": [{"name": "models/gemini-x"}]})
    rig.configure(f"""
        [provider.away]
        base_url = "{NOWHERE}"
        models = ["a"]
        [provider.google]
        base_url = "{fake.url}"
        models = ["gemini-x", "gemini-typo"]
        [provider.local]
        kind = "llamacpp"
        models = ["absent:1b"]
        [mcps.lost]
        command = "no-such-program"
        [channels.telegram]
        token = "1:x"
    """)
    rig.home.keys.touch(0o644)
    rig.home.crons.write_text("[[cron")
    monkeypatch.setenv("CRABTALK_HOME", str(rig.home.root))
    monkeypatch.setenv("LLAMA_SERVER", sys.executable)
    monkeypatch.setattr(extras, "is_installed", lambda extra: False)
    full = shutil.disk_usage("/")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    done = CliRunner().invoke(doctor, ["--json"])
    assert done.exit_code == 1
    for name, status, words in (
        ("providers", "broken", "Check this provider's api_key"),
        ("providers", "broken", "that it is running"),
        ("providers", "broken", "crabllm models pull absent:1b"),
        ("providers", "warning", "does not list gemini-typo."),
        ("config", "broken", "crons.toml"),
        ("mcp", "broken", "no-such-program is not on PATH"),
        ("channels", "broken", "[telegram]"),
        ("disk", "broken", "the disk is full. Make room for"),
        ("disk", "warning", "chmod 600"),
    ):
        assert words in found(done.stdout, name, status)


def test_a_running_daemon_starts_the_servers_and_wrong_settings_stop_nothing_else(rig, tmp_path):
    (tools := tmp_path / "tools.json").write_text(
        '[{"name": "t", "inputSchema": {"type": "object"}}]'
    )
    arguments = json.dumps([mcp_server.__file__, str(tools)])
    rig.configure(
        f'[mcps.good]\ncommand = "{sys.executable}"\nargs = {arguments}\n'
        '[mcps.bad]\ncommand = "false"'
    )
    rig.cli("--start")
    output = rig.cli("doctor", "--json").stdout
    assert found(output, "mcp", "ok").startswith("good has 1")
    assert found(output, "mcp", "broken").startswith("bad")
    rig.configure("[limts]")
    done = rig.cli("doctor")
    assert done.returncode == 1
    assert "Did you mean `limits`" in done.stdout
    assert "✓ daemon: version" in done.stdout


def test_a_newer_service_record_does_not_end_the_examination(rig):
    rig.home.services.mkdir()
    (record := rig.home.services / "wechat.json").write_text('{"format": 99}')
    done = rig.cli("doctor")
    record.unlink()
    assert (done.returncode, "newer crabtalk" in done.stdout) == (1, True)
    assert "disk:" in done.stdout


def test_live_calls_each_provider_with_a_tool_and_says_what_failed(rig, fake):
    rig.prefix_may_change = "there is no conversation"
    steps = {
        "m": use("echo", word="crab"),
        "wordy": Say("Crab."),
        "listed": Fail(400, "Tools are not supported here"),
    }
    fake.routes["/models"] = Raw.json({"data": [{"id": "an-embedder"}, {"id": "listed"}]})
    rig.configure(
        "".join(
            f'[provider.{name}]\nbase_url = "{fake.url}"\nmodels = ["{model}"]\n'
            for name, model in (("chatty", "wordy"), ("open", "l*"), ("vectors", "an-embedder"))
        )
    )
    fake.script(*[lambda received: steps[received.body["model"]]] * 3)
    done = rig.cli("doctor", "--live", "--json")
    assert done.returncode == 1
    assert "m at fake called a tool" in found(done.stdout, "live", "ok")
    assert "wordy at chatty answered, but did not call" in found(done.stdout, "live", "warning")
    assert "vectors was not called" in found(done.stdout, "live", "warning")
    assert "'open' (HTTP 400): Tools are not supported" in found(done.stdout, "live", "broken")
    rows = json.loads(rig.cli("usage", "--json").stdout)
    assert sum(row["cost_usd"] for row in rows if row["job"] == "doctor") == 0.002
