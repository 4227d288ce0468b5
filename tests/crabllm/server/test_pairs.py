"""What is carried from every client to every upstream, and back."""

import json

import anthropic
import openai
import pytest

from tests.crabllm.served import (
    CLIENTS,
    HELLO,
    SCHEMA,
    THINKING,
    TOOLS,
    UPSTREAMS,
    Failed,
    provider,
    results,
)
from tests.fakes.provider import Say, call, messages
from tests.fakes.provider.script import seal

pytestmark = [
    pytest.mark.parametrize("upstream", UPSTREAMS),
    pytest.mark.parametrize("client", CLIENTS),
]
MODELS = {"gemini": "gemini-3-pro", "converse": "anthropic.claude-sonnet-4-5-20250929-v1:0"}
SIGNATURES = {
    "chat": "Hmm, two files.",
    "responses": seal("responses", "Hmm, two files."),
    "messages": messages.signature("Hmm, two files."),
    "gemini": seal("gemini", "read"),
    "converse": seal("converse", "Hmm, two files."),
}
PNG, PDF = "UE5HUE5H", "UERGUERG"


@pytest.fixture
async def served(serve, fake, upstream):
    name = "deepseek" if upstream == "chat" else "up"
    return await serve({name: provider(upstream, fake)}, aliases={"m": MODELS.get(upstream, "x")})


async def test_a_tool_loop_keeps_thinking_calls_signatures_and_usage(
    served, fake, client, upstream
):
    asking = {"tools": TOOLS[client], **THINKING[client]}
    for stream in (False, True):
        calls = [call("read", path=f"a\u2028{stream}"), call("read", path="é")]
        said = Say("Looking.", calls, "Hmm, two files.", prompt_tokens=1000, cached_tokens=900)
        fake.script(said, Say("Cut sh", truncated=True))
        first = await served.ask(client, stream=stream, **asking)
        assert (first.thinking, first.text, first.stop) == (said.thinking, said.text, "tool_calls")
        assert first.calls == [("read", json.loads(c.arguments)) for c in calls]
        assert first.usage == (1000, 900, 10)
        outcome = await served.outcomes.get()
        assert (outcome.usage.input, outcome.usage.cache_read, outcome.estimated) == (
            100,
            900,
            False,
        )

        history = [*HELLO, *first.said, *results(client, first.ids)]
        second = await served.ask(client, history, stream=stream, **asking)
        assert (second.text, second.stop) == ("Cut sh", "length")
        assert SIGNATURES[upstream].encode() in fake.requests[-1].raw
        await served.outcomes.get()


async def test_a_failure_after_the_first_words_is_never_a_finish(served, fake, client, upstream):
    for ending in ({"cut": True}, {"error": "boom"}):
        fake.script(Say("half an answer", **ending))
        with pytest.raises(
            (openai.APIError, anthropic.APIError, Failed), match=r"boom|before it was"
        ):
            await served.ask(client, stream=True)
        assert (await served.outcomes.get()).error
    assert len(fake.requests) == 2


async def test_a_failure_before_any_words_is_retried_unseen(served, fake, client, upstream):
    fake.script(Say(error="boom"), "ok")
    assert (await served.ask(client, stream=True)).text == "ok"


async def test_prompt_choice_and_format_arrive(served, fake, client, upstream):
    schema = SCHEMA | {"additionalProperties": False}
    shape = {"name": "out", "schema": schema, "strict": True}
    asking = {
        "chat": {
            "history": [{"role": "system", "content": "Be brief."}, *HELLO],
            "tool_choice": {"type": "function", "function": {"name": "read"}},
            "response_format": {"type": "json_schema", "json_schema": shape},
        },
        "responses": {
            "instructions": "Be brief.",
            "tool_choice": {"type": "function", "name": "read"},
            "text": {"format": {"type": "json_schema", **shape}},
        },
        "messages": {
            "system": "Be brief.",
            "tool_choice": {"type": "tool", "name": "read"},
            "output_config": {"format": {"type": "json_schema", "schema": schema}},
        },
    }
    fake.script("{}")
    await served.ask(client, tools=TOOLS[client], **asking[client])
    body = fake.requests[0].body
    if upstream == "chat":
        system, forced = body["messages"][0]["content"], body["tool_choice"]["function"]["name"]
        sent = body["response_format"]["json_schema"]["schema"]
    elif upstream == "responses":
        system = body["instructions"] if client == "responses" else body["input"][0]["content"]
        forced = body["tool_choice"]["name"]
        sent = body["text"]["format"]["schema"]
    elif upstream == "messages":
        system, forced = messages.blocks(body["system"])[0]["text"], body["tool_choice"]["name"]
        sent = body["output_config"]["format"]["schema"]
    elif upstream == "gemini":
        system = body["systemInstruction"]["parts"][0]["text"]
        (forced,) = body["toolConfig"]["functionCallingConfig"]["allowedFunctionNames"]
        sent = body["generationConfig"]["responseJsonSchema"]
    else:
        system, forced = body["system"][0]["text"], body["toolConfig"]["toolChoice"]["tool"]["name"]
        sent = json.loads(body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
    assert (system, forced, sent) == ("Be brief.", "read", schema)


async def test_reasoning_effort_arrives(served, fake, client, upstream):
    fake.script("ok")
    await served.ask(client, **THINKING[client])
    expected = {
        "chat": '"reasoning_effort": "low"',
        "responses": '"effort": "low"',
        "gemini": '"thinkingLevel": "low"',
    }
    assert expected.get(upstream, '"budget_tokens": 2048') in json.dumps(fake.requests[0].body)


async def test_images_and_pdfs_arrive_also_from_tools(served, fake, client, upstream):
    png, pdf = f"data:image/png;base64,{PNG}", f"data:application/pdf;base64,{PDF}"
    media = {
        "chat": [
            {"type": "image_url", "image_url": {"url": png}},
            {"type": "file", "file": {"filename": "a.pdf", "file_data": pdf}},
        ],
        "responses": [
            {"type": "input_image", "image_url": png},
            {"type": "input_file", "filename": "a.pdf", "file_data": pdf},
        ],
        "messages": [
            {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}
            for kind, media_type, data in (
                ("image", "image/png", PNG),
                ("document", "application/pdf", PDF),
            )
        ],
    }[client]
    history = [{"role": "user", "content": media}]
    fake.script(Say(calls=[call("read", path="a"), call("read", path="b")]), "ok")
    first = await served.ask(client, history, tools=TOOLS[client])
    from_tools = client != "chat" or upstream != "chat"
    history += [*first.said, *results(client, first.ids, media if from_tools else "")]
    await served.ask(client, history, tools=TOOLS[client])
    sent = fake.requests[1].raw.decode()
    assert sent.count(PNG) == sent.count(PDF) == (3 if from_tools else 1)
    as_document = {"chat": '"file_data"', "responses": '"file_data"', "gemini": '"application/pdf"'}
    assert sent.count(as_document.get(upstream, '"document"')) == sent.count(PDF)


async def test_a_conversation_can_move_here_from_any_other_provider(serve, fake, client, upstream):
    served = await serve({u: provider(u, fake, models=(MODELS.get(u, u),)) for u in UPSTREAMS})
    asking, history = {"tools": TOOLS[client], **THINKING[client]}, list(HELLO)
    for other in (*(u for u in UPSTREAMS if u != upstream), upstream):
        fake.script(Say(calls=[call("read", path=other)], thinking=f"Over to {other}."))
        answer = await served.ask(client, history, model=MODELS.get(other, other), **asking)
        history += [*answer.said, *results(client, answer.ids)]
    assert len(fake.requests) == len(UPSTREAMS)
    assert b"crabllm1" not in b"".join(request.raw for request in fake.requests)
