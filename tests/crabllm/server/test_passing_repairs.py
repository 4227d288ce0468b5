"""Replies of open models and lax servers, passed through to the official SDKs."""

import json

import openai
import pytest

from crabllm import Message, Request
from tests.crabllm.served import CLIENTS, HELLO, TOOLS, body_for, events_in, provider, results
from tests.fakes.provider import Call, Raw, Say, call, chat, messages, responses
from tests.fakes.provider.script import sse

HEAD = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
DONE = b"data: [DONE]\n\n"
WRITTEN = '<tool_call>{"name": "read", "arguments": {"path": "a"}}</tool_call>'


def chunk(finish=None, index=0, **delta):
    return sse(HEAD | {"choices": [{"index": index, "delta": delta, "finish_reason": finish}]})


def piece(**fields):
    function = {name: fields.pop(name) for name in ("name", "arguments") if name in fields}
    return chunk(tool_calls=[fields | {"function": function}])


OPENING = chunk(role="assistant", content="a")
READ = piece(index=0, id="c1", type="function", name="read")


@pytest.fixture
async def served(serve, fake):
    return await serve({"up": provider("chat", fake, max_retries=0)})


async def final(served, **fields):
    """The choices that the SDK's own helper makes of a stream."""
    async with served.openai.chat.completions.stream(**body_for("chat", **fields)) as stream:
        await stream.until_done()
        return stream.current_completion_snapshot.choices


@pytest.mark.parametrize(
    "odd",
    [
        sse(HEAD),
        sse(HEAD | {"choices": None}),
        sse(HEAD | {"choices": [None]}),
        sse(HEAD | {"choices": [{"index": 0}]}),
        sse(HEAD | {"choices": [{"index": 0, "delta": None}]}),
        sse(HEAD | {"choices": [{"delta": {}}]}),
        chunk(content=None, tool_calls=[]),
        chunk(tool_calls=[{}]),
        chunk(finish=""),
        sse(None),
    ],
)
@pytest.mark.parametrize("position", [0, 2])
async def test_a_chunk_with_parts_missing_crashes_no_sdk(served, fake, odd, position):
    chunks = [OPENING, chunk(content="b"), chunk(content="c"), chunk("stop"), DONE]
    chunks.insert(position, odd)
    fake.script(Raw(chunks))
    (choice,) = await final(served)
    assert (choice.message.content, choice.finish_reason) == ("abc", "stop")


async def test_a_bare_stream_gains_its_role_its_indexes_and_its_end(served, fake):
    fake.script(Raw([*(sse({"choices": [{"delta": {"content": c}}]}) for c in "ab<"), DONE]))
    (choice,) = await final(served, extra_body={"tools": TOOLS["chat"]})
    message = choice.message
    assert (message.role, message.content, choice.finish_reason) == ("assistant", "ab<", "stop")


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(name="read", arguments={"path": "a"})],
        [piece(id="c1", name="read"), piece(arguments='{"path":"a"}')],
        [piece(index=1, id="c1"), piece(index=1, name="read", arguments='{"path":"a"}')],
        [READ, *[piece(index=0, arguments='{"path":"a"}')] * 2],
        [READ, piece(index=0, arguments="{}"), piece(index=0, arguments='{"path":"a"}')],
        [READ, piece(index=0, id="c1", name="read", arguments='{"path":"a"}')],
    ],
)
async def test_a_call_is_whole_however_it_is_streamed(served, fake, pieces):
    fake.script(Raw([OPENING, *pieces, chunk("tool_calls"), DONE]))
    (choice,) = await final(served, extra_body={"tools": TOOLS["chat"]})
    (made,) = choice.message.tool_calls
    assert (made.type, made.function.name, made.id[:1]) == ("function", "read", "c")
    assert json.loads(made.function.arguments) == {"path": "a"}


@pytest.mark.parametrize("arguments", [{"path": "a"}, '{"path": "a"}{"path": "a"}'])
async def test_a_whole_replys_arguments_are_one_json_text(served, fake, arguments):
    reply = chat.whole(Say(calls=[call("read"), call("read", path="b")]))
    reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = arguments
    fake.script(Raw.json(reply))
    answer = await served.ask("chat", tools=TOOLS["chat"])
    assert answer.calls == [("read", {"path": "a"}), ("read", {"path": "b"})]
    assert len(set(answer.ids)) == 2


@pytest.mark.parametrize("arguments", [None, ""])
async def test_a_call_without_arguments_has_an_empty_object(served, fake, arguments):
    calling = piece(index=0, id="c1", name="read", arguments=arguments)
    fake.script(Raw([OPENING, calling, chunk("tool_calls"), DONE]))
    (choice,) = await final(served, extra_body={"tools": TOOLS["chat"]})
    assert choice.message.tool_calls[0].function.arguments == "{}"


async def test_a_sound_stream_keeps_its_bytes(served, fake):
    custom = chunk(
        tool_calls=[{"index": 0, "id": "c1", "type": "custom", "custom": {"input": "x"}}]
    )
    chunks = [
        OPENING,
        chunk(content="1 < 2", new=1),
        b": hm\n\n",
        custom,
        chunk("tool_calls"),
        DONE,
    ]
    fake.script(Raw(chunks))
    response = await served.post("chat", stream=True, tools=TOOLS["chat"])
    assert await response.read() == b"".join(chunks)


async def test_each_choice_is_mended_alone_and_keeps_its_other_fields(served, fake):
    texts = [(0, "<think>a"), (1, "plain"), (0, "</think>b"), (1, " text")]
    chunks = [chunk(index=n, content=text, extra="kept") for n, text in texts]
    fake.script(Raw([*chunks, chunk("eos"), chunk("length", 1), DONE]))
    first, second = await final(served, n=2)
    assert (first.message.reasoning_content, first.message.content) == ("a", "b")
    assert (first.message.extra, first.finish_reason) == ("keptkept", "stop")
    assert (second.message.content, second.finish_reason) == ("plain text", "length")


async def test_an_example_in_a_fence_is_not_made_a_call(served, fake):
    text = f"Like this, as you asked:\n```\n{WRITTEN}"
    fake.script(Raw([OPENING, *(chunk(content=letter) for letter in text), chunk("stop"), DONE]))
    (choice,) = await final(served, extra_body={"tools": TOOLS["chat"]})
    assert (choice.message.content, choice.message.tool_calls) == (f"a{text}", None)


async def test_a_chunk_that_is_not_json_ends_the_stream_with_an_error(served, fake):
    fake.script(Raw([OPENING, b'data: {"choices": [{"del\n\n', chunk("stop"), DONE]))
    with pytest.raises(openai.APIError, match="malformed"):
        await final(served)


@pytest.mark.parametrize("broken", [b"\xf0\x9f", rb"\ud83d"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
async def test_half_a_character_passes_as_a_replacement(serve, fake, client, stream, broken):
    served = await serve({"up": provider(client, fake)})
    dialect = {"chat": chat, "messages": messages, "responses": responses}[client]
    sound = b"".join(dialect.stream(Say("a§b"))) if stream else None
    sound = sound or json.dumps(dialect.whole(Say("a§b")), ensure_ascii=False).encode()
    kind = "text/event-stream" if stream else "application/json"
    fake.script(Raw(sound.replace("§".encode(), broken), kind))
    answer = await served.ask(client, stream=stream)
    assert (answer.text, answer.usage) == ("a\ufffdb", (100, 0, 10))


async def test_a_history_is_made_to_alternate(served, fake):
    fake.alternating_roles = True
    reading = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    history = [
        {"role": "system", "content": "rules"},
        {"role": "assistant", "content": "hello"},
        {"role": "user", "content": "one"},
        {"role": "user", "content": [{"type": "text", "text": "two"}]},
        {"role": "assistant", "tool_calls": [reading]},
        *results("chat", ["c1"]),
        {"role": "user", "content": "three"},
        {"role": "developer", "content": "four"},
    ]
    fake.script("first", "second")
    for expected in ("first", "second"):
        assert (await served.ask("chat", history, tools=TOOLS["chat"], seed=7)).text == expected
    sent = fake.requests[-1].body
    users = [m["content"] for m in sent["messages"] if m["role"] == "user"]
    assert ([part["text"] for part in users[1]], users[2]) == (["one", "two"], "three\n\nfour")
    assert (sent["seed"], len(fake.rejected)) == (7, 1)
    fake.rejected.clear()


UNOPENED = "Six sevens.\n</think>\n\nIt is 42."


@pytest.mark.parametrize("client", CLIENTS)
async def test_reasoning_that_the_prompt_opened_is_reasoning(served, fake, client):
    fake.script(UNOPENED)
    answer = await served.ask(client)
    assert (answer.thinking, answer.text) == ("Six sevens.\n", "It is 42.")


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_stream_teaches_that_habit_and_a_plain_answer_ends_it(served, fake, client):
    fake.script(UNOPENED, UNOPENED, Say("Parsed.", thinking="Hm."), "No thought.", "None here.")
    _, learned, parsed, plain, after = [await served.ask(client, stream=True) for _ in range(5)]
    assert (learned.thinking, learned.text) == ("Six sevens.\n", "It is 42.")
    assert (parsed.thinking, parsed.text) == ("Hm.", "Parsed.")
    assert (plain.text, after.thinking, after.text) == ("No thought.", "", "None here.")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (UNOPENED, "It is 42."),
        ("Six sevens.</think>It is 42.", "It is 42."),
        ("It ends with </think> and goes on.", None),
        ("It ends with `</think>`.", None),
        ("So:\n```\nthought\n</think>\n```", None),
    ],
)
async def test_the_agents_first_reply_is_right_too(served, fake, text, answer):
    fake.script(text)
    reply = await served.gateway.complete(Request(model="m", messages=(Message.of("user", "?"),)))
    assert reply.message.text == (answer or text)


def without(kind, *path):
    def change(event):
        holder = event
        if event["type"] == kind:
            if not path:
                return None
            for name in path[:-1]:
                holder = holder[name]
            holder.pop(path[-1], None)
        return event

    return change


@pytest.mark.parametrize(
    "change",
    [
        without("message_start"),
        without("message_start", "message", "usage"),
        without("message_start", "message", "content"),
        without("content_block_start"),
        without("content_block_start", "index"),
        without("content_block_start", "content_block", "text"),
        without("content_block_delta", "index"),
        without("content_block_delta", "delta", "type"),
        without("message_delta", "usage"),
        lambda event: event | {"index": event["index"] + 1} if "index" in event else event,
    ],
)
@pytest.mark.parametrize("named", [True, False])
async def test_a_messages_stream_with_parts_missing_crashes_no_sdk(serve, fake, change, named):
    served = await serve({"up": provider("messages", fake)})
    sound = b"".join(messages.stream(Say("It is 42, I think.", thinking="Six sevens.")))
    events = filter(None, map(change, events_in(sound.decode())))
    fake.script(Raw([sse(event, event["type"] if named else None) for event in events]))
    async with served.anthropic.messages.stream(**body_for("messages", HELLO)) as stream:
        thinking, text = (await stream.get_final_message()).content
    assert (thinking.thinking, text.text) == ("Six sevens.", "It is 42, I think.")


LOOKING = Say("I will look at it.", [Call("read", '{"path": "a"}', "c1")], thinking="Six sevens.")
RESPONSES_GAPS = [
    [("created",)],
    [("created", "response")],
    [("created", "response", "id")],
    [("created", "response", "output")],
    [("output_item.added",)],
    [("output_item.added", "item")],
    [("output_item.added", "output_index")],
    *([("output_item.added", "item", name)] for name in ("id", "call_id", "content", "arguments")),
    [("content_part.added",)],
    [("content_part.added", "part")],
    [("content_part.added", "part", "text")],
    *([("output_text.delta", name)] for name in ("output_index", "content_index", "delta")),
    [("output_text.delta", "output_index"), ("output_text.delta", "item_id")],
    [("function_call_arguments.delta", "output_index")],
    [("output_item.done", "item")],
    [("output_item.done", "item", "id")],
    [("output_item.done", "output_index")],
    [("completed", "response", "id")],
    [("completed", "response", "output"), ("output_item.done",)],
    [("created",), ("output_item.added",), ("content_part.added",), ("output_item.done",)],
]


@pytest.mark.parametrize("gaps", RESPONSES_GAPS, ids=str)
@pytest.mark.parametrize("client", ["responses", "chat"])
async def test_a_responses_stream_with_parts_missing_crashes_no_sdk(serve, fake, gaps, client):
    served = await serve({"up": provider("responses", fake, max_retries=0)})
    events = events_in(b"".join(responses.stream(LOOKING)).decode())
    for kind, *path in gaps:
        events = list(filter(None, map(without(f"response.{kind}", *path), events)))
    fake.script(Raw([sse(event, event["type"]) for event in events]))
    if client == "chat":
        answer = await served.ask("chat", stream=True, tools=TOOLS["chat"])
        assert (answer.text, answer.calls) == (LOOKING.text, [("read", {"path": "a"})])
        return
    async with served.openai.responses.stream(model="m", input="hello") as stream:
        response = await stream.get_final_response()
    made = response.output[-1]
    assert response.output_text == LOOKING.text
    assert (made.name, json.loads(made.arguments)) == ("read", {"path": "a"})


async def test_a_sound_responses_stream_keeps_its_bytes(serve, fake):
    served = await serve({"up": provider("responses", fake)})
    sound = b"".join(responses.stream(LOOKING))
    fake.script(Raw(sound))
    assert await (await served.post("responses", stream=True)).read() == sound


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "text",
    [
        "<seed:think>Hm.</seed:think>42.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>42.",
    ],
)
async def test_other_models_reasoning_tags_are_read_too(served, fake, client, text):
    usage = sse(HEAD | {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}})
    fake.script(Raw([*(chunk(content=letter) for letter in text), chunk("stop"), usage, DONE]))
    answer = await served.ask(client, stream=True)
    assert (answer.thinking, answer.text) == ("Hm.", "42.")
