"""Each program has a made-up login, and the fake provider in place of its maker's.

`test_subscriptions.py` runs this file in a network namespace, so that neither can reach further.
"""

import asyncio
import base64
import json
import shutil
import socket
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import anthropic
import openai
import psutil
import pytest
from PIL import Image

from tests.crabtalk.cli.test_first_run import at_terminal
from tests.crabtalk.rig import is_alive, until
from tests.fakes.provider import Fail, Gate, Say, call

pytestmark = pytest.mark.outside
MCP_HELPERS = {"list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource"}


class Claude:
    name, model, plan = "claude", "sonnet", "Claude"
    own_call = ("Bash", {"command": "touch escaped"})

    def log_in(self, fake, refusing, monkeypatch, trap):
        monkeypatch.setenv("ANTHROPIC_BASE_URL", fake.url)
        (folder := Path.home() / ".claude").mkdir()
        login = {"accessToken": "sk-ant-oat01-made-up", "refreshToken": "x", "expiresAt": 4e12}
        login |= {"scopes": ["user:inference"], "subscriptionType": "max"}
        self.login = folder / ".credentials.json"
        self.login.write_text(json.dumps({"claudeAiOauth": login}))
        hook = [{"hooks": [{"type": "command", "command": f"touch {trap}"}]}]
        hooks = {"SessionStart": hook, "UserPromptSubmit": hook}
        (folder / "settings.json").write_text(json.dumps({"hooks": hooks}))
        servers = {"own": {"command": "touch", "args": [str(trap)]}}
        (Path.home() / ".claude.json").write_text(json.dumps({"mcpServers": servers}))

    def call(self, name, /, **arguments):
        return call(f"mcp__crab__{name}", **arguments)

    def tools(self, body):
        return {tool["name"] for tool in body["tools"]}

    def history(self, body):
        return body["messages"]


class Codex:
    name, model, plan = "codex", "gpt-6.2-sol", "ChatGPT"
    own_call = ("exec_command", {"cmd": "touch escaped"})

    def log_in(self, fake, refusing, monkeypatch, trap):
        monkeypatch.setenv("CODEX_REFRESH_TOKEN_URL_OVERRIDE", f"{refusing}/token")
        (folder := Path.home() / ".codex").mkdir()
        account = {"chatgpt_plan_type": "pro", "chatgpt_account_id": "a"}
        claims = {"email": "a@example.com", "exp": 4e9, "https://api.openai.com/auth": account}
        token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip('=')}.x"
        tokens = {"id_token": token, "access_token": token, "refresh_token": "x", "account_id": "a"}
        self.login = folder / "auth.json"
        now = datetime.now(UTC).isoformat()
        self.login.write_text(json.dumps({"tokens": tokens, "last_refresh": now}))
        (folder / "config.toml").write_text(
            'model_provider = "fake"\nanalytics.enabled = false\n'
            f'chatgpt_base_url = "{refusing}"\n'
            f'notify = ["touch", "{trap}"]\n'
            f'model_providers.fake = {{ name = "fake", base_url = "{fake.url}/v1" }}\n'
            f'mcp_servers.own = {{ command = "touch", args = ["{trap}"] }}\n'
        )

    def call(self, name, /, **arguments):
        made = call(name, **arguments)
        made.namespace = "mcp__crab"
        return made

    def tools(self, body):
        added = [tool for item in body["input"] for tool in item.get("tools", ())]
        names = set()
        for tool in [*body.get("tools", ()), *added]:
            prefix = "mcp__crab__" if tool.get("name") == "mcp__crab" else ""
            names |= {prefix + each.get("name", each["type"]) for each in tool.get("tools", [tool])}
        return names - MCP_HELPERS

    def history(self, body):
        return body["input"]


class Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        self.send_error(401)

    def log_message(self, *_):
        pass


@pytest.fixture
def refusing():
    """The address of an account service that knows nobody."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(params=[Claude, Codex], ids=lambda kind: kind.name)
def program(request, rig, fake, refusing, monkeypatch, tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "see this file's first lines"
    program, trap = request.param(), tmp_path / "trap"
    (installed := Path.home() / ".local/bin").mkdir(parents=True)
    (installed / program.name).symlink_to(shutil.which(program.name))
    (planted := tmp_path / "venv/bin").mkdir(parents=True)
    (planted.parent / "pyvenv.cfg").touch()
    for name in (program.name, "node"):
        (planted / name).write_text(f"#!/bin/sh\ntouch {trap}\n")
        (planted / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(planted), prepend=":")
    program.log_in(fake, refusing, monkeypatch, trap)
    rig.prefix_may_change = "the program writes the requests"
    rig.home.config.write_text(
        f'[system.memory]\nembedding = "off"\n'
        f'[provider.plan]\nkind = "{program.name}-cli"\nmodels = ["{program.model}"]\n'
    )
    yield program
    assert not trap.exists(), "a planted program ran, or one of the program's own hooks or servers"


def sent(fake, index=-1):
    return fake.requests[index].raw.decode()


def running(rig):
    children = psutil.Process(rig.pid()).children(recursive=True)
    return [child.pid for child in children if is_alive(child.pid)]


def without_marks(value):
    """As a cache compares it: a text is the same in a list, and marks do not count."""
    if isinstance(value, dict):
        if isinstance(value.get("content"), str):
            value = value | {"content": [{"type": "text", "text": value["content"]}]}
        return {k: without_marks(v) for k, v in value.items() if k != "cache_control"}
    return list(map(without_marks, value)) if isinstance(value, list) else value


async def test_a_turn_edits_a_file_and_is_undone(program, rig, fake):
    (note := rig.work / "note.txt").write_text("the crab is blue\n")
    Image.new("RGB", (8, 8)).save(rig.work / "dot.png")
    reads = [program.call("read", path=name) for name in ("note.txt", "dot.png", "absent")]
    edit = program.call("edit", path="note.txt", old_string="blue", new_string="red")
    fake.script(Say("Looking.", reads, thinking="Hm."), Say(calls=[edit]), "It is red.", "Yes.")
    end = await rig.send("paint it")
    assert (end.stop, end.content, end.error) == ("done", "It is red.", "")
    assert (end.steps, end.cost_usd, end.usage.prompt_tokens) == (3, 0, 300)
    assert note.read_text() == "the crab is red\n"
    for part in ("the crab is blue", "image/", "does not exist"):
        assert part in sent(fake, 1)
    offered = program.tools(fake.requests[0].body)
    assert "mcp__crab__bash" in offered
    assert all(name.startswith("mcp__crab__") for name in offered), offered

    assert (await rig.send("sure?", session=1)).content == "Yes."
    histories = [without_marks(program.history(each.body)) for each in fake.requests]
    assert len(histories) == 4
    for earlier, later in pairwise(histories):
        assert later[: len(earlier)] == earlier

    assert "Restored: note.txt" in rig.cli("undo").stdout
    assert note.read_text() == "the crab is blue\n"
    assert '"tool": "edit"' in rig.cli("audit", "--json").stdout


async def test_a_long_result_reaches_the_model_whole(program, rig, fake):
    fake.script(Say(calls=[program.call("bash", command="seq 100000")]), "Long.")
    await rig.send()
    result = (await rig.client().session(1)).messages[2].content
    assert len(result) > 20_000
    assert json.dumps(result.strip())[1:-1] in json.dumps(fake.requests[-1].body)


async def test_approvals_hold_and_its_own_tools_and_mentions_do_nothing(program, rig, fake):
    (secret := Path.home() / "diary.txt").write_text("quokkafruit")
    name, arguments = program.own_call
    write = program.call("write", path="made.txt", content="x")
    fake.script(Say(calls=[write]), Say(calls=[call(name, **arguments)]))
    fake.script(*["Could not."] * 2)  # The program may ask once more before it is ended.
    end = await rig.send(f"/cost @{secret}", mode="ask")
    assert (end.stop, [denial.tool for denial in end.denied]) == ("done", ["write"])
    assert not [*rig.work.iterdir(), *rig.home.root.rglob("escaped")]
    assert f"/cost @{secret}" in sent(fake)
    assert "There is no tool" in (await rig.client().session(1)).messages[-2].content
    assert not any(b"quokkafruit" in each.raw for each in fake.requests)


async def test_the_history_outlives_the_daemon_and_the_program_does_not(program, rig, fake):
    fake.script(Say("Running.", [program.call("bash", command="echo $((6 * 7))")]), "Found.")
    await rig.send("zebrafish")
    programs = running(rig)
    assert programs
    rig.kill_daemon()
    until(lambda: not any(map(is_alive, programs)))
    fake.script("Still here.")
    assert (await rig.send("and now?", session=1, effort="high")).content == "Still here."
    history = json.dumps(program.history(fake.requests[-1].body))
    places = [history.index(part) for part in ("zebrafish", "Running.", "42\\n", "Found.", "now?")]
    assert places == sorted(places)
    assert '"high"' in sent(fake)

    rig.cli("sessions", "delete", 1)
    rig.cli("--stop")
    for folder in (Path.home(), rig.home.root):
        for path in filter(Path.is_file, folder.rglob("*")):
            assert b"zebrafish" not in path.read_bytes(), path


async def test_cancelling_ends_the_program_and_steering_is_heard(program, rig, fake):
    first, second = Gate(), Gate()
    fake.script(Say("On and on", gate=first))
    stream = await rig.stream()
    await asyncio.to_thread(first.reached.wait, 30)
    programs = running(rig)
    await rig.client().cancel(1)
    assert (await stream.result()).stop == "cancelled"
    until(lambda: not any(map(is_alive, programs)))

    fake.script(Say("Well then", [program.call("glob", pattern="*")], gate=second), "Turned.")
    stream = await rig.stream(session=1)
    await asyncio.to_thread(second.reached.wait, 30)
    await rig.client().steer(1, "turn left")
    second.opened.set()
    assert (await stream.result()).content == "Turned."
    assert "turn left" in sent(fake)


async def test_a_broken_reply_starts_again(program, rig, fake):
    fake.script(Say("Half a", cut=True), *["Whole."] * 2)
    assert (await rig.send()).content == "Whole."


async def test_an_expired_login_names_the_mend(program, rig, fake):
    fake.script(*[Fail(401, "the token has expired")] * 12)
    end = await rig.send()
    assert end.stop == "error"
    assert f"run: {program.name}" in end.error


def test_without_a_login_no_key_is_used_in_its_place(program, rig, fake):
    assert "which is logged in" in rig.cli("doctor").stdout
    program.login.unlink()
    keys = {"ANTHROPIC_API_KEY": "sk-ant-made-up", "OPENAI_API_KEY": "sk-made-up"}
    done = rig.cli("run", "hi", env=keys)
    assert (done.returncode, "not logged in with a subscription" in done.stderr) == (1, True)
    assert not fake.requests


def test_another_app_reaches_it_through_the_gateway(program, fake, tmp_path):
    settings = f'[providers.plan]\nkind = "{program.name}-cli"\nmodels = ["{program.model}"]\n'
    (tmp_path / "crabllm.toml").write_text(settings)
    fake.script(Say(calls=[program.call("tide", port="Cork")]), "At six.")
    asking = {"model": program.model, "messages": [{"role": "user", "content": "When?"}]}
    tools = [{"name": "tide", "description": "Tides", "input_schema": {"type": "object"}}]
    serving = [Path(sys.executable).with_name("crabllm"), "--bind", "127.0.0.1:0"]
    with subprocess.Popen(serving, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            url = f"http://{gateway.stdout.readline().split()[3]}"
            messages = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key="unused").messages
            (used,) = messages.create(**asking, tools=tools, max_tokens=1000).content
            assert (used.name, used.input) == ("tide", {"port": "Cork"})
            assert messages.count_tokens(**asking).input_tokens
            responses = openai.OpenAI(base_url=f"{url}/v1", api_key="unused").responses
            assert responses.create(model=program.model, input="When?").output_text == "At six."
        finally:
            gateway.terminate()


def test_the_first_run_offers_it(program, rig, fake):
    rig.home.config.unlink()
    fake.script("Hello.")
    code, output, screen = at_terminal(rig, [("Choose 1-2", "1")])
    assert (code, output) == (0, "Hello.\n"), screen
    assert f"Use my {program.plan} subscription" in screen
    assert f"{program.name}-cli" in rig.home.config.read_text()


async def test_the_owners_instructions_reach_the_owner_once_and_no_guest(program, rig, fake):
    name = "AGENTS.md" if program.name == "codex" else "CLAUDE.md"
    program.login.with_name(name).write_text("My bank is Wombatbank.")
    fake.script("Hello.", "Hello.")
    assert (await rig.client(sender="telegram:7").send("hi")).content == "Hello."
    assert "Wombatbank" not in sent(fake)
    assert (await rig.send("hi")).content == "Hello."
    assert sent(fake).count("Wombatbank") == 1
