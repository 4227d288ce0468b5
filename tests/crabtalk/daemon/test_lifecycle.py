import os
import re
import signal

import pytest

from crabtalk.client import connector
from crabtalk.config import code
from crabtalk.services.launch import is_claimed
from crabtalk.services.service import Service
from tests.crabtalk.rig import Rig, is_alive, until
from tests.fakes.provider import Gate, Say

pytestmark = pytest.mark.cold


def test_starts_at_the_same_moment_give_one_daemon(rig):
    starting = [rig.spawn("--start") for _ in range(4)]
    pids = {re.search(r"pid (\d+)", process.communicate()[0])[1] for process in starting}
    assert pids == {str(rig.pid())}


def test_runs_at_the_same_moment_share_the_daemon_that_one_of_them_starts(rig, fake):
    fake.script("ok", "ok", "ok")
    running = [rig.spawn("run", "hi") for _ in range(3)]
    assert [process.communicate()[0] for process in running] == ["ok\n"] * 3
    assert rig.home.log.read_text().count("started;") == 1


def test_a_run_that_is_used_wrongly_starts_no_daemon(rig):
    assert rig.cli("run", "--new", "--continue", "hi").returncode == 2
    assert rig.cli("run").returncode == 2
    assert not rig.home.log.exists()


def test_a_run_says_why_its_daemon_did_not_start(rig):
    rig.configure(crab="thinking = 'yes'")
    done = rig.cli("run", "hi")
    assert done.returncode == 2
    assert "system.crab.thinking: must be true or false" in done.stderr


def test_a_stale_socket_is_replaced(rig):
    rig.cli("--start")
    rig.kill_daemon()
    assert rig.home.socket.exists()
    assert rig.cli("sessions", "list").returncode == 0


def test_restart_and_stop(rig):
    assert "not running" in rig.cli("--stop").stdout
    rig.cli("--start")
    first = rig.pid()
    rig.cli("--restart")
    assert rig.pid() != first
    assert "Stopped" in rig.cli("--stop").stdout
    assert not is_claimed(rig.home)
    assert not rig.home.socket.exists()


def test_a_home_too_long_for_a_socket_works(tmp_path, fake):
    rig = Rig(tmp_path / ("long " * 30) / "é", tmp_path, fake)
    fake.script("ok")
    try:
        assert rig.cli("run", "hi").stdout == "ok\n"
        assert rig.home.named_socket.resolve() == rig.home.socket.resolve()
        assert rig.home.root.stat().st_mode & 0o777 == 0o700
    finally:
        rig.cli("--stop")


def test_the_foreground_daemon_drains_on_a_signal(rig, fake):
    daemon = rig.spawn("--foreground")
    until(rig.home.socket.exists)
    assert "already running" in rig.cli("--foreground").stderr
    gate = Gate()
    fake.script(Say("all of it", gate=gate))
    running = rig.spawn("run", "hi")
    assert gate.reached.wait(30)
    daemon.send_signal(signal.SIGTERM)
    gate.opened.set()
    assert running.communicate()[0] == "all of it\n"
    daemon.communicate()
    assert daemon.returncode == 0


async def test_an_older_daemon_is_replaced_once_it_is_idle(rig, fake, monkeypatch):
    gate = Gate()
    fake.script(Say("all of it", gate=gate))
    stream = await rig.stream()
    old = rig.pid()
    monkeypatch.setattr(connector, "__version__", "99.0.0")
    assert (await rig.client().start()).pid == old
    gate.opened.set()
    await stream.result()
    assert (await rig.client().start()).pid != old
    until(lambda: not is_alive(old))


async def test_newer_code_replaces_the_daemon_unless_something_would_be_lost(
    rig, monkeypatch, caplog
):
    rig.configure(crab='description = "${PART}"')
    monkeypatch.setenv("PART", "set")
    old = (await rig.client().start()).pid
    assert (await rig.client().start()).pid == old
    assert not caplog.text
    pulled = code.last_modified_ms() + 1
    monkeypatch.setattr(code, "last_modified_ms", lambda: pulled)
    assert connector.OUTDATED in (await rig.client(start=False).start()).warnings[-1]

    monkeypatch.delenv("PART")
    assert (await rig.client().start()).pid == old
    assert "older code than this command. It has variables that are not set" in caplog.text
    rig.configure("[nonsense]")
    assert (await rig.client().start()).pid == old
    assert "A new one would not start" in caplog.text

    rig.configure()
    with (telegram := Service(rig.home, "telegram")).running(0):
        os.utime(telegram.program.path, (1, 1))
        assert (await rig.client().start()).pid != old
    assert "Restarting it. telegram runs older code" in caplog.text


def test_the_time_of_the_code_is_that_of_its_newest_module(tmp_path, monkeypatch):
    files = {"crabtalk/a.py": 5, "crabllm/deep/b.py": 7, "crabtalk/__pycache__/a.pyc": 9}
    for name, seconds in files.items():
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        os.utime(path, (seconds, seconds))
    monkeypatch.setattr(code, "ROOT", tmp_path)
    assert code.last_modified_ms.__wrapped__() == 7000


def test_a_broken_config_never_takes_the_daemon_down(rig, fake):
    rig.cli("--start")
    pid = rig.pid()
    rig.configure(crab="thinking = 'yes'")
    for action in ("--reload", "--restart"):
        done = rig.cli(action)
        assert done.returncode == 2
        assert "line 3: system.crab.thinking: must be true or false" in done.stderr
    fake.script("ok")
    done = rig.cli("run", "hi")
    assert (done.stdout, rig.pid()) == ("ok\n", pid)
    assert "earlier settings stay in force" in done.stderr


def test_a_reload_takes_the_callers_environment(rig, fake):
    rig.home.config.write_text(rig.home.config.read_text().replace("sk-fake-key", "${PART}"))
    assert "${PART} is not set" in rig.cli("--start").stderr
    rig.cli("--reload", env={"PART": "sk-new"})
    fake.script("ok")
    rig.cli("run", "hi")
    assert fake.requests[0].headers["authorization"] == "Bearer sk-new-0123456789"


def test_events_follows_every_session(rig, fake):
    watcher = rig.spawn("events")
    assert "Following" in watcher.stderr.readline()
    fake.script("ok")
    rig.cli("run", "hi")
    assert watcher.stdout.readline().endswith(" crab#1 TEXT_DELTA ok\n")
    watcher.send_signal(signal.SIGINT)
    watcher.communicate()
    assert watcher.returncode == 130
