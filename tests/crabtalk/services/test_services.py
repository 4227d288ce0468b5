import json
import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from crabtalk.cli.common import CliError
from crabtalk.cli.service import service_group
from crabtalk.config.home import Home
from crabtalk.protocol import pb
from crabtalk.services.control import statuses
from crabtalk.services.launch import is_claimed
from crabtalk.services.service import Service
from tests.crabtalk.rig import Rig, is_alive, until
from tests.fakes.provider import use
from tests.outside import ROOT

SLEEPER = """\
[ "$1" = run ] || { verb=$1; shift; exec crabtalk service "$verb" nap "$@"; }
echo "$NAP_WORD/$IN_CONFIG/$UNRELATED_SECRET"
printf 1 > "$CRABTALK_HOME/run/nap.port"
exec sleep 600
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a shell script on PATH, ahead of the machine's own programs."""
    folders = [tmp_path, ROOT / "examples", Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    for name in ("systemctl", "launchctl"):
        write(name, f'exec {sys.executable} {Path(__file__).with_name("stand_in.py")} {name} "$@"')
    write("crabtalk-nap", SLEEPER)
    return write


def listed(rig):
    return {each["name"]: each for each in json.loads(rig.cli("ls", "--json").stdout)}


def test_an_outside_command_gets_its_arguments_and_gives_its_exit_code(rig, install):
    install("crabtalk-echo", 'printf "%s|" "$@"; exit 7')
    done = rig.cli("echo", "a b", "--help", "--", "$HOME")
    assert (done.returncode, done.stdout) == (7, "a b|--help|--|$HOME|")
    typo = rig.cli("sesions")
    assert (typo.returncode, "Did you mean `sessions`?" in typo.stderr) == (2, True)
    assert rig.cli("../echo").returncode == 2


def test_a_service_comes_back_after_a_crash_and_ends_when_told(rig, install):
    rig.configure(extra="# ${IN_CONFIG}")
    env = {"NAP_WORD": "own", "IN_CONFIG": "named", "UNRELATED_SECRET": "hidden"}
    assert "in the background" in rig.cli("nap", "start", env=env).stdout
    assert rig.cli("nap", "logs").stdout == "own/named/\n"
    assert (rig.home.services / "nap.json").stat().st_mode & 0o777 == 0o600
    assert "already running" in rig.cli("nap", "start").stdout
    first = listed(rig)["nap"]["pid"]
    os.kill(first, signal.SIGKILL)
    second = until(lambda: (pid := listed(rig)["nap"]["pid"]) != first and pid)
    psutil.Process(second).parent().kill()
    assert "Stopped nap" in rig.cli("nap", "stop").stdout
    until(lambda: not is_alive(second))
    assert listed(rig) == {}


@pytest.mark.parametrize("code", [1, 2])
def test_a_service_that_cannot_start_says_why_and_is_not_kept(rig, install, code):
    install("crabtalk-bad", f"echo no token >&2; exit {code}")
    done = rig.cli("service", "start", "bad")
    assert (done.returncode, "no token" in done.stderr) == (code, True)
    assert listed(rig) == {}


@pytest.mark.parametrize(
    ("manager", "fails", "pattern", "last"),
    [
        ("systemd", "", ".config/systemd/user/ai.crabtalk.nap.*.service", "disable --now"),
        ("launchd", "systemctl", "Library/LaunchAgents/ai.crabtalk.nap.*.plist", "bootout"),
        ("none", "systemctl launchctl", "", ""),
    ],
)
def test_the_manager_that_answers_is_used(tmp_path, fake, install, manager, fails, pattern, last):
    rig = Rig(tmp_path / 'a "100%" $home', tmp_path, fake)
    env = {"CRABTALK_SERVICE_MANAGER": "", "STAND_IN_FAILS": fails, "NAP_WORD": "s3cret"}
    try:
        assert rig.cli("nap", "start", env=env).returncode == 0
        nap = listed(rig)["nap"]
        assert (nap["manager"], nap["status"]) == (manager, "running")
        assert rig.cli("nap", "logs").stdout == "s3cret//\n"
        files = list(Path.home().glob(pattern)) if pattern else []
        assert ["s3cret" in file.read_text() for file in files] == [False] * bool(pattern)
    finally:
        rig.cli("nap", "stop", env=env)
    assert not is_alive(nap["pid"])
    assert not any(file.exists() for file in files)
    assert last in "".join((Path.home() / "calls").read_text().splitlines()[-2:])


def test_a_manager_that_refuses_leaves_no_unit(rig, install):
    env = {"CRABTALK_SERVICE_MANAGER": "systemd", "STAND_IN_FAILS": "enable"}
    done = rig.cli("nap", "start", env=env)
    assert (done.returncode, "it is not to be" in done.stderr) == (1, True)
    assert not list(Path.home().rglob("*.service"))


def test_a_port_file_is_running_or_stale(rig):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (rig.home.run / "theirs.port").write_text(str(listener.getsockname()[1]))
        assert listed(rig)["theirs"]["status"] == "running"
    assert "stale" in rig.cli("ps").stdout


def test_the_daemon_as_a_service_stays_one_through_a_restart(rig, install):
    rig.cli("--start")
    plain = rig.pid()
    done = rig.cli("daemon", "start", env={"CRABTALK_SERVICE_MANAGER": "systemd"})
    assert "systemd user unit" in done.stdout
    assert (first := listed(rig)["daemon"]["pid"]) == rig.pid() != plain
    assert rig.cli("--restart").returncode == 0
    assert listed(rig)["daemon"]["pid"] == rig.pid() != first
    assert rig.cli("daemon", "logs").stdout.count("started;") == 3
    rig.cli("daemon", "stop")
    assert not is_claimed(rig.home)


def test_the_protocol_starts_and_stops_services(rig, install):
    rig.cli("--start", env={"NAP_WORD": "wire"})
    with rig.wire() as wire:
        assert wire.ask(start_service=pb.StartServiceMsg(name="nap")).HasField("pong")
        logs = wire.ask(service_logs=pb.ServiceLogsMsg(name="nap", lines=1))
        assert logs.service_log_output.content == "wire//\n"
        assert wire.ask(stop_service=pb.StopServiceMsg(name="nap")).HasField("pong")
        for name, code in (("run", 404), ("../x", 400), ("daemon", 400)):
            assert wire.ask(start_service=pb.StartServiceMsg(name=name)).error.code == code
    assert listed(rig) == {}


def test_the_example_chat_client_holds_a_conversation(rig, fake, install):
    fake.script("Hello.", "Still here.")
    assert rig.cli("chat", input="hi\nand now?\n").stdout == "Hello.\nStill here.\n"
    assert "Hello." in json.dumps(rig.sent())


def test_the_example_mcp_command_gives_the_agent_its_tool(rig, fake, install):
    assert rig.cli("words", "start").returncode == 0
    until(lambda: listed(rig)["words"]["port"])
    fake.script(use("call_tool", name="words__count_words", arguments={"text": "a b c"}), "ok")
    rig.cli("run", "count")
    assert rig.results()[0].startswith("3")
    rig.cli("words", "stop")
    assert not list(rig.home.run.glob("*.port"))


def test_a_built_in_service_is_set_up_first_and_exits_with_2_if_it_cannot_be():
    def set_up(home):
        if not os.environ.get("PING_TOKEN"):
            raise CliError("Set PING_TOKEN.", 2)

    def run(home, ready):
        ready(1)
        print(Service(home, "ping").port)

    ping = service_group("ping", "", run, set_up=set_up)
    for verb in ("start", "run"):
        assert CliRunner().invoke(ping, [verb]).exit_code == 2
    assert CliRunner().invoke(ping, ["run"], env={"PING_TOKEN": "t"}).output == "1\n"
    assert statuses(Home()) == []
