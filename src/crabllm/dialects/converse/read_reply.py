"""A Converse reply, streamed or whole, as neutral events."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Finish,
    Signature,
    Stop,
    TextDelta,
    ThinkingDelta,
    ThinkingEnd,
    Usage,
)
from crabllm.dialects import Target
from crabllm.dialects.converse.frames import FrameSplitter
from crabllm.dialects.encoding import json_text, parse, unfinished
from crabllm.dialects.provider_errors import stream_error
from crabllm.dialects.stop_reasons import stop_for


class CamelCaseStruct(Struct, rename="camel"):
    """The base of the structs whose JSON names are in camel case."""


class ToolUse(CamelCaseStruct):
    """A tool call, or a streamed piece of one."""

    tool_use_id: str = ""
    name: str = ""
    input: Any = None


class ReasoningContent(CamelCaseStruct):
    """A block of reasoning, or a streamed piece of one."""

    text: str = ""
    signature: str | None = None
    redacted_content: str = ""
    reasoning_text: "ReasoningContent | None" = None


class Block(CamelCaseStruct):
    """One content block."""

    text: str = ""
    tool_use: ToolUse | None = None
    reasoning_content: ReasoningContent | None = None


class CacheDetail(CamelCaseStruct):
    """The tokens that were written to the cache for one length of time."""

    ttl: str = ""
    input_tokens: int = 0


class Counts(CamelCaseStruct):
    """The reply's `usage`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    cache_details: list[CacheDetail] | None = None


class OutputMessage(CamelCaseStruct):
    """The message of a whole reply."""

    content: list[Block] = field(default_factory=list)


class Output(CamelCaseStruct):
    """The `output` of a whole reply."""

    message: OutputMessage = field(default_factory=OutputMessage)


class Payload(CamelCaseStruct):
    """A whole reply, or one event of a stream."""

    content_block_index: int = 0
    start: Block | None = None
    delta: Block | None = None
    output: Output = field(default_factory=Output)
    stop_reason: str = ""
    usage: Counts | None = None
    message: str = ""


PAYLOAD = msgspec.json.Decoder(Payload)


class ConverseDecoder:
    """Turns a Converse stream into neutral events."""

    def __init__(self, target: Target) -> None:
        self._issuer = target.issuer
        self._splitter = FrameSplitter()
        self._call_at: dict[int, int] = {}
        self._signature = ""
        self.stop: Stop | None = None
        self.usage = Usage()

    def feed(self, data: bytes) -> Iterator[Event]:
        for headers, body in self._splitter.feed(data):
            if headers.get(":message-type") == "error":
                raise stream_error(headers.get(":error-message") or headers.get(":error-code"))
            payload = parse(body, PAYLOAD)
            if failure := headers.get(":exception-type"):
                raise stream_error({"type": failure, "message": payload.message or failure})
            yield from self.read(payload)

    def close(self) -> Iterator[Event]:
        if self.stop is None or self._splitter.midway:
            raise unfinished()
        called = self.stop == "end" and bool(self._call_at)
        yield Finish("tool_calls" if called else self.stop, self.usage)

    def read(self, payload: Payload) -> Iterator[Event]:
        position = payload.content_block_index
        if self._signature and not (payload.delta and payload.delta.reasoning_content):
            yield ThinkingEnd(Signature(self._issuer, self._signature))
            self._signature = ""
        if payload.start and (use := payload.start.tool_use):
            index = self._call_at.setdefault(position, len(self._call_at))
            yield CallStart(index, use.tool_use_id, use.name)
        if payload.delta:
            yield from self._on_delta(payload.delta, position)
        if payload.stop_reason:
            self.stop = stop_for(payload.stop_reason)
        if counts := payload.usage:
            writes = counts.cache_details or []
            self.usage = Usage(
                input=counts.input_tokens,
                cache_read=counts.cache_read_input_tokens or 0,
                cache_write=counts.cache_write_input_tokens or 0,
                cache_write_1h=sum(write.input_tokens for write in writes if write.ttl == "1h"),
                output=counts.output_tokens,
            )

    def _on_delta(self, delta: Block, position: int) -> Iterator[Event]:
        if delta.text:
            yield TextDelta(delta.text)
        if (use := delta.tool_use) and use.input not in (None, "") and position in self._call_at:
            text = use.input if isinstance(use.input, str) else json_text(use.input)
            yield CallDelta(self._call_at[position], text)
        if thought := delta.reasoning_content:
            thought = thought.reasoning_text or thought
            self._signature += thought.signature or ""
            if thought.text:
                yield ThinkingDelta(thought.text)
            if thought.redacted_content:
                yield ThinkingEnd(Signature(self._issuer, thought.redacted_content), redacted=True)


def decode_whole(body: bytes, target: Target) -> list[Event]:
    whole = parse(body, PAYLOAD)
    steps = []
    for position, block in enumerate(whole.output.message.content):
        steps += [Payload(position, start=block, delta=block), Payload(position)]
    decoder = ConverseDecoder(target)
    return [*(event for step in (*steps, whole) for event in decoder.read(step)), *decoder.close()]
