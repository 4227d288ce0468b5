import gc
import json

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from crabllm import (
    Finish,
    GatewayError,
    Media,
    Message,
    Opaque,
    Reasoning,
    Request,
    Signature,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from crabllm.calls.stream_monitor import StreamMonitor
from crabllm.dialects import Quirks, Target, chat, converse, gemini, messages, responses
from crabllm.dialects.assembly import MessageBuilder
from crabllm.dialects.chat.client import CLIENT as CHAT
from crabllm.dialects.converse.frames import FrameSplitter
from crabllm.dialects.messages.client import CLIENT as MESSAGES
from crabllm.dialects.request_adapter import RequestAdapter
from crabllm.dialects.responses.client import CLIENT as RESPONSES
from tests.crabllm.recordings import Recording, names
from tests.crabllm.served import events_in
from tests.fakes import provider as fakes
from tests.fakes.provider import Call, Say
from tests.fakes.provider.script import without_marks

DIALECTS = {d.UPSTREAM.name: d.UPSTREAM for d in (chat, responses, messages, gemini, converse)}
QUIRKS = Quirks(cache_marks=True, signs_calls=True)
CACHING = Quirks(cache_marks=True, signs_calls=True, automatic_cache=True)
words = st.text('ab \n"é🦀\u2028\u2029\x85', max_size=12)
cuts = st.lists(st.integers(1, 40), min_size=1, max_size=8)
sayings = st.builds(
    Say,
    text=words,
    thinking=words,
    calls=st.lists(words, max_size=3).map(
        lambda texts: [Call("read", json.dumps({"p": t}), f"c{n}") for n, t in enumerate(texts)]
    ),
    cut=st.booleans(),
    error=st.sampled_from(["", "", "boom"]),
)


def chunks(data, sizes):
    at, turn = 0, 0
    while at < len(data):
        size = sizes[turn % len(sizes)]
        yield data[at : at + size]
        at, turn = at + size, turn + 1


def decoded(name, pieces):
    decoder, events = DIALECTS[name].decoder(Target("up", QUIRKS, name)), []
    try:
        for piece in pieces:
            for event in decoder.feed(piece):
                events += [event]
        events += decoder.close()
    except GatewayError as error:
        events.append(str(error))
    return events


@pytest.mark.parametrize("name", DIALECTS)
@given(say=sayings, sizes=cuts, newline=st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_any_chunking_gives_the_same_events(name, say, sizes, newline):
    plain = b"".join(getattr(fakes, name).stream(say))
    varied = (
        plain if name == "converse" else plain.replace(b"\n", newline).replace(b"data: ", b"data:")
    )
    events = decoded(name, chunks(varied, sizes))
    assert events == decoded(name, [plain])
    assert isinstance(events[-1], Finish) != bool(say.cut or say.error)
    assembly = MessageBuilder()
    for event in events:
        assembly.add(event)
    assert (assembly.message().text, assembly.message().thinking) == (say.text, say.thinking)


@pytest.mark.parametrize("client", [CHAT, RESPONSES, MESSAGES], ids=lambda client: client.name)
@given(say=sayings, sizes=cuts, newline=st.sampled_from([b"\n", b"\r\n"]))
def test_any_chunking_passes_through_the_same(client, say, sizes, newline):
    plain = b"".join(getattr(fakes, client.name).stream(say))
    decoder = DIALECTS[client.name].decoder(Target("up", QUIRKS))
    watch, passed, error = StreamMonitor(decoder, client.notable, None, None), b"", None
    for piece in (*chunks(plain.replace(b"\n", newline), sizes), b""):
        frames, error = watch.feed(piece)
        passed += frames
        if error:
            break
    assert bool(error) == bool(say.cut or say.error)
    assert passed.decode().splitlines() == passed.decode().split("\n")[:-1]
    if not error:
        assert events_in(passed.decode()) == events_in(plain.decode())
        assert watch.usage.output == say.output_tokens


@pytest.mark.outside
@pytest.mark.parametrize("name", names(lambda name: "-stream" in name))
def test_a_recorded_stream_gives_the_same_events_in_small_pieces(name):
    recording = Recording(name)
    whole = decoded(recording.upstream, [recording.body])
    assert isinstance(whole[-1], Finish) != ("error" in name)
    assert decoded(recording.upstream, chunks(recording.body, [1, 7, 64])) == whole
    if recording.upstream == "converse":
        theirs = EventStreamBuffer()
        theirs.add_data(recording.body)
        assert list(FrameSplitter().feed(recording.body)) == [
            (f.headers, f.payload) for f in theirs
        ]


@given(st.data())
def test_a_damaged_frame_is_never_read(data):
    stream = bytearray(b"".join(fakes.converse.stream(Say("hello"))))
    stream[data.draw(st.integers(0, len(stream) - 1))] ^= 1
    assert "damaged" in decoded("converse", [bytes(stream)])[-1]


marks = st.sampled_from([None, None, "5m", "1h"])
ids = st.sampled_from(["a", "b", "", "functions.read:0", "x|y", "x_y", "z" * 450])
texts = st.builds(Text, st.sampled_from(["", " \n", "hi"]), marks)
media = st.builds(
    Media,
    st.sampled_from(["image/png", "application/pdf"]),
    st.just("AAAA"),
    name=st.sampled_from(["", "a_b.pdf"]),
)
foreign = st.none() | st.just(Signature("elsewhere", "seal"))
tool_names = st.sampled_from(["read", "1st.tool", "n" * 90])
calls = st.builds(
    ToolCall, ids, tool_names, st.sampled_from(['{"a":1}', "", '{"a', "[]"]), foreign, marks
)
thoughts = st.builds(Thinking, st.sampled_from(["", "hm"]), foreign, st.booleans())
outcomes = st.builds(
    ToolResult,
    ids,
    st.lists(texts.map(lambda t: Text(t.text)) | media, max_size=3).map(tuple),
    st.booleans(),
)
opaque = st.just(Opaque("elsewhere", {"type": "x"}))


def spoken_by(role, blocks):
    return st.builds(Message, st.just(role), st.lists(blocks, max_size=4).map(tuple))


histories = st.lists(
    spoken_by("user", texts | media)
    | spoken_by("system", texts)
    | spoken_by("assistant", texts | calls | thoughts | opaque)
    | spoken_by("tool", outcomes),
    max_size=8,
).map(tuple)


def encoded(name, history, quirks=QUIRKS, **fields):
    target = Target("up", quirks, name)
    request = Request(model="claude-sonnet-4-5", messages=history, **fields)
    return DIALECTS[name].encode(RequestAdapter(request, target, DIALECTS[name]).request, target)


@pytest.mark.parametrize("name", DIALECTS)
@given(histories, st.lists(tool_names, unique=True), st.none() | st.just(Reasoning()))
def test_any_history_becomes_legal(name, history, offered, reasoning):
    tools = tuple(Tool(tool, "", {"$schema": "x", "type": "object"}, "5m") for tool in offered)
    body = encoded(name, history, CACHING, tools=tools, reasoning=reasoning, conversation="c")
    getattr(fakes, name).check(json.loads(body))
    if name == "gemini":
        fakes.gemini.check_signatures(json.loads(body))
    assert b'"seal"' not in body


@pytest.mark.parametrize("name", DIALECTS)
@given(histories, st.lists(calls, min_size=1, max_size=2))
def test_a_later_request_extends_an_earlier_one_byte_for_byte(name, history, made):
    def unmarked(message):
        return not any(getattr(block, "cache", None) for block in message.blocks)

    earlier = (*filter(unmarked, history), Message.of("user", "go"))
    step = Message("assistant", tuple(ToolCall(c.id, c.name, c.arguments) for c in made))
    fixed = {"tools": (Tool("read", "", {}),), "system": (Text("Hi."),), "conversation": "c"}
    later = encoded(name, (*earlier, step), **fixed)
    assert later.startswith(encoded(name, earlier, **fixed).removesuffix(b"]}"))
    for sent in (earlier, (*earlier, step)):
        with_marks = json.loads(encoded(name, sent, CACHING, **fixed))
        assert without_marks(with_marks) == json.loads(encoded(name, sent, **fixed))


@pytest.mark.parametrize("name", DIALECTS)
@given(histories, st.lists(st.tuples(st.integers(0, 80), st.integers(0, 2), histories), max_size=3))
@settings(max_examples=25, phases=[Phase.generate])
def test_what_is_remembered_of_a_history_never_changes_a_request(name, pattern, edits):
    def afresh(history):
        return tuple(Message(message.role, message.blocks) for message in history)

    step = Message("assistant", (ToolCall("a", "read", "{}"),)), Message.of("user", "go on")
    history = afresh((*pattern, *step) * 20)[:70]
    masked = (Message.of("user", "(masked)"),)
    for at, dropped, added in [(0, 0, ()), (70, 0, step), (40, 1, masked), *edits]:
        history = (*history[:at], *afresh(added), *history[at + dropped :])
        for quirks in (CACHING, QUIRKS):
            expected = encoded(name, afresh(history), quirks, conversation="c")
            assert encoded(name, history, quirks, conversation="c") == expected


def watched(client, events):
    """Each event comes alone, as it does from a model that is still writing."""
    watch = StreamMonitor(
        DIALECTS[client.name].decoder(Target("up", QUIRKS)), client.notable, None, None
    )
    pieces = [b"data: %b\n\n" % json.dumps(event).encode() for event in events]
    passed, errors = zip(*map(watch.feed, [*pieces, b""]), strict=True)
    assert b"".join(passed) == b"".join(pieces) and not any(errors)
    return watch


def test_a_call_whose_last_arguments_come_with_the_stop_reason_passes_through():
    def chunk(stop=None, **delta):
        return {"choices": [{"delta": delta, "finish_reason": stop}]}

    start = {"index": 0, "id": "a", "function": {"name": "read", "arguments": "{"}}
    rest = {"index": 0, "function": {"arguments": "}"}}
    events = chunk(content="Hm."), chunk(tool_calls=[start]), chunk("tool_calls", tool_calls=[rest])
    assert watched(CHAT, events).complete


def test_the_prompt_is_counted_however_many_pings_come_first():
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 900}}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
    assert watched(MESSAGES, [*[{"type": "ping"}] * 4, start, end]).usage.input == 900


@pytest.mark.parametrize("name", DIALECTS)
def test_a_history_that_is_sent_once_is_freed_without_the_collector(name):
    """The server collects seldom, and a request may hold megabytes of pictures."""

    def send(length):
        roles = (("user", "assistant") * length)[:length]
        encoded(name, tuple(Message.of(role, "hi") for role in roles), CACHING, conversation="c")

    send(3)
    gc.collect(0)
    gc.disable()
    try:
        send(33)
        assert gc.collect(0) == 0
    finally:
        gc.enable()
