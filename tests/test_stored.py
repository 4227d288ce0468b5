"""What a release has stored opens in every later one, and a later one's is left alone."""

import asyncio
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from crabtalk import DaemonError
from crabtalk.channels.adapter import Unusable
from crabtalk.channels.settings import LiveSettings
from crabtalk.channels.store import Store
from crabtalk.channels.wechat.adapter import WeChat
from crabtalk.config.formats import NewerFormat
from crabtalk.config.project import ProjectSettings
from crabtalk.config.schema import McpSettings
from crabtalk.daemon.replay import replay_session
from crabtalk.plugins.mcp.oauth import TokenStore
from crabtalk.plugins.mcp.pins import ToolPins
from crabtalk.protocol import pb
from crabtalk.services import control
from crabtalk.services.service import Service
from crabtalk.sessions.retractions import Retractions
from tests.crabtalk.rig import NOWHERE, Rig

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
STORED = Path(__file__).with_name("stored")
RELEASES = sorted(path.name for path in STORED.glob("*/"))
PLACE = Path("/tmp/crabtalk-fixtures")
"""Where they were written. A copy goes to a path as long, so that the bytes can be replaced."""


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=RELEASES)
def kept(request, fake, monkeypatch):
    monkeypatch.setenv("PROVIDER_URL", fake.url)
    monkeypatch.setenv("CHAT_URL", NOWHERE)
    with tempfile.TemporaryDirectory(prefix="crabtalk-", dir="/tmp") as folder:
        place = Path(folder)
        assert len(folder) == len(str(PLACE))
        rig = Rig(place / "home", place / "work", fake)
        shutil.copytree(STORED / request.param, place, dirs_exist_ok=True)
        for path, data in files(place).items():
            path.write_bytes(data.replace(bytes(PLACE), bytes(place)))
        yield rig
        shutil.rmtree(rig.home.services)
        rig.close()


def test_the_fixtures_are_small_and_name_no_machine():
    assert RELEASES
    for release in RELEASES:
        data = re.sub(bytes(PLACE) + rb"/\w+", b"", b"".join(files(STORED / release).values()))
        assert len(data) < 400_000
        assert not re.search(rb"/(root|Users|home|work|var|opt|tmp)/|\.venv", data)


async def test_a_home_opens_whole(kept, fake):
    home, client = kept.home, kept.client()
    assert not (await client.start()).warnings
    sessions = await client.sessions()
    assert sorted(session.id for session in sessions)[:3] == [1, 2, 3]
    said = [message.content for message in (await client.session(1)).messages]
    assert (len(said), said[0], said[-1]) == (16, "Write the tide table.", "You are welcome.")
    assert (await client.search_sessions("ahoy"))[0].session == 3
    assert (await replay_session(home, 1)).decisions == 6

    async def ask(**request):
        return str(await client.request(**request))

    assert "In Whitby." in await ask(get_memory=pb.GetMemoryMsg(name="harbour"))
    assert "Look at the moon." in await ask(list_crons=pb.ListCronsMsg())
    assert "The moon is full." in await ask(cron_history=pb.CronHistoryMsg())
    assert "The moon is full." in (await client.outbox.waiting())[0].text
    assert "cat tides.txt" in await ask(audit=pb.AuditMsg(session=1))
    usage = await client.request(get_usage=pb.GetUsageMsg(days=36_500))
    assert sum(row.cost_usd for row in usage.usage_report.rows) == pytest.approx(0.026)
    assert "sea/tides" in await ask(list_mcps=pb.ListMcpsMsg())
    assert "Crabs can fly." not in await ask(list_memory=pb.ListMemoryMsg())
    await ask(restore_memory=pb.RestoreMemoryMsg(name="mistake"))
    assert "Crabs can fly." in await ask(get_memory=pb.GetMemoryMsg(name="mistake"))
    await client.undo(1)
    assert (kept.work / "tides.txt").read_text() == "unknown\n"

    fake.script("At six.")
    assert (await kept.send("When?", session=1)).content == "At six."
    assert "high water at six" in kept.sent()[1]["content"]

    project = ProjectSettings.load(home, kept.work)
    assert project.requests
    assert not project.waiting
    assert Retractions(home.root / "retracted.jsonl").since(0)
    pins = home.mcp / "box.json"
    assert ToolPins(pins, json.loads(pins.read_text())["server"]).usable[0].name == "echo"
    assert await TokenStore(home, "remote", McpSettings(url=NOWHERE)).get_tokens()
    assert Service(home, "wechat").record().command[-2:] == ["wechat", "run"]
    with closing(Store(home.channels / "wechat.db").db) as db:
        assert db.execute("SELECT count(*) FROM inbox").fetchone() == (1,)
    assert WeChat(LiveSettings(home, "wechat"))._state.contexts


def raise_format(path):
    """Returns its new bytes."""
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version = 99")
    else:
        text, count = re.subn(r'(format"?\s*[:=]\s*)\d+', r"\g<1>99", path.read_text(), count=1)
        assert count, f"{path} states no format"
        path.write_text(text.replace('"uptime_secs":0', '"uptime_secs":{"shape":"new"}'))
    return path.read_bytes()


newest = pytest.mark.parametrize("kept", RELEASES[-1:], indirect=True)


@newest
def test_a_newer_home_is_refused_by_every_command(kept):
    raise_format(kept.home.format)
    before = files(kept.home.root)
    for command in (["run", "hello"], ["mcp", "remove", "box"], ["--foreground"]):
        done = kept.cli(*command)
        assert (done.returncode, "newer crabtalk. Upgrade" in done.stderr) == (2, True)
    assert files(kept.home.root) == before


@newest
async def test_each_newer_store_is_refused_and_left_as_it_is(kept, fake):
    home, client = kept.home, kept.client()
    names = ["trusted.json", "crons.toml", "audit.db", "checkpoints.db", "jobs.db", "outbox.db"]
    names += ["mcp/box.json", "tokens/*", "services/*", "channels/*.*", "sessions/*p0*"]
    newer = {path: raise_format(path) for name in names for path in home.root.glob(name)}
    assert len(newer) == 12

    for request in (
        {"get_session": pb.GetSessionMsg(session=3)},
        {"audit": pb.AuditMsg()},
        {"undo": pb.UndoMsg(session=1)},
        {"list_outbox": pb.ListOutboxMsg()},
        {"cron_history": pb.CronHistoryMsg()},
        {"create_cron": pb.CreateCronMsg(schedule="* * * * *", prompt="Go.")},
    ):
        with pytest.raises(DaemonError, match="newer crabtalk"):
            await client.request(**request)
    fake.script("Hello.")
    assert (await kept.send()).session == 4
    await client.search_sessions("tide")
    for opening in (
        lambda: ToolPins(home.mcp / "box.json", "").update([], True),
        lambda: TokenStore(home, "remote", McpSettings(url=NOWHERE)),
        lambda: control.stop(Service(home, "wechat")),
        lambda: Store(home.channels / "wechat.db"),
        lambda: WeChat(LiveSettings(home, "wechat")),
    ):
        with pytest.raises((NewerFormat, Unusable), match="newer crabtalk"):
            opening()
    for command in (["trust", "--yes"], ["replay", 3], ["--stop"]):
        done = await asyncio.to_thread(kept.cli, *command)
        assert ("newer crabtalk" in done.stderr) == (command != ["--stop"])
    assert {path: path.read_bytes() for path in newer} == newer

    indexes = {path: raise_format(path) for path in home.cache.glob("*.db")}
    assert (await client.search_sessions("tide"))[0].session == 1
    await client.stop()
    assert len(indexes) == 3 and all(path.read_bytes() != old for path, old in indexes.items())

    ledger = raise_format(home.root / "ledger.db")
    assert "newer crabtalk" in (await kept.send()).error
    await kept.client().stop()
    assert (home.root / "ledger.db").read_bytes() == ledger


@contextmanager
def gateway(folder, **options):
    command = [Path(sys.executable).with_name("crabllm"), "serve", "--bind", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, **options) as server:
        try:
            yield f"http://{server.stdout.readline().split()[3].decode()}"
        finally:
            server.terminate()


def fetch(url, token, body=None):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with urlopen(Request(url, body and json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)


def test_a_gateways_database_opens_whole(kept, fake):
    with gateway(folder := kept.work.with_name("gateway")) as url:
        keys, providers, calls, budgets = (
            fetch(f"{url}/v1/{name}", "not-a-real-token")
            for name in ("admin/keys", "admin/providers", "logs", "budget")
        )
        fake.script("Again.")
        reply = fetch(f"{url}/v1/chat/completions", (folder / "team.key").read_text(), HELLO)
    assert [(key["name"], key["budget"]) for key in keys] == [("team", 5)]
    assert {provider["name"] for provider in providers} == {"fake", "spare"}
    assert [call["model"] for call in calls] == ["m"]
    assert budgets[0]["spent_usd"] == 0.002
    assert reply["choices"][0]["message"]["content"] == "Again."
