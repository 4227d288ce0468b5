import json

import pytest

from tests.crabllm.providers.test_refusals import BAD_CALL
from tests.fakes.provider import Call, Fail, Raw, Say, call, use
from tests.fakes.provider.script import sse


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_calls_in_a_cut_off_reply_are_not_run(rig, fake, kind):
    rig.configure(kind=kind)
    calls = [call("write", path="whole", content="x"), Call("write", '{"path": "half", "cont')]
    fake.script(Say(calls=calls, truncated=True), "ok")
    assert (await rig.send()).stop == "done"
    assert not list(rig.work.iterdir())
    assert fake.requests[-1].raw.count(b"smaller pieces") == 2


async def test_a_bad_call_gets_advice_and_the_turn_goes_on(rig, fake):
    calls = [Call("write", "{oops"), call("nonesuch"), call("read", file="a"), Call("read", "[]")]
    fake.script(Say(calls=calls), "ok")
    assert (await rig.send()).stop == "done"
    malformed, unknown, misnamed, not_an_object = rig.results()
    assert "not valid JSON" in malformed
    assert "There are: read" in unknown
    assert "This tool takes: path, offset, limit" in misnamed
    assert "Expected `object`" in not_an_object


async def test_a_cut_off_answer_is_not_done(rig, fake):
    fake.script(Say("The first half", truncated=True))
    end = await rig.send()
    assert (end.stop, end.content) == ("context", "The first half")


@pytest.mark.parametrize("period", [1, 2, 3])
async def test_repeating_gets_a_warning_at_the_third_round_and_ends_at_the_fifth(rig, fake, period):
    fake.script(*[use("glob", pattern=f"*.{n % period}") for n in range(30)])
    end = await rig.send()
    assert (end.stop, end.steps) == ("loop", 5 * period)
    warned = [b"repeated the same" in request.raw for request in fake.requests]
    assert warned.index(True) == 3 * period


async def test_repeating_is_noticed_when_the_output_is_too_long_to_show(rig, fake):
    fake.script(*[use("bash", command="seq 20000")] * 9)
    assert (await rig.send(mode="bypass")).stop == "loop"


async def test_polling_whose_result_changes_goes_on(rig, fake):
    fake.script(*[use("bash", command="echo x >> n; wc -l < n")] * 8, "done")
    end = await rig.send(mode="bypass")
    assert (end.stop, end.steps) == ("done", 9)
    assert b"repeated the same" not in fake.requests[-1].raw


def test_max_iterations_ends_the_turn_with_exit_3(rig, fake):
    rig.configure(crab="max_iterations = 2")
    fake.script(use("glob", pattern="a"), use("glob", pattern="b"), "never")
    code, outcome = rig.run_json("go")
    assert (code, outcome["stop"], outcome["steps"]) == (3, "max_iterations", 2)
    assert "Send another message" in outcome["error"]


async def test_writes_run_in_order_and_reads_see_them(rig, fake):
    calls = [
        call("bash", command="sleep 0.2; echo one > f"),
        call("read", path="f"),
        call("edit", path="f", old_string="one", new_string="two"),
        call("read", path="f"),
        call("grep", pattern="two"),
    ]
    fake.script(Say(calls=calls), "ok")
    await rig.send(mode="bypass")
    assert rig.results()[1:] == ["1\tone\n", "Edited f.", "1\ttwo\n", "f:1:two"]


@pytest.mark.parametrize("ending", [{"cut": True}, {"error": "boom"}])
def test_a_broken_stream_is_restarted_and_its_calls_never_run(rig, fake, ending):
    fake.script(Say("half", use("write", path="f", content="x").calls, **ending), "whole")
    done = rig.cli("run", "go")
    assert (done.returncode, done.stdout) == (0, "whole\n")
    assert fake.requests[0].raw == fake.requests[1].raw
    assert not (rig.work / "f").exists()


def test_a_stream_that_keeps_breaking_is_an_error_not_an_answer(rig, fake):
    fake.script(*[Say("half", cut=True)] * 9)
    done = rig.cli("run", "go")
    assert (done.returncode, done.stdout, len(fake.requests)) == (1, "", 3)


def test_a_throttling_provider_is_waited_out_visibly(rig, fake):
    fake.script(*[Fail(429, "slow down", {"retry-after-ms": "10"})] * 4, "ok")
    done = rig.cli("run", "go")
    assert (done.returncode, done.stdout) == (0, "ok\n")
    assert "Trying again" in done.stderr


async def test_a_wait_of_over_two_minutes_is_not_begun(rig, fake):
    fake.script(Fail(429, "slow down", {"retry-after": "3600"}))
    assert (await rig.send()).stop == "error"


def test_an_overflow_is_a_limit(rig, fake):
    fake.script(Fail(400, "This model's maximum context length is 8192 tokens."))
    code, outcome = rig.run_json("go")
    assert (code, outcome["stop"]) == (3, "context")


async def test_a_small_window_gets_a_shorter_prompt_and_the_basic_tools(rig, fake):
    fake.script("a", "b")
    await rig.send("one")
    rig.configure(window=8192)
    await rig.send("two")
    large, small = (request.body for request in fake.requests)
    offered = {tool["function"]["name"] for tool in small["tools"]}
    assert offered == {"read", "write", "edit", "bash", "remember", "recall", "forget"}
    assert len(json.dumps(small)) < len(json.dumps(large)) / 2


async def test_the_head_stays_frozen_until_a_reload(rig, fake):
    rig.prefix_may_change = "a reload takes up the new identity"
    fake.script(*"abc")
    (rig.work / "Crab.md").write_text("You are Claws.")
    await rig.send()
    (rig.work / "Crab.md").write_text("You are Pincer.")
    await rig.send(resume=True)
    await rig.client().reload()
    await rig.send(resume=True)
    openings = [rig.sent(n)[0]["content"].partition("\n")[0] for n in range(3)]
    assert openings == ["You are Claws.", "You are Claws.", "You are Pincer."]


WRITTEN_CALL = (
    '<tool_call>{"name": "write", "arguments": {"path": "a", "content": "x"}}</tool_call>'
)


async def test_reasoning_in_the_text_is_not_the_answer(rig, fake):
    fake.script("<think>Six sevens.</think>\n\nIt is 42.")
    assert (await rig.send()).content == "It is 42."


async def test_a_call_written_as_text_is_run_but_an_example_is_not(rig, fake):
    example = f"Like this:\n```\n{WRITTEN_CALL.replace('x', 'example')}\n```"
    fake.script(WRITTEN_CALL, example)
    end = await rig.send()
    assert (end.stop, end.content) == ("done", example)
    assert (rig.work / "a").read_text() == "x"


@pytest.mark.parametrize(
    ("unusable", "complaint", "reason"),
    [
        (Say(""), b"held no answer", "no answer"),
        (Say("\n", thinking="Hm."), b"held no answer", "no answer"),
        (Say("<think>Hm."), b"held no answer", "no answer"),
        (Say('<tool_call>{"name": "write", "argu'), b"written as text", "tool-call parser"),
        (Say('[TOOL_CALLS]read[ARGS]{"path": "a"}'), b"as text", "tool-call parser"),
        (Say("<|tool_call_begin|>functions.read:0"), b"as text", "tool-call parser"),
        (Say('<invoke name="read">\n<parameter name="path">'), b"as text", "tool-call parser"),
        (Say('So: {"name": "read", "arguments": {"path": "a"}}'), b"as text", "tool-call parser"),
    ],
)
async def test_what_is_no_answer_is_asked_for_again_and_then_fails(
    rig, fake, unusable, complaint, reason
):
    fake.script(use("glob", pattern="*"), unusable, "Here it is.")
    end = await rig.send()
    assert (end.stop, end.content) == ("done", "Here it is.")
    assert complaint in fake.requests[-1].raw

    fake.script(unusable, unusable, unusable)
    end = await rig.send()
    assert (end.stop, reason in end.error) == ("error", True)


async def test_json_that_names_no_tool_is_an_answer(rig, fake):
    fake.script(answer := '{"name": "get_weather", "arguments": {"city": "Oslo"}}')
    assert (await rig.send()).content == answer


async def test_a_model_that_only_says_what_it_will_do_is_told_once(rig, fake):
    promise = "I assume that you want eggs. I'll add them to shopping.txt."
    fake.script(promise, promise)
    assert (await rig.send()).stop == "done"
    assert b"called no tool" in fake.requests[-1].raw


@pytest.mark.parametrize(
    "answer",
    [
        "I'll add them if that is right.",
        "Let me check: is it the blue one?",
        "I'll use tabs. The file is saved.",
        "Let me know what else to do.",
        "Got it. I'll use metric units from now on.",
        "The job is saved. I'll check the site every morning at 9.",
        "The build is still running. I'll check again in 10 minutes.",
        "Tests pass. I'll update the docs too, unless told otherwise.",
        "The steps:\n1. Rename the module.\n2. I will run the tests.",
        "A draft:\n\n> Thanks for the report. I'll look into it.",
        'In English it says "Thanks. I will read the book."',
        'The log has {"name": "read", "arguments": {"path": "a"}} as its last entry.',
        '{"name": "read", "parameters": {"type": "object", "properties": {}}}',
    ],
)
async def test_what_only_resembles_a_promise_or_a_call_is_an_answer(rig, fake, answer):
    fake.script(answer)
    assert (await rig.send()).steps == 1


async def test_a_plan_may_end_with_a_promise(rig, fake):
    fake.script("The bug is in cart.py. I'll fix the rounding there.")
    assert (await rig.send(mode="plan")).steps == 1


async def test_an_answer_that_fits_its_schema_may_look_like_a_call(rig, fake):
    fake.script(answer := '{"name": "read", "arguments": {"path": "a"}}')
    end = await rig.send(schema={"type": "object"})
    assert (end.stop, json.loads(end.content)) == ("done", json.loads(answer))


async def test_a_model_whose_call_is_refused_in_mid_stream_gives_way_to_its_fallback(rig, fake):
    rig.configure(crab='fallback = ["other"]')
    begun = sse({"choices": [{"index": 0, "delta": {"content": "I will"}}]})
    broken = Raw(begun + sse({"error": BAD_CALL | {"status_code": 400}}, "error"))
    fake.script(broken, "The whole.")
    assert (await rig.send()).content == "The whole."
    assert [request.body["model"] for request in fake.requests] == ["m", "other"]


async def test_an_answer_that_was_broken_off_is_asked_for_again(rig, fake):
    fake.script(Say("The first ha", finish_reason="network_error"), "The whole.")
    end = await rig.send()
    assert (end.stop, end.content) == ("done", "The whole.")


async def test_a_session_goes_on_after_a_failed_turn_where_roles_must_alternate(rig, fake):
    rig.prefix_may_change = "neighbouring messages of the user are joined"
    fake.alternating_roles = True
    fake.script(use("glob", pattern="*"), Fail(400), Fail(400), "Back again.")
    assert [(await rig.send(resume=True)).stop for _ in range(3)] == ["error", "error", "done"]
    assert len(fake.rejected) == 2  # What a call learns is kept only once a retry has worked.
    fake.rejected.clear()
