"""Models that think unasked: how to make them think less, and what they then refuse."""

import pytest

from crabllm import Message, Reasoning, Request
from crabllm.chat import LEAST_THINKING
from tests.crabllm.served import CLIENTS, HELLO, THINKING, TOOLS, provider
from tests.fakes.provider import Fail, Say, use
from tests.fakes.provider.hosted import BINDING_BETA

SONNET, OPUS = "claude-sonnet-5-5", "claude-opus-5-5"
ASKED = (Message.of("user", "hello"),)
DROP = {"prefix_mismatch_behavior": "drop_block"}
OFF = {
    "chat": {"reasoning_effort": "none"},
    "responses": {"reasoning": {"effort": "none"}},
    "messages": {"thinking": {"type": "disabled"}},
}
FORCED = {
    "chat": {"type": "function", "function": {"name": "read"}},
    "responses": "required",
    "messages": {"type": "tool", "name": "read"},
}


@pytest.fixture
async def anthropic(serve, fake):
    return await serve({"anthropic": provider("messages", fake)})


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("model", "kind", "effort"),
    [
        ("claude-sonnet-5", "disabled", None),
        ("claude-haiku-5-5", "disabled", None),
        (SONNET, "between_tools", None),
        (OPUS, "adaptive", "low"),
        ("claude-fable-5-1", "adaptive", "low"),
    ],
)
async def test_no_thinking_becomes_the_least_that_claude_allows(
    anthropic, fake, client, model, kind, effort
):
    fake.script("ok")
    await anthropic.ask(client, model=model, **OFF[client])
    body = fake.requests[0].body
    assert (body["thinking"]["type"], body.get("output_config", {}).get("effort")) == (kind, effort)


async def test_a_claude_that_cannot_stop_thinking_is_learned(serve, fake):
    served = await serve({"up": provider("messages", fake, base_models={OPUS: "claude-opus-5"})})
    fake.script("ok", "ok")
    for _ in range(2):
        await served.ask("chat", model=OPUS, **OFF["chat"])
    assert [r.body["output_config"] for r in fake.requests] == [{"effort": "low"}] * 2
    assert len(fake.rejected) == 1
    fake.rejected.clear()


@pytest.mark.parametrize(
    ("name", "upstream", "model", "expected"),
    [
        ("anthropic", "messages", SONNET, b'"between_tools"'),
        ("bedrock", "converse", f"us.anthropic.{SONNET}", b'"between_tools"'),
        ("openai", "responses", "gpt-6-luna", b'"effort":"none"'),
        ("openai", "responses", "gpt-6.2-sol", b'"effort":"low"'),
        ("google", "gemini", "gemini-3.5-flash", b'"thinkingLevel":"low"'),
        ("deepseek", "chat", "deepseek-v4-flash", b'"disabled"'),
        ("anthropic", "messages", "claude-sonnet-4-6", None),
        ("up", "chat", "llama", None),
    ],
)
async def test_the_least_thinking_is_asked_only_of_models_that_think_unasked(
    serve, fake, name, upstream, model, expected
):
    served = await serve({name: provider(upstream, fake)})
    fake.script("ok")
    await served.gateway.complete(Request(model=model, messages=ASKED, reasoning=LEAST_THINKING))
    sent = fake.requests[0].raw
    if expected:
        assert expected in sent
    else:
        assert b"thinking" not in sent
        assert b"reasoning" not in sent


@pytest.mark.parametrize(("model", "effort"), [(SONNET, "medium"), (OPUS, "none")])
async def test_claudes_thinking_and_notes_are_asked_for_as_text(anthropic, fake, model, effort):
    fake.script("ok")
    request = Request(model=model, messages=ASKED, reasoning=Reasoning(effort))
    await anthropic.gateway.complete(request)
    assert fake.requests[0].body["thinking"]["display"] == "summarized"


@pytest.mark.parametrize("client", CLIENTS)
async def test_anthropic_is_told_to_drop_thinking_that_an_edit_made_stale(anthropic, fake, client):
    fake.script(Say("Hi.", thinking="Hmm."), "ok")
    first = await anthropic.ask(client, model=SONNET)
    edited = [{"role": "user", "content": "edited"}, *first.said, *HELLO]
    await anthropic.post(client, edited, {"anthropic-beta": "other"}, model=SONNET)
    sent = fake.requests[1]
    assert sent.body["thinking"] == {"type": "adaptive", "block_binding": DROP}
    expected = f"other,{BINDING_BETA}" if client == "messages" else BINDING_BETA
    assert sent.headers["anthropic-beta"] == expected


async def test_another_service_gets_no_beta_of_anthropics(serve, fake):
    served = await serve({"up": provider("messages", fake)})
    fake.script("ok")
    await served.ask("chat", model=SONNET, **THINKING["chat"])
    assert "anthropic-beta" not in fake.requests[0].headers


async def test_the_beta_is_left_out_once_it_is_refused(anthropic, fake):
    complaint = f"Unexpected value(s) `{BINDING_BETA}` for the `anthropic-beta` header."
    fake.script(Fail(400, complaint), "ok")
    await anthropic.ask("chat", model=SONNET)
    assert "anthropic-beta" not in fake.requests[1].headers


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("known", [True, False])
async def test_claude_is_asked_in_words_for_a_call_that_cannot_be_forced(
    serve, fake, client, known
):
    base_models = {} if known else {SONNET: "claude-sonnet-4-6"}
    served = await serve({"anthropic": provider("messages", fake, base_models=base_models)})
    fake.script(use("read", path="a"))
    answer = await served.ask(client, model=SONNET, tools=TOOLS[client], tool_choice=FORCED[client])
    assert answer.calls == [("read", {"path": "a"})]
    assert "by calling" in str(fake.requests[0].body["messages"][-1])
    assert len(fake.rejected) == (0 if known else 1)
    fake.rejected.clear()


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("name", ["deepseek", "unknown"])
async def test_deepseek_does_not_think_while_a_call_is_forced(serve, fake, client, name):
    served = await serve({name: provider("chat", fake)})
    fake.script(use("read", path="a"), "ok")
    asking = {"model": "deepseek-v4-flash", "tools": TOOLS[client], **THINKING[client]}
    await served.ask(client, tool_choice=FORCED[client], **asking)
    await served.ask(client, **asking)
    forced, free = (request.body for request in fake.requests)
    assert "tool_choice" in forced
    assert "reasoning_effort" not in forced
    assert "thinking" not in free
    assert len(fake.rejected) == (0 if name == "deepseek" else 1)
    fake.rejected.clear()


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("name", "model", "sent"),
    [
        ("mistral", "mistral-medium-latest", "high"),
        ("mistral", "mistral-medium-2604", "high"),
        ("mistral", "mistral-large-latest", None),
        ("unknown", "mistral-medium-latest", "high"),
        ("unknown", "mistral-large-latest", None),
    ],
)
async def test_mistral_gets_an_effort_that_it_takes(serve, fake, client, name, model, sent):
    served = await serve({name: provider("chat", fake)})
    fake.script("ok")
    await served.ask(client, model=model, **THINKING[client])
    assert fake.requests[0].body.get("reasoning_effort") == sent
    if name == "mistral" and sent:
        assert not fake.rejected
    fake.rejected.clear()
