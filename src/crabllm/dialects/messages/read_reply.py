"""A Messages reply, streamed or whole, as neutral events."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Opaque,
    Signature,
    TextDelta,
    ThinkingDelta,
    ThinkingEnd,
    Usage,
)
from crabllm.dialects import Target
from crabllm.dialects.encoding import parse, unfinished
from crabllm.dialects.provider_errors import stream_error
from crabllm.dialects.sse import EventDecoder
from crabllm.dialects.stated_cost import StatesCost
from crabllm.dialects.stop_reasons import stop_for


class Details(Struct):
    """The breakdown of the output tokens."""

    thinking_tokens: int | None = None


class ServerToolUse(Struct):
    """How often Anthropic's own tools ran."""

    web_search_requests: int | None = None


class CacheCreation(Struct):
    """The breakdown of the tokens that were written to the cache."""

    ephemeral_1h_input_tokens: int | None = None


class Counts(StatesCost):
    """The reply's `usage`."""

    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: CacheCreation | None = None
    output_tokens: int | None = None
    output_tokens_details: Details | None = None
    server_tool_use: ServerToolUse | None = None

    def merged_over(self, earlier: Usage) -> Usage:
        """Counts are running totals, and a later event may leave some out."""
        fresh, read = self.input_tokens, self.cache_read_input_tokens
        written, stated = self.cache_creation_input_tokens, self.stated_usd()
        if not (fresh or read or written):  # Some services write 0 for what they leave out.
            fresh = read = written = None
        for_an_hour = self.cache_creation.ephemeral_1h_input_tokens if self.cache_creation else 0
        return Usage(
            input=earlier.input if fresh is None else fresh,
            cache_read=earlier.cache_read if read is None else read,
            cache_write=earlier.cache_write if written is None else written,
            cache_write_1h=for_an_hour or earlier.cache_write_1h,
            stated_usd=earlier.stated_usd if stated is None else stated,
            output=self.output_tokens or earlier.output,
            reasoning=(self.output_tokens_details or Details()).thinking_tokens
            or earlier.reasoning,
            web_searches=(self.server_tool_use or ServerToolUse()).web_search_requests
            or earlier.web_searches,
        )

    def usage(self) -> Usage:
        return self.merged_over(Usage())


class MessageObject(Struct):
    """A whole reply, or the message that opens a stream."""

    content: list[dict[str, Any]] = field(default_factory=list)
    stop_reason: str | None = None
    usage: Counts = field(default_factory=Counts)
    error: Any = None


class Delta(Struct):
    """The `delta` of a stream event."""

    text: str = ""
    thinking: str = ""
    signature: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class StreamEvent(Struct):
    """One event of a stream."""

    type: str = ""
    index: int = 0
    message: MessageObject = field(default_factory=MessageObject)
    content_block: dict[str, Any] = field(default_factory=dict)
    delta: Delta = field(default_factory=Delta)
    usage: Counts = field(default_factory=Counts)
    error: Any = None


class OpenBlock(Struct):
    """A content block that has started and not yet stopped."""

    start: dict[str, Any]
    call: int | None = None
    signature: str = ""
    json: list[str] = field(default_factory=list)


EVENT = msgspec.json.Decoder(StreamEvent)
WHOLE = msgspec.json.Decoder(MessageObject)
ANY = msgspec.json.Decoder()


class MessagesDecoder(EventDecoder):
    """Turns a Messages stream into neutral events."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._open: dict[int, OpenBlock] = {}

    def read(self, data: bytes) -> Iterator[Event]:
        return self.step(parse(data, EVENT))

    def step(self, event: StreamEvent) -> Iterator[Event]:
        if event.error or event.type == "error":
            raise stream_error(event.error)
        match event.type:
            case "message_start":
                self.usage = event.message.usage.merged_over(self.usage)
            case "content_block_start":
                block = self._open[event.index] = OpenBlock(event.content_block)
                yield from self._started(block)
            case "content_block_delta":
                yield from self._on_delta(self._open.get(event.index) or OpenBlock({}), event.delta)
            case "content_block_stop" if event.index in self._open:
                yield from self._stopped(self._open.pop(event.index))
            case "message_delta":
                self.usage = event.usage.merged_over(self.usage)
                if event.delta.stop_reason:
                    self.stop = stop_for(event.delta.stop_reason)
            case "message_stop":
                self.stop = self.stop or "end"

    def _started(self, block: OpenBlock) -> Iterator[Event]:
        def text(name: str) -> str:
            return str(block.start.get(name) or "")

        if text("type") == "tool_use":
            block.call, self.calls = self.calls, self.calls + 1
            yield CallStart(block.call, text("id"), text("name"))
        elif text("type") in ("text", "thinking"):
            yield from self._on_delta(
                block, Delta(text("text"), text("thinking"), text("signature"))
            )

    def _on_delta(self, block: OpenBlock, delta: Delta) -> Iterator[Event]:
        block.signature += delta.signature
        if delta.text:
            yield TextDelta(delta.text)
        if delta.thinking:
            yield ThinkingDelta(delta.thinking)
        if delta.partial_json:
            block.json.append(delta.partial_json)
            if block.call is not None:
                yield CallDelta(block.call, delta.partial_json)

    def _stopped(self, block: OpenBlock) -> Iterator[Event]:
        kind = block.start.get("type")
        if block.call is not None:
            if not block.json:
                arguments = msgspec.json.encode(block.start.get("input") or {})
                yield CallDelta(block.call, arguments.decode())
        elif kind == "redacted_thinking":
            yield ThinkingEnd(Signature(self.issuer, str(block.start.get("data"))), redacted=True)
        elif block.signature:
            yield ThinkingEnd(Signature(self.issuer, block.signature))
        elif kind not in ("text", "thinking"):
            streamed = {"input": parse("".join(block.json).encode(), ANY)} if block.json else {}
            yield Opaque("messages", block.start | streamed)


def decode_whole(body: bytes, target: Target) -> list[Event]:
    whole = parse(body, WHOLE)
    if not (whole.content or whole.stop_reason or whole.error):
        raise unfinished()
    steps = [StreamEvent("message_start", message=whole, error=whole.error)]
    for block in whole.content:
        steps += [StreamEvent("content_block_start", content_block=block)]
        steps += [StreamEvent("content_block_stop")]
    steps.append(StreamEvent("message_delta", delta=Delta(stop_reason=whole.stop_reason)))
    steps.append(StreamEvent("message_stop"))
    decoder = MessagesDecoder(target)
    return [*(event for step in steps for event in decoder.step(step)), *decoder.close()]
