import asyncio
import os
import random
import re
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabllm import Message, Text, ToolCall, ToolResult
from crabtalk import DaemonError
from crabtalk.context.size import cut_point
from crabtalk.sessions.transcript import Entry
from tests.crabtalk.rig import prompt_of, title_reply, until
from tests.fakes.provider import Fail, Gate, Say, call, use

SUMMARY = "Task: count the crabs. Decided on port 8123, because 80 is taken. Still to do: report."
OVERFLOW = Fail(400, "This model's maximum context length is 8000 tokens.")


@pytest.fixture
def summaries(rig, fake):
    """The requests for a summary. Its `replies` are used up first."""

    class Summaries(list):
        pass

    asked = Summaries()
    asked.replies = []

    def aside(received):
        if b"Summarise this conversation" not in received.raw[:1500]:
            return title_reply(received)
        asked.append(received)
        return asked.replies.pop(0) if asked.replies else SUMMARY

    fake.aside = aside
    rig.configure(window=20_000)
    return asked


async def talk(rig, turns, last_tokens):
    """Turns of about 1,000 tokens each, after which the provider reports `last_tokens`."""
    for number in range(turns):
        tokens = last_tokens if number == turns - 1 else 2000 + 1000 * number
        rig.fake.script(Say(f"answer {number} " + "word " * 500, prompt_tokens=tokens))
        await rig.send(f"question {number}", resume=True)


def stored(rig, key):
    return [record for record in rig.records() if key in record or record.get("record") == key]


async def test_old_results_are_masked_with_no_call_and_can_be_read_again(rig, fake, summaries):
    rig.prefix_may_change = "masking"
    for number in range(5):
        (rig.work / f"f{number}").write_text(f"of file {number}\n" * 500)
    reads = [
        Say(calls=[call("read", path=f"f{n}")], prompt_tokens=2700 * n + 1500) for n in range(5)
    ]
    fake.script(*reads, "ok")
    await rig.send()
    first, *_, last = rig.results()
    assert (len(summaries), len(stored(rig, "masked"))) == (0, 1)
    assert last == "".join(f"{line}\tof file 4\n" for line in range(1, 501))
    path = re.search(r"are in (\S+)", first)[1]
    assert Path(path).read_text() == last.replace("file 4", "file 0")


async def test_at_the_soft_trigger_the_turn_goes_on_and_nothing_said_meanwhile_is_lost(
    rig, fake, summaries
):
    gate = Gate()
    summaries.replies.append(Say(SUMMARY, gate=gate))
    await talk(rig, 8, 13_500)
    for word in ("use pnpm", "not yarn"):
        fake.script(Say("noted", prompt_tokens=14_000))
        assert (await rig.send(word, resume=True)).content == "noted"
    assert await asyncio.to_thread(gate.reached.wait, 30)
    assert (len(summaries), stored(rig, "compact")) == (1, [])
    assert b"<context>" not in summaries[0].raw
    gate.opened.set()
    (record,) = until(lambda: stored(rig, "compact"))
    assert record["covers"][1] + record["keep"] == 20

    rig.kill_daemon()
    fake.script("ok")
    await rig.send("go on", resume=True)
    sent = fake.requests[-1].raw.decode()
    assert [text in sent for text in (SUMMARY, "use pnpm", "not yarn", "answer 0")] == [1, 1, 1, 0]
    assert "answer 0" in (await rig.client().session(1)).messages[1].content


async def test_at_the_hard_trigger_the_request_waits_and_to_dos_and_files_survive(
    rig, fake, summaries
):
    todo = {"items": [{"text": "feed the crab"}, {"text": "old", "status": "done"}]}
    calls = [call("call_tool", name="todo", arguments=todo), call("write", path="a.py", content="")]
    fake.script(Say(calls=calls), "ok")
    await rig.send()
    await talk(rig, 8, 18_500)
    (rig.work / "AGENTS.md").write_text("Always use tabs.")
    fake.script("ok")
    await rig.send("next", resume=True)
    system, summary = (message["content"] for message in rig.sent()[:2])
    assert [text in summary for text in (SUMMARY, "[ ] feed the crab", "a.py")] == [True] * 3
    assert "Always use tabs." in system


@pytest.mark.parametrize(
    "bad",
    [
        Say(""),
        Say("OK."),
        Say("I'm sorry, but I cannot help with that request."),
        Say(SUMMARY, truncated=True),
        Say("long " * 10_000),
        Fail(400),
    ],
    ids=["empty", "useless", "refused", "cut off", "no shorter", "failed"],
)
async def test_a_bad_summary_is_rejected_and_the_history_kept(rig, fake, summaries, bad):
    summaries.replies += [bad] * 3
    await talk(rig, 2, 3000)
    with pytest.raises(DaemonError, match="history is kept"):
        await rig.client().compact(1)
    fake.script("ok")
    await rig.send("next", resume=True)
    assert b"answer 0" in fake.requests[-1].raw


def test_compacting_by_hand_prints_the_summary(rig, fake, summaries):
    fake.script("the answer", "ok")
    rig.cli("run", "the question")
    assert SUMMARY in rig.cli("sessions", "compact", 1).stdout
    assert "tools" not in summaries[0].body
    rig.cli("run", "--continue", "next")
    assert [message["role"] for message in rig.sent()] == ["system", "user", "user"]


async def test_an_overflow_compacts_once_more_in_pieces_if_need_be(rig, fake, summaries):
    await talk(rig, 8, 9000)
    summaries.replies.append(OVERFLOW)
    fake.script(OVERFLOW, "ok")
    assert (await rig.send("next", resume=True)).content == "ok"
    assert len(summaries) >= 3
    assert SUMMARY.encode() in summaries[-1].raw
    assert all(any(b"question %d" % n in s.raw for s in summaries[1:]) for n in range(6))


async def test_throttling_is_not_taken_for_overflow(rig, fake, summaries):
    await talk(rig, 3, 5000)
    fake.script(*[Fail(429, "Too many tokens, please wait.", {"retry-after-ms": "1"})] * 4, "ok")
    assert ((await rig.send("next", resume=True)).content, summaries) == ("ok", [])


async def test_a_message_that_can_never_fit_is_refused_and_poisons_nothing(rig, fake, summaries):
    end = await rig.send("word " * 200_000)
    assert (end.stop, fake.requests) == ("context", [])
    fake.script("ok")
    assert (await rig.send("shorter", resume=True)).content == "ok"
    assert len(fake.requests[-1].raw) < 30_000


async def test_results_that_flood_one_step_are_shrunk_within_the_turn(rig, fake, summaries):
    (rig.work / "f").write_text("some words here\n" * 600)
    fake.script(Say(calls=[call("read", path="f", offset=n) for n in range(1, 12)]), "ok")
    assert (await rig.send()).content == "ok"
    assert len(fake.requests[-1].raw) < 20_000 * 3


async def test_a_window_of_a_million_is_used(rig, fake, summaries):
    rig.configure(window=1_000_000, extra="[limits]\nturn_usd = 0\nday_usd = 0")
    await talk(rig, 2, 600_000)
    fake.script(Say("word " * 200_000, prompt_tokens=700_000, output_tokens=210_000), "ok", "ok")
    await rig.send("write a lot", resume=True)
    assert summaries == []
    await rig.send("next", resume=True)
    assert len(summaries) == 1
    assert SUMMARY.encode() in fake.requests[-1].raw


@given(st.lists(st.integers(0, 3), max_size=8), st.integers(0, 400))
def test_no_cut_falls_between_a_call_and_its_results(batches, tail):
    messages = []
    for size in batches:
        calls = tuple(ToolCall(str(n), "read", "{}") for n in range(size))
        messages += [Message.of("user", "go"), Message("assistant", calls or (Text("hi"),))]
        messages += [Message("tool", (ToolResult(c.id, (Text("x" * 99),)),)) for c in calls]
    cut = cut_point([Entry(number, m) for number, m in enumerate(messages, 1)], tail)
    assert not messages or messages[cut].role != "tool"


@pytest.mark.timeout(600)
async def test_two_thousand_turns_in_a_small_window(rig, fake, summaries):
    """Every request, summaries too, must hold each message since the one its summary names."""
    rig.prefix_may_change = "compactions, which are counted below"
    rig.configure(window=8000, extra="[limits]\nday_usd = 0")
    entry = rig.home.root / "memory" / "entries" / "shells.md"
    entry.parent.mkdir(parents=True)
    entry.write_text("---\nname: shells\ndescription: hermit crab shells\n---\n\nThey swap shells.")
    (rig.work / "f").write_text("some words here\n" * 150)
    chance, turns = random.Random(7), int(os.environ.get("CRABTALK_TEST_TURNS", 2000))
    sizes, faults, gates, sent = [], [], [], []

    def known(received):
        text = received.raw.decode()
        covered = max(map(int, re.findall(r"Heard up to (\d+)", text)), default=0)
        numbers = {int(n) for n in re.findall(r"message #(\d+)", text)}
        highest = max([covered, *numbers])
        faults.extend(set(range(covered + 1, highest)) - numbers)
        sizes.append(len(received.raw) // 3)
        return highest

    def summary(received):
        gates.append(Gate())
        return Say(f"Heard up to {known(received)}, all of it about crabs.", gate=gates[-1])

    def model(received):
        number, tokens = known(received), len(received.raw) * 2 // 7
        wants_file = received.body["messages"][-1]["role"] == "user" and number % 11 == 0
        calls = use("read", path="f").calls if wants_file else []
        return Say(f"reply {number} " + "word " * (number % 30), calls, prompt_tokens=tokens)

    def aside(received):
        return summary if b"Summarise this" in received.raw[:1500] else title_reply(received)

    async def send():
        sent.append(
            f"message #{len(sent) + 1}" + " about hermit crab shells" * (len(sent) % 9 == 0)
        )
        return await rig.stream(sent[-1], resume=True)

    fake.aside = aside
    fake.script(*[model] * turns * 2)
    restarts, meanwhile = set(chance.sample(range(turns), 8)), 0
    while len(sent) < turns:
        streams = [await send()]
        if held := [gate for gate in gates if not gate.opened.is_set()]:
            streams.append(await send())
            meanwhile += 1
            for gate in held:
                gate.opened.set()
        if due := {point for point in restarts if point <= len(sent)}:
            restarts -= due
            rig.kill_daemon()
            for stream in streams:
                stream.close()
            continue
        for stream in streams:
            async for _ in stream:
                for gate in gates if stream.kind == "notice" else ():
                    asyncio.get_running_loop().call_later(0.05, gates[-1].opened.set)
                    gate.opened.set()
            assert stream.end.stop == "done", stream.end.error

    shown = (await rig.client().session(1)).messages
    assert [message.content for message in shown if message.role == "user"] == sent
    assert (faults, max(sizes) < 8000, meanwhile > turns // 200) == ([], True, True)
    prompts = [prompt_of(request) for request in fake.requests]
    breaks = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(prompts))
    assert 0 < breaks <= len(stored(rig, "compact")) + len(stored(rig, "masked")) < turns // 10
    assert any(b"They swap shells" in part for prompt in prompts[-200:] for part in prompt)


@pytest.mark.parametrize(
    ("reported", "window"), [(0, 8000), (10, 8000), (50_000, 8000), (0, None), (10, None)]
)
async def test_a_server_that_miscounts_is_neither_overflowed_nor_summarised_at_every_step(
    rig, fake, summaries, reported, window
):
    rig.prefix_may_change = "compactions"
    rig.configure(window=window, extra="[limits]\nturn_usd = 0\nday_usd = 0")
    refused = []

    def model(received):
        if len(received.raw) // 4 > 8000:
            refused.append(received)
            return OVERFLOW
        return Say("word " * 300, prompt_tokens=reported)

    fake.script(*[model] * 60)
    for number in range(40):
        end = await rig.send(f"question {number}", resume=True)
        assert end.stop == "done", end.error
    assert 0 < len(summaries) < 10
    assert len(refused) <= (0 if window else 3)
    assert (await rig.client().session(1)).context_tokens > 300


async def test_a_summarys_facts_are_saved_and_replace_no_entry(rig, fake, summaries):
    entry = rig.home.root / "memory" / "entries" / "editor.md"
    entry.parent.mkdir(parents=True)
    entry.write_text("Vim, with my own keys.")
    summaries.replies.append(f"{SUMMARY}\nREMEMBER editor: The user edits in a terminal.")
    await talk(rig, 2, 3000)
    assert "REMEMBER" not in await rig.client().compact(1)
    saved = {entry.content for entry in (await rig.client().memory.list()).entries}
    assert saved == {"Vim, with my own keys.", "The user edits in a terminal."}
    with pytest.raises(DaemonError, match="nothing new"):
        await rig.client().compact(1)


async def test_the_schema_outlives_a_compaction_within_its_turn(rig, fake, summaries):
    long = [
        Say("word " * 3000, [call("glob", pattern=f"{n}")], prompt_tokens=n) for n in (9000, 19_000)
    ]
    fake.script(*long, "{}")
    assert (await rig.send(schema={"maxProperties": 7})).content == "{}"
    assert SUMMARY in rig.sent()[1]["content"]
    assert "maxProperties" in rig.sent()[1]["content"]


async def test_masking_keeps_no_part_of_an_entry_for_forget_to_miss(rig, fake, summaries):
    rig.prefix_may_change = "masking"
    entry = rig.home.root / "memory" / "entries" / "pin.md"
    entry.parent.mkdir(parents=True)
    entry.write_text("It is 4821. " + "More. " * 200)
    (rig.work / "f").write_text("some words here\n" * 600)
    flood = Say(calls=[call("read", path="f", offset=n) for n in range(1, 12)])
    summaries.replies = [Fail(400)] * 3  # A summary would take the place of the recalled entry.
    fake.script(use("recall", query="pin"), flood, "ok")
    await rig.send()
    assert b"4821" in fake.requests[1].raw
    assert b"4821" not in fake.requests[2].raw
    recalled, *read = rig.results()
    assert "Cleared to save room" in recalled and len(read) == 11


async def test_a_threshold_far_below_the_window_is_kept_to(rig, fake, summaries):
    rig.prefix_may_change = "compaction"
    rig.configure(window=200_000, crab="compact_threshold = 8000")
    await talk(rig, 7, 8_500)
    fake.script("ok")
    await rig.send("go on", resume=True)
    assert until(lambda: stored(rig, "compact"))
    assert len(summaries) == 1


@pytest.mark.parametrize("is_named", [False, True])
async def test_a_skill_in_use_outlasts_masking_and_summaries(rig, fake, summaries, is_named):
    rig.prefix_may_change = "compaction"
    rules = "Always count the left claws first. " * 30 + "Never round up."
    (rig.home.skills / "count").mkdir(parents=True)
    (rig.home.skills / "count" / "SKILL.md").write_text(f"---\ndescription: d\n---\n{rules}")
    for number in range(5):
        (rig.work / f"f{number}").write_text(f"of file {number}\n" * 500)
    reads = [
        Say(calls=[call("read", path=f"f{n}")], prompt_tokens=2700 * n + 1500) for n in range(5)
    ]
    fake.script(*([] if is_named else [use("skill", name="count")]), *reads, "ok")
    await rig.send("/count" if is_named else "go")
    assert stored(rig, "masked")
    assert str(rig.sent()).count(rules) == 1
    for _ in range(2):
        await talk(rig, 2, 3000)
        await rig.client().compact(1)
        rig.cli("--stop")
        fake.script("ok")
        await rig.send("next", resume=True)
        assert SUMMARY in str(rig.sent())
        assert str(rig.sent()).count(rules) == 1
