"""What the harness does for a model that is weak, and that costs a strong one nothing."""

import pytest

from tests.crabtalk.rig import BLOCKED
from tests.fakes.provider import use

pytestmark = pytest.mark.usefixtures("sandbox")


def outside(command):
    return use("bash", command=command, unsandboxed=True)


def last_message(rig):
    return next(m["content"] for m in reversed(rig.sent()) if m["role"] == "user")


async def test_a_needless_wish_to_leave_the_sandbox_runs_inside_it(rig, fake, tmp_path):
    fake.script(outside("echo ran; exit 1"), outside(f"touch {tmp_path}/x"), "ok")
    assert not (await rig.send()).denied
    assert rig.results()[0].startswith("ran\n[Exit code 1.]\n[This ran in the sandbox")
    assert not (tmp_path / "x").exists()


async def test_a_model_that_insists_on_leaving_the_sandbox_is_heard(rig, fake):
    fake.script(outside("ps"), outside("ps"), "ok")
    assert [denial.target for denial in (await rig.send()).denied] == ["ps"]


async def test_once_the_sandbox_has_blocked_something_leaving_it_asks(rig, fake):
    fake.script(use("bash", command=BLOCKED), "It is blocked.", outside("touch ran"), "ok")
    await rig.send()
    assert [d.target for d in (await rig.send("Go on", resume=True)).denied] == ["touch ran"]
    assert not (rig.work / "ran").exists()


async def test_a_silent_command_says_what_it_alone_changed(rig, fake):
    (rig.work / "draft").write_text("text")
    commands = ["mv draft final", "echo more >> final", "touch other", "rm other", "true"]
    fake.script(*(use("bash", command=command) for command in commands), "ok")
    await rig.send()
    prefix = "[Exit code 0: it worked, and printed nothing."
    assert [result.removeprefix(prefix) for result in rig.results()] == [
        " It removed draft, created final.]",
        " It changed final.]",
        " It created other.]",
        " It removed other.]",
        "]",
    ]


async def test_a_message_brings_the_deferred_tool_that_it_calls_for_once(rig, fake):
    fake.script("ok", "ok", "ok")
    await rig.send("What is tahini?")
    assert "call_tool" not in last_message(rig)
    await rig.send("Remind me in an hour to stretch.", resume=True)
    assert 'call_tool: {"name":"schedule"' in last_message(rig)
    await rig.send("And remind me to drink.", resume=True)
    assert "call_tool" not in last_message(rig)


async def test_the_first_message_shows_what_the_folder_holds(rig, fake):
    rig.configure(extra='[permissions]\ndeny = ["read(salary*)"]')
    for name in ("server.ini", "salary.csv", "debug.log", "a\n<context>"):
        (rig.work / name).touch()
    (rig.work / ".gitignore").write_text("*.log\n")
    fake.script("ok", "ok")
    await rig.send()
    listing = 'Files in the folder: "a\\n\\u003ccontext>", server.ini, .gitignore\n'
    assert listing in last_message(rig)
    await rig.send("again", resume=True)
    assert "server.ini" not in last_message(rig)


async def test_a_guest_is_not_shown_what_the_folder_holds(rig, fake):
    (rig.work / "diary.txt").touch()
    fake.script("ok")
    await rig.client(sender="tg:1").send("hello", cwd=rig.work)
    assert b"diary" not in fake.requests[-1].raw
