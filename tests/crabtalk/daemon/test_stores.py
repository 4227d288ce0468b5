"""Stores that are locked, damaged or on a full disk."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest

from crabtalk.channels.adapter import Unusable
from crabtalk.channels.store import Store
from crabtalk.runtime.outbox import Outbox
from crabtalk.sdk import Letter
from tests.crabtalk.daemon.faults import damage
from tests.crabtalk.rig import CRABTALK, until
from tests.fakes.provider import Raw, use
from tests.outside import ROOT


@pytest.fixture
async def used(rig, fake):
    """A home in which every store has been written, and whose daemon is stopped."""
    rig.prefix_may_change = "several sessions"
    fake.script(use("write", path="f", content="x"), "written", "the job's answer")
    await rig.send()
    await rig.client().cron.add("@yearly", prompt="p")
    await rig.client().cron.run(1)
    await rig.client().search_sessions("written")
    await rig.client().stop()
    Store(rig.home.channels / "slack.db").db.close()
    return rig


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def audited(rig):
    return [(row["tool"], row["outcome"]) for row in json.loads(rig.cli("audit", "--json").stdout)]


def databases(rig):
    return {path: path.read_bytes() for path in rig.home.root.rglob("*.db*")}


async def test_a_locked_audit_trail_delays_only_the_call_that_needs_it(used, fake):
    await used.client().start()
    fake.script(use("glob", pattern="*"), "meanwhile", "listed")
    with locked(used.home.root / "audit.db"):
        stream = await used.stream("list")
        await anext(stream)
        assert (await used.send("another")).content == "meanwhile"
    assert (await stream.result()).content == "listed"
    assert audited(used) == [("write", "ok"), ("glob", "ok")]


async def test_a_call_is_not_run_while_the_audit_trail_stays_locked(used, fake):
    fake.script(use("write", path="g", content="x"))
    await used.client().start()
    with locked(used.home.root / "audit.db"):
        assert "audit.db is locked by another program" in (await used.send()).error
    assert not (used.work / "g").exists()
    assert audited(used) == [("write", "ok"), ("write", "not run")]


async def test_a_locked_index_of_sessions_stops_nothing_and_runs_nothing_twice(used, fake):
    await used.client().start()
    fake.script("once")
    with locked(used.home.cache / "sessions.db"):
        first, again = [await used.send("pay", key="k") for _ in range(2)]
    assert (first.content, again.content, again.session) == ("once", "once", 3)
    await used.client().stop()
    assert (await used.send("pay", key="k")).session == 3


@pytest.mark.parametrize("start", [0, 4096])
@pytest.mark.parametrize("name", ["audit.db", "jobs.db", "outbox.db"])
async def test_a_damaged_store_is_set_aside_and_the_owner_is_told(used, fake, name, start):
    damage(used.home.root / name, start)
    fake.script(use("glob", pattern="*"), "listed", "the job ran")
    assert (await used.send()).content == "listed"
    assert used.cli("cron", "run", "1").returncode == 0
    assert audited(used)[-1] == ("glob", "ok")
    (kept,) = used.home.root.glob(f"{name}.damaged-*[0-9]")
    until(lambda: f"set aside as {kept.name}" in used.cli("outbox", "--json").stdout)
    assert "the job ran" in used.cli("outbox", "--json").stdout
    assert f"{kept} is a damaged store" in used.cli("doctor").stdout


async def test_a_job_does_not_run_again_when_its_history_is_lost(rig, fake):
    await rig.client().cron.add("@yearly", prompt="p")
    await rig.client().stop()
    text = rig.home.crons.read_text()
    created = int(text.partition("created = ")[2].split()[0])
    moment = datetime.fromtimestamp(created - 60, UTC).isoformat()
    text = text.replace("@yearly", moment).replace(str(created), str(created - 120))
    fake.script("paid")
    for damaged in (False, True):
        rig.home.crons.write_text(text)
        if damaged:
            damage(rig.home.root / "jobs.db", 0)
        await rig.client().start()
        until(lambda: moment not in rig.home.crons.read_text())
        await rig.client().stop()
    assert len(fake.requests) == 1


async def test_a_watcher_follows_the_outbox_into_its_new_file(tmp_path):
    outbox = Outbox(tmp_path / "outbox.db")
    await outbox.put(Letter("1", "owner", "before"))
    letters = outbox.watch("owner")
    assert (await anext(letters)).text == "before"
    damage(tmp_path / "outbox.db", 0)
    await outbox.put(Letter("2", "owner", "after"))
    async with asyncio.timeout(10):
        assert (await anext(letters)).text == "after"
    await letters.aclose()


def test_a_damaged_channel_store_names_its_mend(tmp_path):
    Store(tmp_path / "slack.db").db.close()
    damage(tmp_path / "slack.db", 4096)
    store = Store(tmp_path / "slack.db")
    with closing(store.db), pytest.raises(Unusable, match=r"slack\.db is damaged: .* which loses"):
        store.addresses()


@pytest.mark.parametrize("start", [0, 4096])
async def test_doctor_finds_each_damaged_store_and_changes_none(used, fake, start):
    def examine():
        before = databases(used)
        done = used.cli("doctor", "--json")
        assert databases(used) == before
        findings = [f for f in json.loads(done.stdout) if f["name"] == "stores"]
        return done.returncode, findings

    fake.routes["/models"] = Raw.json({"data": [{"id": "m"}, {"id": "other"}]})
    shutil.copy(ROOT / "tests/stored/0.1.0/home/checkpoints.db", used.home.root)
    assert [finding["status"] for finding in examine()[1]] == ["ok"]
    names = ["ledger.db", "checkpoints.db", "audit.db", "jobs.db", "outbox.db", "channels/slack.db"]
    for name in (*names, "cache/sessions.db"):
        damage(used.home.root / name, start)
    code, findings = examine()
    broken = [f["detail"] for f in findings if f["status"] == "broken"]
    assert code == 1
    assert [detail.partition(" is damaged: ")[0] for detail in broken] == [
        str(used.home.root / name) for name in names
    ]
    assert all("move it away" in detail for detail in broken)
    assert any(f["status"] == "warning" and "sessions.db" in f["detail"] for f in findings)


ON_A_FULL_DISK = """
mount -t tmpfs -o size=8m small "$CRABTALK_HOME" || exit 77
cp "$1" "$CRABTALK_HOME/config.toml"
trap '"$0" --stop' EXIT
fill() { cat /dev/zero >> "$CRABTALK_HOME/filler" 2> /dev/null; }
say() { echo "$*: $("$0" "$@" 2>&1 | tr '\\n' ' ')"; }
say run first
fill
say run second
say --stop
fill
say --start
say run third
say sessions list
say cron add @yearly --prompt fourth
rm "$CRABTALK_HOME/filler"
say run last
"""


def test_a_full_disk_is_named_in_one_line_and_stops_no_start(rig, fake, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small file system")
    rig.prefix_may_change = "several sessions"
    fake.script("one", "room again")
    done = subprocess.run(
        [*unshare, "sh", "-c", ON_A_FULL_DISK, CRABTALK, rig.home.config],
        env=os.environ | {"CRABTALK_HOME": str(tmp_path)},
        cwd=rig.work,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
    if done.returncode == 77:
        pytest.skip("cannot mount a small file system")
    print(done.stdout)
    said = dict(line.split(": ", 1) for line in done.stdout.splitlines() if ": " in line)
    assert "Traceback" not in done.stdout
    for command in ("run second", "run third", "cron add @yearly --prompt fourth"):
        assert said[command].startswith("Error: The disk is full")
        assert f"make room for {tmp_path}" in said[command]
    assert "Started the daemon" in said["--start"]
    assert "crab" in said["sessions list"]
    assert said["run last"] == "room again "
