"""One failure ends nothing else, and what was reported as failed never runs."""

import asyncio
import json
import resource

import psutil
import pytest

from crabtalk import DaemonError
from tests.crabtalk.daemon.faults import FAILING_FSYNC, forget_expected_tracebacks, start_with
from tests.crabtalk.rig import until
from tests.crabtalk.runtime.test_turns import held
from tests.fakes.provider import FakeProvider, Gate, Raw, Say
from tests.fakes.provider.script import call

linux_only = pytest.mark.skipif(not psutil.LINUX, reason="needs /proc and prlimit")
UNLIMITED = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)


def webhook(name, url):
    return f'[webhooks.outbound.{name}]\nurl = "{url}"\nsecret = "sixteen-or-more-bytes"\n'


def ends(rig):
    return [record["stop"] for record in rig.records() if record.get("record") == "turn_ended"]


@pytest.mark.parametrize(
    "host", ["127.0.0.1:80800", "127.0.0.1:0", "127.0.0.1:x", "[::1", ":80", "a..b", "a b"]
)
def test_a_webhook_with_an_impossible_address_is_refused_by_name_at_start(rig, host):
    rig.configure(extra=webhook("ops", f"http://{host}/in"))
    done = rig.cli("--start")
    assert done.returncode == 2
    assert "ops" in done.stderr
    assert "a webhook's `url`" in done.stderr


async def test_a_background_task_that_fails_is_restarted_and_shown_by_doctor(rig, fake, tmp_path):
    fails_once = """
        from crabtalk.plugins.webhooks import outbound
        real, faults = outbound.signed_headers, [OverflowError()]
        def signed_headers(*arguments):
            if faults:
                raise faults.pop()
            return real(*arguments)
        outbound.signed_headers = signed_headers
    """
    rig.prefix_may_change = "doctor asks for the models"
    with FakeProvider() as receiver:
        receiver.routes["/in"] = Raw(b"")
        rig.configure(extra=webhook("ops", f"{receiver.url}/in"))
        start_with(rig, tmp_path, fails_once)
        pid = rig.pid()
        fake.script("ok")
        await rig.send()
        until(lambda: receiver.requests)
    assert "The task `webhook ops` failed once" in rig.cli("doctor").stdout
    assert rig.pid() == pid
    forget_expected_tracebacks(rig)


async def test_a_turn_whose_own_task_fails_ends_alone_and_is_not_resumed(rig, fake, tmp_path):
    fails_once = """
        from crabtalk.runtime.turn import Turn
        real, faults = Turn.finish, [KeyError("a bug")]
        async def finish(*arguments):
            if faults:
                raise faults.pop()
            return await real(*arguments)
        Turn.finish = finish
    """
    start_with(rig, tmp_path, fails_once)
    fake.script("one", "two")
    assert "failed unexpectedly" in (await rig.send()).error
    until(lambda: ends(rig) == ["error"])
    assert (await rig.send(session=1)).content == "two"
    forget_expected_tracebacks(rig)


async def test_a_slow_pattern_in_a_schema_fails_only_its_turn(rig, fake):
    (rig.work / "s.json").write_text(json.dumps({"type": "string", "pattern": "^(a+)+$"}))
    fake.script(json.dumps("a" * 60 + "!"), "meanwhile")
    rig.prefix_may_change = "two sessions"
    await rig.client().start()
    slow = rig.spawn("run", "go", "--schema", "s.json")
    until(lambda: fake.requests and psutil.Process(rig.pid()).children())
    assert (await rig.send("another")).content == "meanwhile"
    assert slow.poll() is None
    _, errors = slow.communicate(timeout=90)
    assert (slow.returncode, "The schema was too slow" in errors) == (1, True)
    assert not psutil.Process(rig.pid()).children()


@linux_only
async def test_a_message_that_could_not_be_flushed_never_runs(rig, fake, tmp_path):
    start_with(rig, tmp_path, FAILING_FSYNC)
    (rig.home.root / "fsync fails").touch()
    done = rig.cli("run", "pay the bill")
    assert (done.returncode, "Input/output error" in done.stderr) == (1, True)
    assert "could not be flushed" in rig.home.log.read_text()
    rig.kill_daemon()
    await rig.client().start()
    until(lambda: ends(rig) == ["error"])
    assert fake.requests == []
    assert not list(rig.home.sessions.glob("*.ended"))


@linux_only
async def test_steering_that_could_not_be_flushed_is_never_heard(rig, fake, tmp_path):
    start_with(rig, tmp_path, FAILING_FSYNC)
    stream, gate = await held(rig)
    (rig.home.root / "fsync fails").touch()
    with pytest.raises(DaemonError, match="Input/output error"):
        await rig.client().steer(1, "pay the bill")
    (rig.home.root / "fsync fails").unlink()
    gate.opened.set()
    assert (await stream.result()).stop == "done"
    await rig.client().stop()
    fake.script("ok")
    await rig.send(session=1)
    assert not any(b"pay the bill" in request.raw for request in fake.requests)


async def fail_for_want_of_room(rig, when):
    """Stop the session's file from growing in the middle of a turn. Returns the daemon."""
    gate, command = Gate(), "echo paid >> effect; until [ -e go ]; do sleep 0.02; done"
    rig.fake.script(Say("Paying.", [call("bash", command=command)], gate=gate))
    stream = await rig.stream("pay the bill")
    await asyncio.to_thread(gate.reached.wait)
    if when == "while the command runs":
        gate.opened.set()
        until((rig.work / "effect").exists)
    daemon = psutil.Process(rig.pid())
    (path,) = rig.home.sessions.glob("*.jsonl")
    with path.open("ab") as file:  # The limit is for every file, so this must be the largest.
        file.write(b'{"record": "padding"' + b" " * 2_000_000 + b"}\n")
    daemon.rlimit(resource.RLIMIT_FSIZE, (path.stat().st_size, resource.RLIM_INFINITY))
    gate.opened.set()
    (rig.work / "go").touch()
    assert "File too large" in (await stream.result()).error
    return daemon


@linux_only
@pytest.mark.parametrize("when", ["before the answer", "while the command runs"])
@pytest.mark.parametrize("then", ["room is made", "it is stopped", "it is killed"])
async def test_a_turn_that_failed_on_a_full_disk_never_goes_on(rig, fake, sandbox, when, then):
    daemon = await fail_for_want_of_room(rig, when)
    if then == "room is made":
        daemon.rlimit(resource.RLIMIT_FSIZE, UNLIMITED)
        until(lambda: ends(rig))
    if then == "it is stopped":
        await rig.client().stop()
    else:
        rig.kill_daemon()
    await rig.client().start()
    until(lambda: ends(rig))
    await rig.client().stop()
    assert (ends(rig), len(fake.requests)) == (["error"], 1)
    assert rig.cli("outbox", "--json").stdout == "[]\n"
    assert not list(rig.home.sessions.glob("*.ended"))
