"""What an adapter can get wrong. Each test runs against every platform that has what it needs."""

import asyncio
import json

import pytest

from crabtalk.channels.platforms import adapter_class
from tests.crabtalk.channels.world import wherever
from tests.crabtalk.rig import until
from tests.fakes.provider import use

pytestmark = pytest.mark.outside


@wherever()
def test_each_person_is_known_and_answered_once_in_their_own_chat(world):
    can = world.platform.can
    world.say(world.stranger, "let me in")
    world.model.script(use("glob", pattern="*.txt"))
    gate, said = world.held("None found here")
    world.platform.redeliver(said)
    if "edits" in can:
        until(lambda: world.texts(world.owner) == ["✓ glob *.txt\n\nNone …"])
    until(lambda: world.platform.typed_in or "typing" not in can)
    assert f"{world.platform.name}:{world.owner}), a person, your owner" in world.prompt()

    world.model.script("Hello @everyone, @board and <!here>")  # Each fake refuses a ping.
    world.ask(world.guest, "is 1 < 2 & 3?", "Hello")
    assert "is 1 < 2 & 3?" in world.prompt()
    assert "take your time" not in world.prompt()
    gate.opened.set()
    world.settle()
    assert world.texts(world.owner) == ["✓ glob *.txt"] * ("edits" in can) + ["None found here"]
    assert len(world.texts(world.guest)) == 1
    assert len(world.texts(world.stranger)) == bool(
        adapter_class(world.platform.name).not_authorized
    )
    assert len(world.model.requests) == 3


@wherever()
def test_a_long_answer_goes_on_from_the_piece_that_failed(world):
    limit = adapter_class(world.platform.name).text_format.limit
    words = [f"w{n:05}🦀" for n in range(limit // 2)]
    world.ask(world.guest, "/new", "new session")
    for trouble in ("outage", *sorted(world.platform.can & {"throttle", "markup"})):
        world.platform.trouble += [None, trouble]
    world.post(" ".join(words), world.guest)
    world.settle()
    assert " ".join(world.texts(world.guest)[1:]).split() == words
    assert not world.platform.trouble


@wherever("groups")
def test_groups_threads_bots_and_approvals(world):
    can, here = world.platform.can, {"address": world.group}
    users = [world.owner, world.guest, world.bot]
    routes = f'routes = {{"{world.platform.thread}" = "scribe"}}' * ("threads" in can)
    tables = '[agents.scribe]\n[permissions]\nask = ["write"]'
    world.configure(routes, users=users, tables=tables)
    world.say(world.stranger, "buy my coin", **here)
    world.say(world.guest, "lunch is at noon", **here)
    if "bots" in can:
        world.say(world.bot, "a bot's ping", **here, mention=True)
    world.ask(world.owner, f"/cd {world.rig.work}", "works in", **here)
    prompt = world.turn(world.owner, "when is lunch?", **here, mention=True)
    assert "lunch is at noon" in prompt
    assert "\nwhen is lunch?" in prompt
    assert "buy my coin" not in prompt
    assert "a bot's ping" not in prompt
    assert len(world.model.requests) == 1

    if "threads" in can:
        prompt = world.turn(world.owner, "aside", address=world.platform.thread, mention=True)
        assert "lunch" not in prompt
        assert [s.agent for s in asyncio.run(world.rig.client().sessions())].count("scribe") == 1

    def allow(person):
        if "buttons" in can:
            return world.platform.press(person, question, "Allow once")
        return world.say(person, "1", **here)

    note = world.rig.work / "note.txt"
    world.model.script(use("write", path="note.txt", content="hi"), "It is written")
    question = world.ask(world.owner, "write it", "Allow write", **here, mention=True)
    allow(world.guest)
    allow(world.stranger)
    world.ask(world.owner, "/doctor", "running 1 turns", **here)
    assert not note.exists()
    world.stop()  # The question outlasts the channel, and is not put twice.
    world.start()
    allow(world.owner)
    world.sees(world.group, "It is written")
    assert note.read_text() == "hi"
    assert sum("Allow write" in text for text in world.texts(world.group)) == 1


@wherever()
def test_files_come_in_and_go_out(world, monkeypatch):
    assert "eggs and milk" in world.turn(
        world.owner, "read", file=("../list.txt", b"eggs and milk")
    )
    world.ask(world.owner, "look", "broken.png", file=("broken.png", b"\x89PNG\r\n\x1a\n\0\0"))
    monkeypatch.setattr(adapter_class(world.platform.name), "max_download_bytes", 2**20)
    world.ask(world.owner, "look", "under 1 MB", file=("big.txt", b"x" * (2**20 + 1)))
    assert len(world.model.requests) == 1

    files = {"Büro report.csv": b"a,b", "chart.png": b"a picture"}
    for name, content in files.items():
        (world.rig.work / name).write_bytes(content)
    world.ask(world.owner, f"/cd {world.rig.work}", "works in")
    arguments = {"text": "The report", "files": list(files)}
    world.model.script(use("call_tool", name="send_message", arguments=arguments))
    world.turn(world.owner, "send it")
    world.settle()
    report, chart = (message.file for message in world.shown(world.owner) if message.file)
    assert report == ("Büro report.csv", b"a,b")
    assert chart[1] == b"a picture"


@wherever()
def test_killing_the_channel_mid_reply_gives_one_answer(idle_world):
    world, platform = idle_world, idle_world.platform

    def is_under_way():
        turns = world.stored("SELECT body FROM facts WHERE kind = 'turn'")
        return turns and (json.loads(turns[0][0])["preview"] or "edits" not in platform.can)

    process = world.start() if platform.in_process else world.rig.spawn(platform.name, "run")
    try:
        until(platform.is_heard)
        gate, said = world.held("The one answer")
        until(is_under_way)
    finally:
        if process:
            process.kill()
            process.communicate()
        world.stop()
    gate.opened.set()
    until(lambda: asyncio.run(world.rig.client().outbox.waiting()))
    world.say(world.owner, "/usage")  # While nobody listens.
    world.start()
    platform.redeliver(said)
    world.sees(world.owner, "30 days")
    world.settle()
    assert [text for text in world.texts(world.owner) if "30 days" not in text] == [
        "The one answer"
    ]
    assert len(world.model.requests) == 1
