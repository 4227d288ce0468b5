"""`CRABTALK_SOAK_TURNS=10000` gives the full run of the first test."""

import asyncio
import json
import os
import resource
import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from crabtalk import DaemonError
from crabtalk.guard.audit import ALWAYS_KEPT_ROWS, COLUMNS
from crabtalk.runtime import idle_cache
from tests.crabtalk.rig import title_reply, until
from tests.crabtalk.runtime.in_process import runtime_for
from tests.fakes.provider import Say, use

TURNS = int(os.environ.get("CRABTALK_SOAK_TURNS", "800"))
DAY = 86_400
# Loaded into the daemon, so that a test can ask it how many tasks and objects it has.
COUNTER = """\
import asyncio, gc, os, signal, sys
def count(*_):
    with open(os.environ["CRABTALK_HOME"] + "/tasks", "a") as file:
        gc.collect()
        print(len(asyncio.all_tasks()), sys.getallocatedblocks(), file=file)
signal.signal(signal.SIGUSR1, count)
"""


def start_measured(rig, folder):
    """Returns a function that gives the daemon's MB, descriptors, tasks and objects."""
    (folder / "sitecustomize.py").write_text(COUNTER)
    rig.cli("--start", env={"PYTHONPATH": str(folder)})
    daemon, counts = psutil.Process(rig.pid()), rig.home.root / "tasks"

    def measure():
        counts.unlink(missing_ok=True)
        daemon.send_signal(signal.SIGUSR1)
        tasks, objects = map(int, until(lambda: counts.exists() and counts.read_text()).split())
        return round(daemon.memory_info().rss / 1e6, 1), daemon.num_fds(), tasks, objects

    return measure


@pytest.mark.timeout(120 + TURNS // 10)
async def test_memory_descriptors_and_tasks_stay_flat(rig, fake, tmp_path):
    def model(received):
        last = received.body["messages"][-1]
        wants_tool = last["role"] == "user" and last["content"].endswith("5")
        return title_reply(received) or (
            use("glob", pattern="*") if wants_tool else Say("ok " * 99)
        )

    fake.aside, sessions = model, TURNS // 10
    rig.configure(extra="[limits]\nday_usd = 0")
    measure = start_measured(rig, tmp_path)

    async def talk(count):
        """Ten turns in each of `count` new sessions, by turns."""
        ids = [None] * count
        for turn in range(10):
            for place, session in enumerate(ids):
                end = await rig.send(f"turn {turn}", session=session)
                assert end.stop == "done"
                ids[place] = end.session

    measures = []
    for _ in range(10):  # Each round leaves sessions of the same length loaded.
        await asyncio.gather(*(talk(sessions // 40) for _ in range(4)))
        measures.append(measure())
    print("MB, descriptors, tasks, objects:", measures)
    assert len(await rig.client().sessions()) == sessions
    (memory, descriptors, tasks, objects), early = measures[-1], measures[5]
    assert memory - early[0] < 4
    with_all_loaded = measures[(idle_cache.MAX_IDLE - 1) // (sessions // 10)]
    assert objects - with_all_loaded[3] < 2500
    assert descriptors <= early[1] + 4
    assert tasks <= early[2] + 2 < 20


async def test_commands_and_writes_leave_no_descriptor_task_or_process(
    rig, fake, tmp_path, sandbox
):
    measure, measures = start_measured(rig, tmp_path), []
    for number in range(10):
        fake.script(use("write", path="f", content=f"{number}"), use("bash", command="cat f"), "ok")
        await rig.send(f"turn {number}", resume=True)
        assert rig.results()[-1] == f"{number}"
        measures.append(measure())
    # The least of several, since a connection that is closing may still be counted.
    for column in (1, 2):
        counts = [each[column] for each in measures]
        assert min(counts[-3:]) <= min(counts[1:4]) + 2, counts
    until(lambda: not psutil.Process(rig.pid()).children())


@pytest.mark.skipif(not psutil.LINUX, reason="counts the kernel's context switches")
async def test_an_idle_daemon_does_not_wake(rig, fake):
    rig.configure('[gateway]\nlisten = "127.0.0.1:0"')
    fake.script("ok")
    await rig.send()
    await rig.client().cron.add("@yearly", prompt="p")
    await rig.client().stop()
    await rig.client().start()
    daemon = psutil.Process(rig.pid())

    def sleeps_for_two_seconds():
        before = daemon.num_ctx_switches()
        time.sleep(2)
        return daemon.num_ctx_switches() == before

    until(sleeps_for_two_seconds, seconds=7)


async def test_an_idle_session_is_unloaded_and_keeps_its_approvals(rig, monkeypatch):
    monkeypatch.setattr(idle_cache, "IDLE_TIMEOUT_S", 0.01)
    async with runtime_for(rig.home) as runtime:
        runtime.store.create("crab", "user")
        (await runtime.sessions.load(1)).approvals.calls.add("something")
        async with asyncio.timeout(10):
            while runtime.sessions.get(1):
                await asyncio.sleep(0.01)
        assert (await runtime.sessions.load(1)).approvals.calls == {"something"}


async def test_what_is_past_its_retention_goes_and_a_persons_session_stays(rig, fake):
    rig.prefix_may_change = "several sessions"
    fake.script(use("write", path="f", content="x"), "written", "old run", "new run")
    await rig.send()
    await rig.client().cron.add("@yearly", prompt="p")
    for _ in range(2):
        await rig.client().cron.run(1)
    await rig.client().stop()

    (rig.home.output / "1").mkdir(parents=True)
    old, new = rig.home.output / "1" / "old.txt", rig.home.output / "1" / "new.txt"
    old.touch()
    new.touch()
    long_ago = time.time() - 400 * DAY
    for path in (old, *rig.home.sessions.glob("crab_user_[12]_*")):
        os.utime(path, (long_ago, long_ago))
    (rig.home.cache / "sessions.db").unlink()
    os.utime(rig.home.trash / "1-1", (1, 1))
    with closing(sqlite3.connect(rig.home.root / "audit.db")) as db, db:
        assert db.execute("UPDATE calls SET at = '2001-01-01T00:00:00Z'").rowcount == 1
        for _ in range(11):
            db.execute(f"INSERT INTO calls ({COLUMNS}) SELECT {COLUMNS} FROM calls")

    await rig.client().start()
    until(lambda: len(list(rig.home.sessions.glob("*.jsonl"))) == 2)
    assert sorted(info.id for info in await rig.client().sessions()) == [1, 3]
    assert (old.exists(), new.exists()) == (False, True)
    assert len(json.loads(rig.cli("audit", "--json").stdout)) == ALWAYS_KEPT_ROWS
    assert "nothing to undo" in rig.cli("undo").stderr


@pytest.mark.skipif(not psutil.LINUX, reason="limits another process's file size")
async def test_a_full_disk_fails_the_turn_clearly_and_damages_nothing(rig, fake):
    fake.script("first answer")
    await rig.send("first")
    until(lambda: rig.records()[-1].get("record") == "title")
    (path,) = rig.home.sessions.glob("*.jsonl")
    daemon, unlimited = psutil.Process(rig.pid()), resource.RLIM_INFINITY
    room = max(file.stat().st_size for file in rig.home.root.rglob("*") if file.is_file()) + 90_000
    daemon.rlimit(resource.RLIMIT_FSIZE, (room, unlimited))

    with pytest.raises(DaemonError, match="File too large"):
        await rig.send("x" * room, session=1)
    fake.script("y" * room)
    end = await rig.send("second", session=1)
    assert (end.stop, "File too large" in end.error) == ("error", True)

    daemon.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    fake.script("fine again")
    assert (await rig.send("third", session=1)).content == "fine again"
    said = [record["content"] for record in rig.records() if "role" in record]
    assert said == ["first", "first answer", "second", "third", "fine again"]
    assert not path.with_suffix(".damaged").exists()


async def test_a_sandbox_goes_when_its_background_command_ends(rig, fake, sandbox):
    await rig.bash("until [ -e go ]; do sleep 0.02; done; echo over", background=True)
    daemon = psutil.Process(rig.pid())
    assert daemon.children()
    (rig.work / "go").touch()
    until(lambda: not daemon.children(), seconds=10)

    fake.script(use("process", id=1), use("bash", command="echo again"), "ok")
    await rig.send(resume=True)
    assert rig.results()[-2:] == ["over\n[Exit code 0.]", "again\n"]
