import json
import os
import signal
from pathlib import Path

import pytest

from tests.crabtalk.rig import is_alive, until
from tests.fakes.provider import Fail, Say, use

WAITS_IN_THE_DAEMON = """
import pathlib, subprocess, sys, time

here = pathlib.Path(__file__).parent
if "crabtalk.daemon" in sys.orig_argv:
    deadline = time.monotonic() + 30
    while not (here / "go on").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
else:
    communicate = subprocess.Popen.communicate
    subprocess.Popen.communicate = lambda self: (here / "waiting").touch() or communicate(self)
"""
"""Holds the daemon's start up, and tells when `run` has begun to wait for it."""


@pytest.mark.cold
@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_standard_output_holds_only_the_last_message(rig, fake, kind):
    rig.configure(kind=kind, crab="thinking = true")
    (rig.work / "config.ini").write_text("port = 8123\n")
    reading = Say("Let me look.", use("read", path="config.ini").calls, thinking="Hmm.")
    fake.script(reading, "It is 8123.")
    done = rig.cli("run", "Which port?")
    assert (done.returncode, done.stdout) == (0, "It is 8123.\n")
    assert "read config.ini" in done.stderr
    assert b"port = 8123" in fake.requests[1].raw


def test_json_reports_steps_usage_and_cost(rig, fake):
    fake.script(use("glob", pattern="*"), Say("ok", cached_tokens=40))
    assert rig.run_json("go") == (
        0,
        {
            "session": 1,
            "content": "ok",
            "stop": "done",
            "steps": 2,
            "model": "m",
            "provider": "fake",
            "usage": {"prompt_tokens": 200, "completion_tokens": 20, "cache_hit_tokens": 40},
            "cost_usd": 0.004,
            "denied": [],
        },
    )


def test_jsonl_streams_events_and_ends_with_the_outcome(rig, fake):
    fake.script(use("glob", pattern="*"), "ok")
    lines = [json.loads(x) for x in rig.cli("run", "--format", "jsonl", "go").stdout.splitlines()]
    assert {"tool_start", "tool_result", "chunk"} <= {line["type"] for line in lines}
    assert (lines[-1]["type"], lines[-1]["content"]) == ("end", "ok")


def test_piped_input_joins_the_prompt(rig, fake):
    fake.script("a", "b")
    rig.cli("run", "Summarise:", input="the log")
    assert rig.sent()[-1]["content"].endswith("Summarise:\n\nthe log")
    rig.cli("run", "-", input="only this")
    assert rig.sent()[-1]["content"].endswith("</context>\n\nonly this")


def test_continue_resumes_the_latest_session_of_the_folder(rig, fake, tmp_path):
    fake.script(*"abcd")
    assert rig.run_json("one")[1]["session"] == 1
    assert rig.run_json("two", "--cwd", tmp_path)[1]["session"] == 2
    assert rig.run_json("three", "--continue")[1]["session"] == 1
    assert [m["role"] for m in rig.sent()] == ["system", "user", "assistant", "user"]
    assert rig.run_json("four", "--session", 2)[1]["session"] == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "Say what you want"),
        (("hi", "--model", "othr"), "Did you mean `other`"),
        (("hi", "--agent", "nobody"), "no agent 'nobody'"),
        (("hi", "--session", 9), "no session 9"),
        (("hi", "--allow", "bash(oops"), "is not a rule"),
    ],
)
def test_wrong_usage_exits_2_and_starts_no_session(rig, arguments, complaint):
    done = rig.cli("run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert not list(rig.home.sessions.iterdir())


def test_a_bad_key_is_one_line_and_is_not_retried(rig, fake):
    fake.script(Fail(401, "Incorrect API key provided: sk-fake-key-0123456789"), "ok")
    done = rig.cli("run", "remember me")
    assert (done.returncode, done.stdout, len(fake.requests)) == (1, "", 1)
    assert len(done.stderr.splitlines()) == 1
    assert "api_key" in done.stderr
    assert "sk-fake-key" not in done.stderr
    rig.cli("run", "--continue", "again")
    assert b"remember me" in fake.requests[-1].raw


@pytest.mark.cold
def test_a_wrong_config_names_the_file_line_and_mend(rig):
    rig.configure(crab="max_iteration = 3")
    done = rig.cli("run", "hi")
    assert done.returncode == 2
    assert f"{rig.home.config}, line 3: system.crab.max_iteration" in done.stderr
    assert "Did you mean `max_iterations`" in done.stderr


@pytest.mark.cold
def test_an_interrupt_ends_the_tool_and_exits_130(rig, fake):
    fake.script(use("bash", command="echo $$ > pid; sleep 600"))
    process = rig.spawn("run", "--mode", "bypass", "--format", "json", "go")
    pid = int(until(lambda: (rig.work / "pid").exists() and (rig.work / "pid").read_text()))
    process.send_signal(signal.SIGINT)
    output, _ = process.communicate(timeout=30)
    assert (process.returncode, json.loads(output)["stop"]) == (130, "cancelled")
    assert not is_alive(pid)


@pytest.mark.cold
def test_an_interrupt_while_the_daemon_starts_exits_130_and_lets_it_start(rig):
    package = rig.work / "slow"
    package.mkdir()
    (package / "sitecustomize.py").write_text(WAITS_IN_THE_DAEMON)
    process = rig.spawn("run", "go", env={"PYTHONPATH": str(package)})
    until((package / "waiting").exists)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("", "")
    assert process.returncode == 130
    (package / "go on").touch()
    until(lambda: "started" in rig.home.log.read_text())
    assert rig.pid()


def test_a_closed_standard_output_is_no_error(rig, fake):
    fake.script("hello")
    done = rig.cli("run", "go", preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("style", ["text", "jsonl"])
def test_output_to_a_full_disk_is_one_line_and_exits_1(rig, fake, style):
    fake.script("hello")
    with Path("/dev/full").open("w") as full:
        done = rig.cli("run", "--format", style, "go", stdout=full)
    assert done.returncode == 1
    assert done.stderr == "Error: The output could not be written, since its disk is full.\n"


def test_the_shell_has_the_callers_toolchain_and_not_the_daemons(rig, fake, tmp_path):
    rig.cli("--start", env={"VIRTUAL_ENV": "/the/daemons"})
    fake.script(use("bash", command='echo "$PATH|$VIRTUAL_ENV"'), "ok")
    rig.cli("run", "--mode", "bypass", "go", env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert rig.results() == [f"{tmp_path}:/usr/bin:/bin|\n"]


def test_run_loads_neither_the_gateway_nor_the_terminal_libraries(rig, fake):
    fake.script("ok")
    imported = rig.cli("run", "hi", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "click" in modules
    assert not modules & {"crabllm", "aiohttp", "rich", "prompt_toolkit", "tomlkit", "psutil"}


def test_sessions_can_be_listed_shown_and_killed(rig, fake):
    fake.script("the answer")
    rig.cli("run", "the question")
    until(lambda: "A Fine Title" in rig.cli("sessions", "list").stdout)
    (listed,) = json.loads(rig.cli("sessions", "list", "--json").stdout)
    assert (listed["id"], listed["message_count"], listed["cwd"]) == (1, 2, str(rig.work))
    shown = rig.cli("sessions", "show", 1).stdout
    assert "the question" in shown
    assert "the answer" in shown
    assert "<context>" not in shown
    assert rig.cli("sessions", "kill", 1).returncode == 0
    assert json.loads(rig.cli("sessions", "list", "--json").stdout) == []
    assert (rig.home.sessions / "crab_user_1_a-fine-title.jsonl").exists()


def test_a_wrong_command_names_the_right_one(rig):
    assert "Use: crabtalk daemon logs" in rig.cli("logs").stderr
    assert 'To ask the agent: crabtalk run "' in rig.cli("mend the test").stderr
