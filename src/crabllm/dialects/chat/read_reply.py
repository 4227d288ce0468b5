"""A Chat Completions reply, streamed or whole, as neutral events."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Finish,
    Signature,
    TextDelta,
    ThinkingDelta,
    ThinkingEnd,
    Usage,
)
from crabllm.dialects import Target
from crabllm.dialects.encoding import digest, json_text, parse
from crabllm.dialects.provider_errors import stream_error
from crabllm.dialects.sse import EventDecoder
from crabllm.dialects.stated_cost import StatesCost
from crabllm.dialects.stop_reasons import stop_for


class Function(Struct):
    """The name and arguments of a tool call."""

    name: str | None = None
    arguments: str | dict[str, Any] | None = None

    @property
    def text(self) -> str:
        given = self.arguments
        return json_text(given) if isinstance(given, dict) else given or ""


class Google(Struct):
    """Gemini's signature on a tool call."""

    thought_signature: str | None = None


class Extra(Struct):
    """The `extra_content` of a tool call."""

    google: Google | None = None

    @property
    def signature(self) -> str | None:
        return self.google.thought_signature if self.google else None


class Call(Struct):
    """A tool call, or a streamed piece of one."""

    index: int | None = None
    id: str | None = None
    function: Function | None = None
    extra_content: Extra | None = None


class Part(Struct):
    """One part of a `content` that is a list."""

    text: str = ""
    thinking: "list[Part] | None" = None


class Delta(Struct):
    """A choice's message, or a streamed piece of it."""

    content: str | list[Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[Call] | None = None
    extra_content: Extra | None = None


class Choice(Struct):
    """One of a reply's `choices`."""

    delta: Delta | None = None
    message: Delta | None = None
    finish_reason: str | None = None
    usage: "Counts | None" = None
    error: Any = None


class CacheWrites(Struct):
    """The breakdown of the tokens that were written to the cache."""

    ttl_12h_tokens: int | None = None


class Details(Struct):
    """The breakdown of a token count."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_tokens_details: CacheWrites | None = None
    cache_creation_input_tokens: int | None = None
    reasoning_tokens: int | None = None


NO_DETAILS = Details()


class Counts(StatesCost):
    """The reply's `usage`."""

    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    cached_tokens: int | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None

    def usage(self) -> Usage:
        prompt, output = self.prompt_tokens or 0, self.completion_tokens or 0
        details = self.prompt_tokens_details or NO_DETAILS
        read = details.cached_tokens or self.prompt_cache_hit_tokens or self.cached_tokens or 0
        written = details.cache_write_tokens or details.cache_creation_input_tokens or 0
        if read + written > prompt:
            read = min(read, prompt)
            written = min(written, prompt - read)
        # xAI and Gemini bill for reasoning, but count it only in the total.
        total = self.total_tokens or 0
        hidden = total - prompt - output if prompt and total > prompt + output else 0
        writes = details.cache_write_tokens_details
        return Usage(
            input=prompt - read - written,
            cache_read=read,
            cache_write=written,
            output=output + hidden,
            reasoning=(self.completion_tokens_details or NO_DETAILS).reasoning_tokens or hidden,
            cache_write_12h=(writes.ttl_12h_tokens or 0) if writes else 0,
            stated_usd=self.stated_usd(),
        )


class GroqExtras(Struct):
    """Groq's `x_groq`."""

    usage: Counts | None = None


class Chunk(Struct):
    """A whole reply, or one event of a stream."""

    id: str | None = None
    choices: list[Choice] | None = None
    usage: Counts | None = None
    x_groq: GroqExtras | None = None
    error: Any = None


CHUNK = msgspec.json.Decoder(Chunk)


class ChatDecoder(EventDecoder):
    """Turns a Chat Completions stream into neutral events."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._call_ids: list[str | None] = []
        self._call_at: dict[int | None, int] = {}
        self._nameless: dict[int | None, Call] = {}

    def close(self) -> Iterator[Event]:
        for event in super().close():
            if isinstance(event, Finish) and event.stop != "length" and self._nameless:
                raise stream_error("it made a tool call with no name")
            yield event

    def read(self, data: bytes) -> Iterator[Event]:
        if data.strip() == b"[DONE]":
            self.stop = self.stop or "end"
            return
        chunk = parse(data, CHUNK)
        counts = chunk.usage or (chunk.x_groq.usage if chunk.x_groq else None)
        if not counts and chunk.choices:
            counts = chunk.choices[0].usage  # Where Kimi puts it.
        if counts and (usage := counts.usage()) != Usage():
            self.usage = usage
        if chunk.error:
            raise stream_error(chunk.error)
        for choice in (chunk.choices or [])[:1]:
            if choice.error:
                raise stream_error(choice.error)
            delta = choice.delta or choice.message
            if delta:
                if delta.reasoning or delta.reasoning_content or delta.reasoning_details:
                    yield from self._reasoning(delta)
                yield from self.answer(delta, chunk.id or "")
            if choice.finish_reason or (choice.message and not choice.delta):
                self.stop = stop_for(choice.finish_reason or "stop")

    def _reasoning(self, delta: Delta) -> Iterator[Event]:
        details = delta.reasoning_details or []
        texts = [str(detail.get("text") or detail.get("summary") or "") for detail in details]
        thought = delta.reasoning_content or delta.reasoning
        if thought and not any(texts):
            yield ThinkingDelta(thought)
        for detail, text in zip(details, texts, strict=True):
            if text:
                yield ThinkingDelta(text)
            if detail.get("signature") or detail.get("data"):
                envelope = json_text({name: v for name, v in detail.items() if name != "text"})
                yield ThinkingEnd(Signature(self.issuer, envelope), redacted="data" in detail)

    def answer(self, delta: Delta, reply_id: str) -> Iterator[Event]:
        """The text and the calls of one `delta`."""
        if isinstance(delta.content, list):
            for part in delta.content:
                yield from (ThinkingDelta(p.text) for p in part.thinking or [] if p.text)
                if part.text:
                    yield TextDelta(part.text)
        elif delta.content:
            yield TextDelta(delta.content)
        if delta.refusal:
            self.refused = True
            yield TextDelta(delta.refusal, refusal=True)
        for call in delta.tool_calls or []:
            if not self.calls:
                call.extra_content = call.extra_content or delta.extra_content
            yield from self._call(call, reply_id)

    def _call(self, call: Call, reply_id: str) -> Iterator[Event]:
        function = call.function = call.function or Function()
        if (earlier := self._nameless.pop(call.index, None)) and earlier.function:
            call.id = earlier.id or call.id
            call.extra_content = earlier.extra_content or call.extra_content
            function.arguments = earlier.function.text + function.text
        index = self._call_at.get(call.index)
        # Some servers put every call at index 0, and some give no index or id at all.
        new_id = index is not None and call.id and call.id != self._call_ids[index]
        anonymous = call.index is None and not call.id
        # Others name a call only after giving its id.
        if not function.name and index is None:
            if call.id or function.text:
                self._nameless[call.index] = call
            return
        if index is None or (function.name and (new_id or anonymous)):
            index = self._call_at[call.index] = self.calls
            self.calls += 1
            self._call_ids.append(call.id)
            envelope = call.extra_content.signature if call.extra_content else None
            yield CallStart(
                index,
                call.id or f"call_{digest(reply_id, index, function)[:24]}",
                function.name or "",
                Signature(self.issuer, envelope) if envelope else None,
            )
        if function.text:
            yield CallDelta(index, function.text)


def decode_whole(body: bytes, target: Target) -> list[Event]:
    decoder = ChatDecoder(target)
    return [*decoder.read(body), *decoder.close()]
