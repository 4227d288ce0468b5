import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from crabtalk.protocol import pb
from crabtalk.sessions.store import SessionStore, slug
from tests.crabtalk.rig import until
from tests.fakes.provider import Say, use

CALL = {"id": "c:1", "type": "function", "function": {"name": "bash", "arguments": "{}"}}


def write_original(rig, name, sender, *lines):
    header = {"agent": "crab", "created_by": sender, "created_at": "2026-03-01T10:00:00+00:00"}
    text = "".join(f"{json.dumps(line)}\n" for line in (header, *lines))
    (rig.home.sessions / name).write_text(text)
    return text


@pytest.mark.parametrize(
    ("text", "expected"), [("tg:12345", "tg-12345"), ("--Héllo_ 世界!", "héllo-世界"), ("../", "")]
)
def test_slugs(text, expected):
    assert slug(text) == expected


def test_a_home_written_by_the_original_opens(rig, fake):
    rig.configure(extra="[system.tasks]\nviewable_window = 16\n[mcps.x]\ncommand = 'npx'")
    rig.home.agent_prompts.mkdir(parents=True)
    rig.home.manifest.write_text(
        "[agents.researcher]\nmax_iterations = 32\n[disabled]\nskills = []"
    )
    write_original(rig, "crab_user_9.jsonl", "user", {"role": "user", "content": "older"})
    write_original(rig, "crab_tg-1_11.jsonl", "tg:1", {"role": "user", "content": "a guest's"})
    before = write_original(
        rig,
        "crab_user_10_hello-world.jsonl",
        "user",
        {"role": "user", "content": "archived"},
        {"compact": "the summary"},
        {"role": "assistant", "reasoning_content": "hm", "tool_calls": [CALL]},
    )
    assert rig.cli("--start").returncode == 0
    fake.script("ok")
    with rig.wire() as wire:
        session = wire.ask(send=pb.SendMsg(agent="crab", content="next")).response.session
        assert wire.ask(get_agent=pb.GetAgentMsg(name="researcher")).agent_info.max_iterations == 32
    assert [m["role"] for m in rig.sent()] == ["system", "user", "assistant", "tool", "user"]
    assert rig.sent()[1]["content"] == "the summary"
    assert "archived" in rig.cli("sessions", "show", session).stdout
    rig.cli("--stop")
    (file,) = rig.home.sessions.glob("crab_user_10_*")
    assert file.read_text().startswith(before)


async def test_ids_survive_restarts_a_lost_index_and_a_copied_file(rig, fake):
    write_original(rig, "crab_user_1.jsonl", "user", {"role": "user", "content": "hi"})
    fake.script("a", "b")
    await rig.send("one")
    await rig.send("two")
    await rig.client().stop()

    async def ids():
        reply = await rig.client().request(list_conversations=pb.ListConversationsMsg())
        await rig.client().stop()
        return {c.seq: c.session for c in reply.conversation_list.conversations}

    assert await ids() == {1: 1, 2: 2, 3: 3}
    (rig.home.cache / "sessions.db").write_bytes(b"garbage" * 1000)
    shutil.copy(rig.home.sessions / "crab_user_1.jsonl", rig.home.sessions / "crab_user_4.jsonl")
    assert await ids() == {1: 1, 2: 2, 3: 3, 4: 4}


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_a_restart_rebuilds_the_request_byte_for_byte(rig, fake, kind):
    rig.configure(kind=kind, crab="thinking = true")
    fake.script(Say("Hm\u2028", use("glob", pattern="*").calls, thinking="Think."), "one", "two")
    await rig.send("first")
    until(lambda: any(record.get("record") == "title" for record in rig.records()))
    rig.kill_daemon()
    await rig.send("second", session=1)
    moving_mark = b',"cache_control":{"type":"ephemeral"}'
    earlier, later = (request.raw.replace(moving_mark, b"") for request in fake.requests[1:])
    assert later.startswith(earlier.removesuffix(b"]}"))


def test_a_damaged_session_is_reported_and_goes_on(rig, fake):
    fake.script("a", "b")
    rig.cli("run", "first")
    rig.cli("--stop")
    (file,) = rig.home.sessions.iterdir()
    file.write_bytes(b"#" + file.read_bytes() + b'{"role": "assist')
    done = rig.cli("run", "--session", 1, "second")
    assert (done.returncode, done.stdout) == (0, "b\n")
    assert "damaged lines" in done.stderr
    assert b"first" in fake.requests[-1].raw


def test_an_index_that_is_damaged_while_in_use_is_filled_again_from_the_files(rig):
    with closing(SessionStore(rig.home)) as store:
        store.create("crab", "user")
        with closing(sqlite3.connect(rig.home.cache / "sessions.db")) as other:
            other.execute("DROP TABLE sessions")
        assert [info.id for info in store.listing(-1)] == [1]
        assert store.create("crab", "user").transcript.id == 2
        assert "kept in memory" in store.index_problem
    with closing(SessionStore(rig.home)) as store:
        assert (len(store.listing(-1)), store.index_problem) == (2, "")
