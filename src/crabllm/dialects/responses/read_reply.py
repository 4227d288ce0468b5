"""A Responses reply, streamed or whole, as neutral events."""

from collections.abc import Iterator
from typing import Any, get_args

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Phase,
    Signature,
    TextDelta,
    ThinkingDelta,
    ThinkingEnd,
    Usage,
)
from crabllm.dialects import Target
from crabllm.dialects.chat.read_reply import Counts as ChatCounts
from crabllm.dialects.chat.read_reply import Details
from crabllm.dialects.encoding import UnreadableReply, json_text, parse, present
from crabllm.dialects.provider_errors import stream_error
from crabllm.dialects.sse import EventDecoder
from crabllm.dialects.stated_cost import StatesCost


class Counts(StatesCost):
    """The reply's `usage`."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: Details | None = None
    output_tokens_details: Details | None = None

    def usage(self) -> Usage:
        return ChatCounts(
            prompt_tokens=self.input_tokens,
            completion_tokens=self.output_tokens,
            prompt_tokens_details=self.input_tokens_details,
            completion_tokens_details=self.output_tokens_details,
            cost=self.stated_usd(),
        ).usage()


class Part(Struct):
    """One part of an item's content or summary."""

    text: str = ""
    refusal: str = ""


class Item(Struct):
    """One output item."""

    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[Part] | None = None
    summary: list[Part] | None = None
    encrypted_content: str | None = None
    phase: Any = None


class Incomplete(Struct):
    """The reply's `incomplete_details`."""

    reason: str | None = None


class ResponseObject(Struct):
    """A whole reply, or the one that ends a stream."""

    status: str | None = None
    output: list[Item] | None = None
    usage: Counts | None = None
    incomplete_details: Incomplete | None = None
    error: Any = None


class StreamEvent(Struct):
    """One event of a stream."""

    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    summary_index: int = 0
    delta: Any = None
    item: Item = field(default_factory=Item)
    response: ResponseObject = field(default_factory=ResponseObject)
    error: Any = None
    code: Any = None
    message: Any = None


class ItemProgress(Struct):
    """How much of one output item has been passed on."""

    call: int | None = None
    phase: Phase | None = None
    streamed: bool = False
    done: bool = False


EVENT = msgspec.json.Decoder(StreamEvent)
WHOLE = msgspec.json.Decoder(ResponseObject)


class ResponsesDecoder(EventDecoder):
    """Turns a Responses stream into neutral events."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._items: dict[int | str | None, ItemProgress] = {}
        self._places_by_id: dict[str, int | str | None] = {}
        self._last_place: int | str | None = None

    def read(self, data: bytes) -> Iterator[Event]:
        if data.strip() == b"[DONE]":
            return
        event = parse(data, EVENT)
        if event.error or event.type == "error":
            raise stream_error(event.error or {"code": event.code, "message": event.message})
        kind = event.type.removeprefix("response.")
        if kind in ("completed", "incomplete", "failed"):
            event.response.status = event.response.status or kind
            yield from self.ended(event.response)
        elif kind == "output_item.added" and event.item.type == "function_call":
            yield from self._call(event.item, self._progress(event))
        elif kind == "output_item.added" and event.item.phase:
            self._progress(event).phase = _phase(event.item)
        elif kind == "output_item.added":
            self._place(event)
        elif kind == "output_item.done":
            yield from self._done(event.item, self._progress(event))
        elif kind == "reasoning_summary_part.added" and event.summary_index:
            yield ThinkingDelta("\n\n")
        elif isinstance(event.delta, str) and event.delta:
            yield from self._on_delta(kind, event.delta, self._progress(event))

    def ended(self, whole: ResponseObject) -> Iterator[Event]:
        if whole.usage:
            self.usage = with_searches(whole.usage.usage(), whole.output or [])
        if whole.error or whole.status in ("failed", "cancelled"):
            raise stream_error(whole.error or f"the response is {whole.status}")
        # Some servers name an item only here, and some number their items differently here.
        items = whole.output or []
        for position, item in enumerate(items):
            progress = self._items.get(item.id or position) or self._items.get(position)
            if progress:
                yield from self._done(item, progress)
            elif len(self._items) < len(items):
                yield from self._done(item, ItemProgress())
        if whole.status == "incomplete":
            reason = (whole.incomplete_details or Incomplete()).reason
            self.stop = "filtered" if reason == "content_filter" else "length"
        elif whole.status == "completed" or (whole.status is None and items):
            self.stop = "end"

    def _progress(self, event: StreamEvent) -> ItemProgress:
        return self._items.setdefault(self._place(event), ItemProgress())

    def _place(self, event: StreamEvent) -> int | str | None:
        """Which item an event is about, though it may lack the index, the id or both."""
        item_id = event.item_id or event.item.id
        place: int | str | None = event.output_index
        if place is None and item_id:
            place = self._places_by_id.get(item_id, item_id)
        elif place is None and event.type.endswith("output_item.added"):
            place = len(self._items)
        elif place is None:
            place = self._last_place
        elif item_id and self._places_by_id.get(item_id) == item_id:
            place = item_id  # Its first event had no index.
        if item_id:
            self._places_by_id[item_id] = place
        self._last_place = place
        return place

    def _call(self, item: Item, progress: ItemProgress) -> Iterator[Event]:
        if progress.call is None:
            progress.call, self.calls = self.calls, self.calls + 1
            yield CallStart(progress.call, item.call_id or item.id or "", item.name or "")

    def _on_delta(self, kind: str, text: str, progress: ItemProgress) -> Iterator[Event]:
        if kind in ("output_text.delta", "refusal.delta"):
            self.refused |= kind == "refusal.delta"
            yield TextDelta(text, refusal=kind == "refusal.delta", phase=progress.phase)
        elif kind in ("reasoning_summary_text.delta", "reasoning_text.delta"):
            yield ThinkingDelta(text)
        elif kind == "function_call_arguments.delta" and progress.call is not None:
            yield CallDelta(progress.call, text)
        else:
            return
        progress.streamed = True

    def _done(self, item: Item, progress: ItemProgress) -> Iterator[Event]:
        if progress.done:
            return
        progress.done = True
        if item.type == "function_call":
            yield from self._call(item, progress)
        if not progress.streamed:
            progress.phase = _phase(item)
            for kind, text in _texts(item):
                if text:
                    yield from self._on_delta(kind, text, progress)
        if item.type == "reasoning" and item.encrypted_content:
            envelope = json_text(present(id=item.id, encrypted_content=item.encrypted_content))
            yield ThinkingEnd(Signature(self.issuer, envelope), redacted=not progress.streamed)


def _phase(item: Item) -> Phase | None:
    return item.phase if item.phase in get_args(Phase) else None


def with_searches(usage: Usage, output: list[Item]) -> Usage:
    """The usage does not count a hosted tool's calls, but each is an item of the output."""
    kinds = [item.type for item in output]
    return replace(
        usage,
        web_searches=kinds.count("web_search_call"),
        file_searches=kinds.count("file_search_call"),
    )


def searches_in(body: bytes, usage: Usage) -> Usage:
    """The same, for a whole reply that has not been decoded."""
    try:
        return with_searches(usage, parse(body, WHOLE).output or [])
    except UnreadableReply:
        return usage


def _texts(item: Item) -> Iterator[tuple[str, str]]:
    """The deltas that a stream would have sent for `item`."""
    if item.type == "function_call":
        given = item.arguments or ""
        yield "function_call_arguments.delta", given if isinstance(given, str) else json_text(given)
    elif item.type == "reasoning":
        parts = item.summary or item.content or []
        yield "reasoning_text.delta", "\n\n".join(part.text for part in parts)
    elif item.type == "message":
        for part in item.content or []:
            yield "output_text.delta", part.text
            yield "refusal.delta", part.refusal


def decode_whole(body: bytes, target: Target) -> list[Event]:
    decoder = ResponsesDecoder(target)
    return [*decoder.ended(parse(body, WHOLE)), *decoder.close()]
