"""Going back in a session, branching off from one, and seeing what it changed."""

import asyncio
import json
import subprocess

import pytest

from crabtalk import DaemonError
from tests.fakes.provider import Gate, Say, use


def request(rig):
    return json.dumps(rig.sent())


@pytest.fixture
async def three_turns(rig, fake):
    rig.prefix_may_change = "the conversation is rewound or forked"
    commands = ("echo one > a.txt", "echo two > a.txt; echo new > b.txt", "mv b.txt c.txt")
    for word, command in zip(("apple", "banana", "cherry"), commands, strict=True):
        fake.script(use("bash", command=command), f"Did {word}.")
        await rig.send(word, resume=True)


def files(rig):
    return {path.name: path.read_text() for path in rig.work.glob("*.txt")}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_rewind_only_appends_and_holds_after_a_restart(rig, fake, three_turns, restart):
    client = rig.client()
    before, cost = rig.records(), (await client.session(1)).info.cost_usd
    await client.rewind(1, 2)
    assert files(rig) == {"a.txt": "one\n"}
    assert rig.records()[: len(before)] == before
    if restart:
        rig.kill_daemon()
    assert (await client.session(1)).info.cost_usd >= cost
    fake.script("Fine.")
    await rig.send("date", session=1)
    assert rig.sent()[:-2] == rig.sent(1)
    assert "banana" not in request(rig)
    assert [(t.number, t.text) for t in await client.turns(1)] == [(1, "apple"), (4, "date")]
    assert "user (rewound):\nbanana" in rig.cli("sessions", "show", 1).stdout
    assert "banana" not in rig.cli("sessions", "export", 1).stdout
    assert rig.cli("replay", 1).returncode == 0


async def test_the_conversation_and_the_files_go_back_apart(rig, fake, three_turns):
    done = rig.cli("run", "--continue", "/rewind 3 conversation")
    assert done.stdout == "Rewound the conversation to before turn 3.\n"
    assert files(rig) == {"a.txt": "two\n", "c.txt": "new\n"}
    assert "Removed: a.txt" in rig.cli("run", "--continue", "/rewind 1 files").stdout
    assert files(rig) == {}
    fake.script("Fine.")
    await rig.send(session=1)
    assert "Did banana." in request(rig)
    assert "The user undid your changes to" in request(rig)


async def test_a_rewind_reaches_behind_a_summary(rig, fake, three_turns):
    fake.script("A summary of the fruit.", "A summary of the fruit.")
    await rig.client().compact(1)
    await rig.client().rewind(1, 2, files=False)
    fake.script("Fine.")
    await rig.send(session=1)
    assert "Did apple." in request(rig)
    assert "summary of the fruit" not in request(rig)


async def test_a_rewind_that_would_lose_an_edit_changes_nothing(rig, three_turns):
    (rig.work / "a.txt").write_text("mine\n")
    with pytest.raises(DaemonError, match=r"edited since: .*a\.txt"):
        await rig.client().rewind(1, 2)
    assert files(rig) == {"a.txt": "mine\n", "c.txt": "new\n"}
    assert len(await rig.client().turns(1)) == 3
    rig.cli("run", "--continue", "/rewind 2 --keep-edited")
    assert files(rig) == {"a.txt": "mine\n"}


async def test_wrong_turns_are_refused_with_the_right_ones(rig, three_turns):
    for arguments in (("run", "--continue", "/rewind 9"), ("sessions", "fork", 1, "--turn", 9)):
        done = rig.cli(*arguments)
        assert (done.returncode, "latest turns are: 1, 2, 3" in done.stderr) == (2, True)
    assert "goes back to before it" in rig.cli("run", "--continue", "/rewind 1 all").stderr
    assert "2 banana" in rig.cli("run", "--continue", "/rewind").stdout


async def test_a_fork_has_the_first_turns_and_none_of_the_cost(rig, fake, three_turns):
    assert rig.cli("sessions", "fork", 1, "--turn", 2).stdout == "2\n"
    whole = json.loads(rig.cli("sessions", "fork", 1, "--json").stdout)
    assert (whole["id"], whole["message_count"], whole["cost_usd"]) == (3, 12, 0)
    rig.kill_daemon()
    fake.script("Fine.")
    await rig.send("date", session=2)
    assert rig.sent()[:-2] == rig.sent(3)
    assert "cherry" not in request(rig)
    assert len(fake.requests) == 7
    assert len(await rig.client().turns(1)) == 3


async def test_a_fork_leaves_out_the_running_turn(rig, fake):
    fake.script("One.", Say("Two and", gate=(gate := Gate())))
    await rig.send("first")
    stream = await rig.stream("second", session=1)
    await asyncio.to_thread(gate.reached.wait)
    client = rig.client()
    assert [turn.text for turn in await client.turns((await client.fork(1)).id)] == ["first"]
    with pytest.raises(DaemonError, match="A turn is running"):
        await client.rewind(1, 1)
    gate.opened.set()
    await stream.result()


async def test_a_fork_owns_its_attachments_and_deleting_erases_all(rig, fake, tmp_path):
    rig.prefix_may_change = "a fork names its own copy of an attachment"
    (note := tmp_path / "note.txt").write_text("quokkafruit")
    fake.script("Got it.", "And that.")
    await rig.send("keep this", files=[note])
    await rig.send("and zebrafish", session=1)
    await rig.client().rewind(1, 2)
    await rig.client().fork(1)
    await rig.client().fork(2)
    assert "sessions delete 3" in rig.cli("sessions", "delete", 2).stdout
    assert "sessions delete 3" in rig.cli("sessions", "delete", 1).stdout
    (copy,) = rig.home.output.glob("*/*/note.txt")
    assert str(copy) in (await rig.client().session(3)).messages[0].content
    rig.cli("sessions", "delete", 3)
    for path in filter(lambda path: path.is_file(), rig.home.root.rglob("*")):
        assert b"quokkafruit" not in path.read_bytes()
        assert b"zebrafish" not in path.read_bytes()


async def test_the_diff_of_a_turn_and_of_the_session_apply_in_reverse(rig, three_turns):
    turn = rig.cli("run", "--continue", "/diff").stdout
    assert turn.startswith("Turn 3 changed 2 files.\n--- a/b.txt\n+++ /dev/null\n")
    session = rig.cli("run", "--continue", "/diff session").stdout
    assert "b.txt" not in session
    subprocess.run(["git", "apply", "-R"], input=session, text=True, cwd=rig.work, check=True)
    assert files(rig) == {}


async def test_a_diff_shows_no_secret_and_no_binary_file(rig):
    (rig.work / ".env").write_text("API_TOKEN=swordfish-swordfish-1\n")
    (rig.work / "mine.txt").write_text("untouched")
    await rig.bash(r"printf DEBUG=1 >> .env; printf 'a\0\1\2b' > blob")
    shown = rig.cli("run", "--continue", "/diff").stdout
    assert "+DEBUG=1\n\\ No newline" in shown
    assert "blob: a binary file" in shown
    assert "swordfish" not in shown
    assert "mine.txt" not in shown
    rig.cli("undo")
    assert "no file changed" in rig.cli("run", "--continue", "/diff").stdout


async def test_a_fork_does_not_bring_a_purged_memory_back_into_the_search(rig, fake):
    rig.prefix_may_change = "a memory is purged"
    client = rig.client()
    remember = use(
        "remember", name="door", description="A door", content="The door code is quokkafruit"
    )
    fake.script("Dropped.", remember, "Saved.", "Tides are fine.")
    await rig.send("a false start")
    await client.rewind(1, 1)
    await rig.send("The door code is quokkafruit", session=1)
    await rig.send("and the tides?", session=1)
    assert rig.cli("memory", "forget", "door", "--purge").returncode == 0
    await client.fork(1)
    assert not await client.search_sessions("quokkafruit")
    assert {match.session for match in await client.search_sessions("tides")} == {1, 2}
