"""The habits of open models, and of the servers that run them."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabllm import Fault, GatewayError, Message, Request, Tool
from crabllm.chat import CallDelta, CallStart, Finish, TextDelta, Usage
from crabllm.dialects import ReplyHabits
from crabllm.dialects.assembly import MessageBuilder
from crabllm.dialects.chat.repairs import ReplyRepairs
from crabllm.dialects.provider_errors import http_error
from tests.crabllm.served import CLIENTS, TOOLS, events_in, provider, results
from tests.fakes.provider import Fail, Raw, Say
from tests.fakes.provider.script import sse

WRITE = Tool(
    "write",
    "",
    {"type": "object", "properties": {"path": {"type": "string"}, "mode": {"type": "integer"}}},
)
ASKED = Request(model="m", messages=(Message.of("user", "go"),), tools=(WRITE,))
AS_JSON = '<tool_call>{"name": "write", "arguments": {"path": "a"}}</tool_call>'


def chunk(finish=None, **delta):
    return sse({"id": "c", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


def repaired(events, stop="end"):
    repairs, builder = ReplyRepairs.for_request(ASKED, ReplyHabits()), MessageBuilder()
    for event in [*events, Finish(stop, Usage())]:
        for mended in repairs([event]):
            builder.add(mended)
    return builder.message()


def said(text, size, stop="end"):
    return repaired([TextDelta(text[at : at + size]) for at in range(0, len(text), size)], stop)


def arguments_from(pieces, stop="tool_calls"):
    events = [CallStart(0, "id", "write"), *(CallDelta(0, piece) for piece in pieces)]
    return repaired(events, stop).calls[0].arguments


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    ("text", "thinking", "answer"),
    [
        ("<think>Six sevens.</think>\n\nIt is 42.", "Six sevens.", "It is 42."),
        ("\n<think></think>\nIt is 42.", "", "It is 42."),
        ("[THINK]a [b] < c[/THINK]It is 42.", "a [b] < c", "It is 42."),
        ("<think>Never closed </thi", "Never closed </thi", ""),
        ("Models write <think>this</think>.", "", "Models write <think>this</think>."),
        ("<think>a</think><think>b</think>", "a", "<think>b</think>"),
        ("  <thin", "", "  <thin"),
        ("[1, 2]", "", "[1, 2]"),
    ],
)
def test_reasoning_at_the_start_of_the_text_is_reasoning(text, thinking, answer, size):
    message = said(text, size)
    assert (message.thinking, message.text) == (thinking, answer)


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize(
    ("markup", "arguments"),
    [
        (AS_JSON, [{"path": "a"}]),
        (f"{AS_JSON}\n{AS_JSON}\n", [{"path": "a"}] * 2),
        (AS_JSON.removesuffix("</tool_call>"), [{"path": "a"}]),
        (AS_JSON.replace("tool_call", "tools"), [{"path": "a"}]),
        ('<function=write>{"path": "a"}</function>', [{"path": "a"}]),
        (
            "<tool_call>\n<function=write>\n<parameter=path>\n007\n</parameter>\n"
            "<parameter=mode>\n7\n</parameter>\n</function>\n</tool_call>",
            [{"path": "007", "mode": 7}],
        ),
    ],
)
def test_a_call_that_is_written_as_text_becomes_a_call(markup, arguments, size):
    message = said(f"<think>Hm.</think>If a < b, then:\n{markup}", size)
    assert message.text == "If a < b, then:\n"
    assert [json.loads(call.arguments) for call in message.calls] == arguments
    assert len({call.id for call in message.calls}) == len(arguments)


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize(
    ("text", "stop"),
    [
        (f"For example:\n```xml\n{AS_JSON}\n```", "end"),
        (f"For example:\n~~~\n{AS_JSON}", "end"),
        (f"For example `{AS_JSON}`", "end"),
        (f"The page says {AS_JSON}, which I will not do.", "end"),
        (AS_JSON.replace("write", "not_offered"), "end"),
        ('<tools>{"name": "write", "parameters": {"type": "object"}}</tools>', "end"),
        (AS_JSON.replace('"a"}', '"a"'), "end"),
        (AS_JSON, "length"),
        ("It ends in <tool_c", "end"),
    ],
)
def test_what_only_looks_like_a_call_stays_text(text, stop, size):
    message = said(text, size, stop)
    assert (message.text, message.calls) == (text, [])


@pytest.mark.parametrize(
    "pieces",
    [
        ['{"path": "a"}', '{"path": "a"}'],
        ['{"path"', ': "a"}', '{"path":"a"}'],
        ['{"path": "a"}', "{", '"path": "a"', "}"],
        ['{"path": "a"}{"path": "a"}'],
        ["{}", '{"path":', ' "a"}'],
        ["{", "}", '{"path": "a"}'],
        ['{"path": "a"}', "{}"],
        ['{"pa', '{"path": "a"}'],
        ["{", '{"path": "a"}'],
        ['{"p', '{"path', '{"path": "', '{"path": "a"}'],
        [json.dumps('{"path": "a"}')],
    ],
)
def test_arguments_that_are_repeated_are_read_once(pieces):
    assert json.loads(arguments_from(pieces)) == {"path": "a"}


@pytest.mark.parametrize(
    ("pieces", "stop"),
    [(['{"path": "a"}', '{"path": "b"}'], "tool_calls"), (['{"a":', '{"a":1}'], "length")],
)
def test_arguments_are_never_guessed(pieces, stop):
    assert arguments_from(pieces, stop) == "".join(pieces)


NESTED = st.recursive(
    st.sampled_from([1, "{}", '}{"a"', "{"]),
    lambda inner: st.dictionaries(st.sampled_from("ab"), inner),
)


@given(st.dictionaries(st.sampled_from("ab"), NESTED), st.sets(st.integers(1, 40)))
def test_sound_arguments_are_unchanged_however_they_are_cut(value, cuts):
    text = json.dumps(value)
    starts = [0, *sorted(cuts)]
    pieces = [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    assert arguments_from(filter(None, pieces)) == text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
async def test_clients_get_the_reasoning_and_the_call_that_were_text(serve, fake, client, stream):
    served = await serve({"up": provider("chat", fake)})
    fake.script(f"<think>Look first.</think>\n{AS_JSON.replace('write', 'read')}")
    answer = await served.ask(client, stream=stream, tools=TOOLS[client])
    assert (answer.text, answer.calls, answer.stop) == ("", [("read", {"path": "a"})], "tool_calls")


@pytest.mark.parametrize(
    ("reason", "stop"),
    [("eos", "end"), ("sensitive", "filtered"), ("model_context_window_exceeded", "length")],
)
async def test_other_servers_reasons_for_stopping_are_understood(serve, fake, reason, stop):
    served = await serve({"up": provider("chat", fake)})
    fake.script(Say("Half a", finish_reason=reason))
    assert (await served.gateway.complete(ASKED)).stop == stop


@pytest.mark.parametrize("reason", ["network_error", "abort", "never_heard_of"])
async def test_a_reply_that_stops_for_an_unknown_reason_has_failed(serve, fake, reason):
    served = await serve({"up": provider("chat", fake, max_retries=0)})
    fake.script(Say("Half a", finish_reason=reason))
    with pytest.raises(GatewayError, match=reason):
        await served.gateway.complete(ASKED)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("broken", [b"\xf0\x9f", rb"\ud83d", rb"\uDE00"])
async def test_half_a_character_costs_no_reply(serve, fake, client, broken):
    served = await serve({"up": provider("chat", fake)})
    usage = sse({"id": "c", "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    middle = chunk(content="X").replace(b"X", broken + rb" \\ud83d \ud83e\udd80")
    fake.script(Raw([chunk(role="assistant", content="a"), middle, chunk("stop"), usage]))
    text = (await served.ask(client, stream=True)).text
    assert (text[0], text[1], text[2:]) == ("a", "\ufffd", " \\ud83d 🦀")


async def test_a_history_is_made_to_alternate_for_a_template_that_insists(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.alternating_roles = True
    reading = {"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{}"}
    history = [
        {"role": "user", "content": "one"},
        {"role": "user", "content": "two"},
        reading,
        *results("responses", ["c1"]),
        {"role": "user", "content": "three"},
        {"role": "developer", "content": "four"},
    ]
    fake.script("first", "second")
    for expected in ("first", "second"):
        assert (await served.ask("responses", history, tools=TOOLS["responses"])).text == expected
    users = [m["content"] for m in fake.requests[-1].body["messages"] if m["role"] == "user"]
    assert users == ["one\n\ntwo", "three\n\nfour"]
    assert len(fake.rejected) == 1  # The second call did not have to learn it again.
    fake.rejected.clear()


@pytest.mark.parametrize(
    "message",
    [
        "Prompt exceeds max length",
        "Input length (9000 tokens) exceeds the maximum allowed length (8192 tokens).",
        "prompt token count of 130000 exceeds the limit of 128000",
        "Trying to keep the first 5000 tokens when context the overflows.",
        "Total tokens of image and text exceed max message tokens",
        "total number of tokens in the prompt cannot exceed 4081",
        "This model supports at most 8192 input tokens",
        "input (600 tokens) is too large to process",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000",
        "Please reduce the length of the messages or completion.",
        "Input length exceeds the maximum allowed length",
        "Prompt 超长",
    ],
)
def test_a_full_window_is_recognised_in_other_servers_words(message):
    body = json.dumps({"error": {"message": message}}).encode()
    assert http_error(400, {}, body).fault is Fault.OVERFLOW


def too_large(prompt):
    return Fail(
        400,
        "'max_tokens' or 'max_completion_tokens' is too large: 32000. This model's maximum context "
        f"length is 32768 tokens and your request has {prompt} input tokens.",
    )


@pytest.mark.parametrize("client", CLIENTS)
async def test_an_output_limit_is_lowered_to_what_is_left_for_that_call(serve, fake, client):
    served = await serve({"up": provider("chat", fake)})
    limit = {"max_output_tokens" if client == "responses" else "max_tokens": 32_000}
    fake.script(too_large(17_768), "ok", "ok")
    statuses = [(await served.post(client, **limit)).status for _ in range(2)]
    assert statuses == [200, 200]
    assert [request.body["max_tokens"] for request in fake.requests] == [32_000, 15_000, 32_000]


async def test_a_window_with_no_useful_room_left_is_full(serve, fake):
    served = await serve({"up": provider("chat", fake)})
    fake.script(too_large(32_700))
    response = await served.post("chat", max_tokens=32_000)
    assert (await response.json())["error"]["code"] == "context_length_exceeded"
    assert len(fake.requests) == 1


FLOATS, PACKED = [0.5, -0.25, 1.0, 2.0], "AAAAPwAAgL4AAIA/AAAAQA=="


@pytest.mark.parametrize("given_as", [FLOATS, PACKED])
@pytest.mark.parametrize(("asked", "expected"), [("base64", PACKED), ("float", FLOATS)])
async def test_embeddings_come_in_the_encoding_asked_for(serve, fake, given_as, asked, expected):
    served = await serve({"up": provider("chat", fake)})
    fake.routes["/embeddings"] = Raw.json({"data": [{"index": 0, "embedding": given_as}]})
    body = {"model": "m", "input": "crab", "encoding_format": asked}
    response = await served.http.post("/v1/embeddings", json=body)
    assert (await response.json())["data"] == [{"index": 0, "embedding": expected}]


@pytest.mark.parametrize(
    ("settings", "pasted", "asked"),
    [
        ({"kind": "openai"}, "/v1/chat/completions", "/v1/chat/completions"),
        ({"kind": "openai"}, "/api/chat/completions/", "/api/chat/completions"),
        ({"kind": "openai"}, "/v1/models", "/v1/chat/completions"),
        ({"kind": "anthropic"}, "/v1/messages", "/v1/messages"),
        (
            {"kind": "google"},
            "/v1beta/models/x:generateContent",
            "/v1beta/models/m:generateContent",
        ),
        (
            {"kind": "azure", "api_key": "k"},
            "/openai/deployments/m/chat/completions?api-version=2024-10-21",
            "/openai/deployments/m/chat/completions",
        ),
    ],
)
async def test_a_whole_endpoint_works_as_base_url(serve, fake, settings, pasted, asked):
    served = await serve({"up": provider("chat", fake, base_url=fake.url + pasted, **settings)})
    fake.script("ok")
    assert (await served.ask("chat")).text == "ok"
    assert fake.requests[0].path.partition("?")[0] == asked


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize("filler", [b": keep-alive\n\n", sse({"type": "ping"}, "ping")])
async def test_keep_alives_do_not_extend_the_wait_for_an_event(serve, fake, client, filler):
    served = await serve({"up": provider("chat", fake, timeout=1, max_retries=0)})

    def stalling():
        yield chunk(role="assistant", content="a")
        for _ in range(200):
            time.sleep(0.1)
            yield filler

    fake.script(Raw(stalling()))
    response = await served.post(client, stream=True)
    assert "stalled" in events_in(await response.text())[-1]["error"]["message"]
    assert fake.hung_up.wait(10)
