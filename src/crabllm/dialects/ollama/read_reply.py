"""A reply of Ollama's `/api/chat`, which streams one JSON object a line, as neutral events."""

import secrets
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from crabllm.chat import CallDelta, CallStart, Event, Finish, Stop, TextDelta, ThinkingDelta, Usage
from crabllm.dialects import Target
from crabllm.dialects.chat.read_reply import Call
from crabllm.dialects.encoding import parse, unfinished
from crabllm.dialects.provider_errors import stream_error
from crabllm.dialects.sse import MAX_EVENT_BYTES, event_too_long
from crabllm.dialects.stop_reasons import stop_for


class ReplyMessage(Struct):
    """The reply's `message`, or a streamed piece of it. A call always comes whole."""

    content: str | None = None
    thinking: str | None = None
    tool_calls: list[Call] | None = None


class Line(Struct):
    """A whole reply, or one line of a stream."""

    message: ReplyMessage | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None
    status: Any = None


LINE = msgspec.json.Decoder(Line)


class OllamaDecoder:
    """Turns a stream of `/api/chat` into neutral events."""

    def __init__(self, target: Target) -> None:
        self.usage = Usage()
        self.stop: Stop | None = None
        self._calls = 0
        self._partial = bytearray()

    def feed(self, data: bytes) -> Iterator[Event]:
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for line in lines:
                yield from self.read(bytes(line))
        if len(self._partial) > MAX_EVENT_BYTES:
            raise event_too_long()

    def close(self) -> Iterator[Event]:
        yield from self.feed(b"\n")
        if self.stop is None:
            raise unfinished()
        yield Finish("tool_calls" if self._calls and self.stop == "end" else self.stop, self.usage)

    def read(self, data: bytes) -> Iterator[Event]:
        if not data.strip():
            return
        line = parse(data, LINE)
        if line.error:
            raise stream_error({"message": line.error, "code": line.status})
        message = line.message or ReplyMessage()
        if message.thinking:
            yield ThinkingDelta(message.thinking)
        if message.content:
            yield TextDelta(message.content)
        for call in message.tool_calls or ():
            if not (call.function and call.function.name):
                raise stream_error("it made a tool call with no name")
            call_id = call.id or f"call_{secrets.token_hex(12)}"
            yield CallStart(self._calls, call_id, call.function.name)
            yield CallDelta(self._calls, call.function.text or "{}")
            self._calls += 1
        if line.done:
            self.usage = Usage(input=line.prompt_eval_count, output=line.eval_count)
            self.stop = stop_for(line.done_reason or "stop")


def decode_whole(body: bytes, target: Target) -> list[Event]:
    decoder = OllamaDecoder(target)
    return [*decoder.read(body), *decoder.close()]
