"""Where real services are stricter, or sloppier, than their dialect."""

import asyncio
import json
import socket
import threading

import pytest

from crabllm import Fault, GatewayError
from crabllm.transport import HttpRequest
from crabllm.transport.aiohttp_client import AiohttpTransport
from tests.crabllm.served import HELLO, provider
from tests.fakes.provider import Fail, Raw, Say, chat
from tests.fakes.provider.script import sse

CLAUDE = "claude-sonnet-4-6"


def declared(upstream, body):
    if upstream == "messages":
        return body["tools"][0]["input_schema"]
    return body["toolConfig"]["tools"][0]["toolSpec"]["inputSchema"]["json"]


def function(parameters, **fields):
    return [{"type": "function", "function": {"name": "f", "parameters": parameters, **fields}}]


@pytest.mark.parametrize("upstream", ["messages", "converse"])
async def test_limits_that_claude_cannot_enforce_are_put_in_words(serve, fake, upstream):
    served = await serve({"up": provider(upstream, fake)})
    properties = {
        "minimum": {"type": "integer", "minimum": 1, "description": "Age."},
        "tags": {"type": "array", "minItems": 1, "items": {"type": "string", "format": "slug"}},
        "either": {"oneOf": [{"type": "null"}, {"type": "string", "format": "date"}]},
    }
    schema = {"type": "object", "properties": properties}
    shape = {"type": "json_schema", "json_schema": {"name": "out", "schema": schema}}
    fake.script("{}")
    await served.ask(
        "chat", model=CLAUDE, response_format=shape, tools=function(schema, strict=True)
    )
    body = fake.requests[0].body
    slug = {"type": "string", "description": 'Must satisfy: {"format":"slug"}'}
    expected = schema | {"additionalProperties": False}
    expected["properties"] = {
        "minimum": {"type": "integer", "description": 'Age. Must satisfy: {"minimum":1}'},
        "tags": {"type": "array", "minItems": 1, "items": slug},
        "either": {"anyOf": properties["either"]["oneOf"]},
    }
    if upstream == "messages":
        assert body["output_config"]["format"]["schema"] == declared(upstream, body) == expected
    else:
        text = body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"]
        assert (json.loads(text), declared(upstream, body)) == (expected, schema)


@pytest.mark.parametrize("upstream", ["messages", "converse"])
async def test_a_union_at_the_top_of_a_tool_becomes_one_object_for_claude(serve, fake, upstream):
    served = await serve({"up": provider(upstream, fake)})
    by_id = {"properties": {"by": {"const": "id"}, "id": {}}, "required": ["by", "id"]}
    by_name = {"properties": {"by": {"const": "name"}}, "required": ["by"]}
    union = {"oneOf": [by_id, {"$ref": "#/$defs/N"}], "$defs": {"N": by_name}}
    fake.script("ok")
    await served.ask("chat", model=CLAUDE, tools=function(union))
    schema = declared(upstream, fake.requests[0].body)
    assert (schema["type"], "oneOf" in schema) == ("object", False)
    assert schema["properties"] == {"by": {"anyOf": [{"const": "id"}, {"const": "name"}]}, "id": {}}
    assert '"required":["by","id"]' in schema["description"]


@pytest.mark.parametrize(
    ("upstream", "model", "asked", "complaint", "taken"),
    [
        ("messages", CLAUDE, "xhigh", "This model does not support effort level 'xhigh'.", "high"),
        ("gemini", "gemini-3-pro", "medium", "Thinking level MEDIUM is not supported.", "high"),
        ("chat", "gpt-5", "none", "'reasoning_effort' does not support 'none' with it.", "minimal"),
        ("responses", "o3", "minimal", "Unsupported value: 'minimal' is not supported", "low"),
    ],
)
async def test_a_refused_effort_becomes_the_next(
    serve, fake, upstream, model, asked, complaint, taken
):
    served = await serve({"up": provider(upstream, fake)})
    fake.script(Fail(400, complaint), "ok")
    if upstream == "chat":
        await served.ask("responses", model=model, reasoning={"effort": asked})
    else:
        await served.ask("chat", model=model, reasoning_effort=asked)
    assert f'"{taken}"'.encode() in fake.requests[1].raw


@pytest.mark.parametrize(
    ("name", "upstream", "expected"),
    [
        ("up", "gemini", b'"thinkingBudget":0'),
        ("up", "chat", b'"reasoning_effort":"none"'),
        ("deepseek", "chat", b'"thinking":{"type":"disabled"}'),
    ],
)
async def test_thinking_that_is_turned_off_stays_off(serve, fake, name, upstream, expected):
    served = await serve({name: provider(upstream, fake)})
    fake.script("ok")
    await served.ask("messages", thinking={"type": "disabled"})
    assert expected in fake.requests[0].raw


async def test_a_model_that_must_think_thinks_little(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.script(Fail(400, "`reasoning_effort` must be one of `low`, `medium`, or `high`"), "ok")
    await served.ask("messages", thinking={"type": "disabled"})
    assert fake.requests[1].body["reasoning_effort"] == "low"


@pytest.mark.parametrize(("client", "kept"), [("chat", ""), ("messages", "Hmm.")])
async def test_deepseek_gets_reasoning_on_a_turn_without_calls(serve, fake, client, kept):
    served = await serve({"deepseek": provider("chat", fake)})
    fake.script(Say("Hi.", thinking="Hmm."), "ok")
    first = await served.ask(client)
    said = {"role": "assistant", "content": first.said[0]["content"]}
    await served.ask(client, [*HELLO, said, *HELLO])
    assert fake.requests[1].body["messages"][1]["reasoning_content"] == kept


@pytest.mark.parametrize("choice", ["required", {"function": {"name": "absent"}}])
async def test_a_call_that_is_forced_but_impossible_is_refused(serve, fake, choice):
    served = await serve({"up": provider("messages", fake)})
    reply = await served.post("chat", tool_choice=choice)
    assert (reply.status, (await reply.json())["error"]["param"]) == (400, "tool_choice")
    assert not fake.requests


async def test_a_vector_that_cannot_be_packed_is_the_providers_fault(serve, fake):
    served = await serve({"up": provider("gemini", fake, max_retries=0)})
    fake.routes["Contents"] = Raw.json({"embeddings": [{"values": [1e300]}]})
    asking = {"model": "m", "input": "x", "encoding_format": "base64"}
    assert (await served.http.post("/v1/embeddings", json=asking)).status == 502


async def test_summaries_are_not_asked_for_where_they_are_refused(serve, fake):
    served = await serve({"up": provider("responses", fake)})
    complaint = "Your organization must be verified to generate reasoning summaries."
    fake.script(Fail(400, complaint), "ok")
    await served.ask("chat", reasoning_effort="low")
    assert fake.requests[1].body["reasoning"] == {"effort": "low"}


@pytest.mark.parametrize(("model", "status"), [(CLAUDE, "error"), ("meta.llama3", None)])
async def test_a_results_status_goes_only_to_bedrock_models_that_take_it(
    serve, fake, model, status
):
    served = await serve({"up": provider("converse", fake)})
    made = {"type": "tool_use", "id": "c", "name": "read", "input": {}}
    failed = {"type": "tool_result", "tool_use_id": "c", "content": "No.", "is_error": True}
    turns = [{"role": "assistant", "content": [made]}, {"role": "user", "content": [failed]}]
    fake.script("ok")
    await served.ask("messages", [*HELLO, *turns], model=model)
    assert fake.requests[0].body["messages"][2]["content"][0]["toolResult"].get("status") == status


async def test_a_name_that_comes_after_its_id_is_not_lost(serve, fake):
    served = await serve({"up": provider("chat", fake, max_retries=0)})
    fragments = [
        {"index": 0, "id": "c0", "function": {"arguments": '{"a"'}},
        {"index": 0, "function": {"name": "read", "arguments": ":1}"}},
        {"index": 1, "id": "c1", "function": {"name": ""}},
        {"index": 1, "function": {"name": "write", "arguments": "{}"}},
    ]
    chunks = [sse({"choices": [{"delta": {"tool_calls": [f]}}]}) for f in fragments]
    fake.script(Raw([*chunks, b"data: [DONE]\n\n"]), Raw([chunks[0], b"data: [DONE]\n\n"]))
    answer = await served.ask("messages", stream=True)
    assert (answer.ids, answer.calls) == (["c0", "c1"], [("read", {"a": 1}), ("write", {})])
    assert (await served.post("messages")).status == 502


async def test_an_empty_reply_does_not_pass_through_as_a_success(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.script(*[Raw.json({})] * 3)
    assert (await served.post("chat")).status == 502


@pytest.mark.parametrize("client", ["messages", "chat"])
@pytest.mark.parametrize("ending", ["breaks", "stalls"])
async def test_a_complete_reply_stands_whatever_its_connection_does_next(
    serve, fake, monkeypatch, ending, client
):
    monkeypatch.setattr("crabllm.providers.stream_reader.USAGE_WAIT_S", 0.2)
    served, over = await serve({"up": provider("chat", fake)}), threading.Event()

    def reply():
        yield from chat.stream(Say("All of it."))
        if ending == "stalls":
            over.wait(60)
        raise ConnectionError

    fake.script(Raw(reply()))
    try:
        answer = await asyncio.wait_for(served.ask(client, stream=True), 10)
    finally:
        over.set()
    assert (answer.text, answer.stop, answer.usage) == ("All of it.", "end", (100, 0, 10))


@pytest.mark.parametrize(
    ("failure", "fault", "status"),
    [
        (Fail(301, "Moved", {"location": "/elsewhere"}), Fault.UNREACHABLE, 502),
        (Fail(424, "The model failed. Try your request again."), Fault.TRANSIENT, 502),
        (Fail(498, "Flex tier capacity exceeded"), Fault.OVERLOADED, 503),
        (Fail(403, "m requires moderation on X. Your input was flagged"), Fault.BAD_REQUEST, 403),
    ],
)
async def test_the_blame_for_an_unusual_status(serve, fake, failure, fault, status):
    served = await serve({"up": provider("chat", fake, max_retries=0)})
    fake.script(failure)
    assert (await served.post("chat")).status == status
    assert (await served.outcomes.get()).error.fault is fault


async def test_a_server_that_never_reads_the_request_times_out():
    transport = AiohttpTransport()
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/"
        sending = transport.send(HttpRequest(url, {}, b" " * (32 << 20), timeout=0.05))
        with pytest.raises(GatewayError, match="did not answer in time"):
            await asyncio.wait_for(sending, 10)
    await transport.aclose()
