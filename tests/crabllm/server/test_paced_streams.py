"""Streams whose events come one at a time, most of which are written to the client at once."""

import time

import pytest

from crabllm import Extension
from tests.crabllm.served import events_in, provider
from tests.fakes.provider import Raw
from tests.fakes.provider.script import sse

HEAD = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
USAGE = sse(HEAD | {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 9}})
DONE = b"data: [DONE]\n\n"


def chunk(finish=None, **delta):
    return sse(HEAD | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})


START = chunk(role="assistant", content="a")
WORDS = [chunk(content=letter) for letter in "bcdef"]
END = [chunk("stop"), USAGE, DONE]


def paced(pieces, seconds=0.02):
    for piece in pieces:
        yield piece
        time.sleep(seconds)


async def streamed(served):
    response = await served.post("chat", stream=True, stream_options={"include_usage": True})
    return await response.read()


@pytest.fixture
async def served(serve, fake):
    return await serve({"up": provider("chat", fake, max_retries=0, timeout=1)})


async def test_events_keep_their_order_and_bytes_however_they_are_cut(served, fake):
    half, other_half = WORDS[1][:30], WORDS[1][30:]
    pieces = [START, WORDS[0], half, other_half, WORDS[2] + WORDS[3], b": ping\n\n", WORDS[4], *END]
    fake.script(Raw(paced(pieces)))
    assert await streamed(served) == b"".join(pieces)
    assert (await served.outcomes.get()).usage.output == 9


async def test_a_ping_after_more_than_the_timeout_of_words_is_no_stall(served, fake):
    pieces = [START, *WORDS * 3, b": ping\n\n", *END]
    fake.script(Raw(paced(pieces, 0.1)))
    assert await streamed(served) == b"".join(pieces)


async def test_silence_after_words_is_a_stall(served, fake):
    def falling_silent():
        yield from paced([START, *WORDS])
        time.sleep(2)

    fake.script(Raw(falling_silent()))
    assert "stalled" in events_in((await streamed(served)).decode())[-1]["error"]["message"]
    outcome = await served.outcomes.get()
    assert (outcome.estimated, outcome.usage.output) == (True, 1 + len(WORDS))


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [(b'data: {"choices": [{"del\n\n', "malformed"), (sse({"error": {"message": "Oh."}}), "Oh.")],
)
async def test_a_failure_between_words_ends_the_stream(served, fake, bad, complaint):
    fake.script(Raw(paced([START, WORDS[0], bad, WORDS[1], *END])))
    *words, last = events_in((await streamed(served)).decode())
    assert [word["choices"][0]["delta"]["content"] for word in words] == ["a", "b"]
    assert complaint in last["error"]["message"]
    assert (await served.outcomes.get()).error


async def test_a_word_that_needs_a_repair_gets_it(served, fake):
    bare = sse({"choices": [{"delta": {"content": "\u2028"}}]})
    fake.script(Raw(paced([START, sse({"choices": [{"delta": {"content": "b"}}]}), bare, *END])))
    events = events_in((await streamed(served)).decode())
    assert [event["choices"][0]["index"] for event in events[:3]] == [0, 0, 0]
    assert events[2]["choices"][0]["delta"]["content"] == "\u2028"


async def test_an_extension_that_watches_is_shown_every_piece(serve, fake, monkeypatch):
    shown = []

    class Watcher(Extension):
        def on_chunk(self, visit, piece):
            shown.append(piece)

    monkeypatch.setattr("crabllm.extensions._installed", lambda name, table: Watcher())
    served = await serve({"up": provider("chat", fake)}, extensions={"watcher": {}})
    fake.script(Raw(paced([START, *WORDS, *END])))
    assert await streamed(served) == b"".join(shown) == b"".join([START, *WORDS, *END])


async def test_a_bug_that_a_word_meets_is_not_blamed_on_the_provider(served, fake, monkeypatch):
    def failing(self, frames):
        return 1 / 0 if frames == WORDS[1] else frames

    monkeypatch.setattr("crabllm.dialects.chat.passing_repairs.ChatRepairs.frames", failing)
    fake.script(Raw(paced([START, *WORDS, *END])))
    last = events_in((await streamed(served)).decode())[-1]
    assert last["error"]["message"] == "The gateway failed; see its log."
    assert not served.gateway.registry.providers["up"].last_error
