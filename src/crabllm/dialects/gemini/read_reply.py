"""A `generateContent` reply, streamed or whole, as neutral events."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Signature,
    Stop,
    TextDelta,
    ThinkingDelta,
    ThinkingEnd,
    Usage,
)
from crabllm.dialects import Target
from crabllm.dialects.encoding import digest, json_text, parse
from crabllm.dialects.provider_errors import stream_error
from crabllm.dialects.sse import EventDecoder
from crabllm.errors import Unsupported

FILTERS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII")
STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "length", "CONTINUATION": "length"}
STOPS |= dict.fromkeys(FILTERS, "filtered")


class CamelCaseStruct(Struct, rename="camel"):
    """The base of the structs whose JSON names are in camel case."""


class Call(CamelCaseStruct):
    """A part's `functionCall`."""

    name: str = ""
    id: str = ""
    args: dict[str, Any] | None = None


class Part(CamelCaseStruct):
    """One part of a candidate's content."""

    text: str = ""
    thought: bool = False
    thought_signature: str = ""
    function_call: Call | None = None
    inline_data: Any = None


class Content(CamelCaseStruct):
    """A candidate's content."""

    parts: list[Part] = field(default_factory=list)


class Candidate(CamelCaseStruct):
    """One of a reply's `candidates`."""

    content: Content = field(default_factory=Content)
    finish_reason: str = ""
    finish_message: str = ""


class Counts(CamelCaseStruct):
    """The reply's `usageMetadata`."""

    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0

    def usage(self) -> Usage:
        prompt = self.prompt_token_count + self.tool_use_prompt_token_count
        return Usage(
            input=max(prompt - self.cached_content_token_count, 0),
            cache_read=self.cached_content_token_count,
            output=self.candidates_token_count + self.thoughts_token_count,
            reasoning=self.thoughts_token_count,
        )


class Feedback(CamelCaseStruct):
    """The reply's `promptFeedback`, which says why a prompt was blocked."""

    block_reason: str = ""


class Chunk(CamelCaseStruct):
    """A whole reply, or one event of a stream."""

    response_id: str = ""
    candidates: list[Candidate] = field(default_factory=list)
    usage_metadata: Counts | None = None
    prompt_feedback: Feedback | None = None
    error: Any = None


CHUNKS: msgspec.json.Decoder[Chunk | list[Chunk]] = msgspec.json.Decoder(Chunk | list[Chunk])


class GeminiDecoder(EventDecoder):
    """Turns a Gemini stream into neutral events."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._thinking = False

    def read(self, data: bytes) -> Iterator[Event]:
        chunks = parse(data, CHUNKS)
        for chunk in chunks if isinstance(chunks, list) else [chunks]:
            if chunk.error:
                raise stream_error(chunk.error)
            if chunk.usage_metadata and chunk.usage_metadata != Counts():
                self.usage = chunk.usage_metadata.usage()
            if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
                self.stop = "filtered"
            for candidate in chunk.candidates[:1]:
                yield from self._candidate(candidate, chunk.response_id)

    def _candidate(self, candidate: Candidate, reply_id: str) -> Iterator[Event]:
        if reason := candidate.finish_reason.removeprefix("IMAGE_"):
            if reason not in STOPS:
                raise stream_error(f"it stopped with {reason}. {candidate.finish_message}")
            self.stop = STOPS[reason]
        for part in candidate.content.parts:
            yield from self._part(part, reply_id)

    def _part(self, part: Part, reply_id: str) -> Iterator[Event]:
        envelope = (
            Signature(self.issuer, part.thought_signature) if part.thought_signature else None
        )
        if call := part.function_call:
            index, self.calls, self._thinking = self.calls, self.calls + 1, False
            call_id = call.id or f"call_{digest(reply_id, index, part)[:24]}"
            yield CallStart(index, call_id, call.name, envelope)
            yield CallDelta(index, json_text(call.args or {}))
        elif part.inline_data:
            raise Unsupported("it answered with an image or a sound, which a chat cannot carry")
        elif part.thought and part.text:
            self._thinking = True
            yield ThinkingDelta(part.text)
        elif part.text:
            # Gemini does not need a signature on text back, so one with no thinking is let go.
            if envelope and self._thinking:
                yield ThinkingEnd(envelope)
            self._thinking = False
            yield TextDelta(part.text)


def decode_whole(body: bytes, target: Target) -> list[Event]:
    decoder = GeminiDecoder(target)
    return [*decoder.read(body), *decoder.close()]
