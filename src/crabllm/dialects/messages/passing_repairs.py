"""Give a Messages stream that passes through the parts that Anthropic's SDKs rely on."""

import re
from typing import Literal

import msgspec
from msgspec import Struct

from crabllm.dialects import ReplyHabits, Target
from crabllm.dialects.client import Payload
from crabllm.dialects.named_events import completed_frames, filled
from crabllm.dialects.request_body import RequestBody

NAMED_DELTA = re.compile(rb"event: ?content_block_delta\ndata:(.*+)\n\n")
DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
EMPTY_BLOCKS: dict[str, Payload] = {
    "text": {"type": "text", "text": ""},
    "thinking": {"type": "thinking", "thinking": ""},
    "tool_use": {"type": "tool_use", "input": {}},
}


class TextPiece(Struct, tag="text_delta"):
    """The next text of a block."""

    text: str


class ThinkingPiece(Struct, tag="thinking_delta"):
    """The next thinking of a block."""

    thinking: str


class JsonPiece(Struct, tag="input_json_delta"):
    """The next piece of a call's arguments."""

    partial_json: str


class PlainEvent(Struct):
    """What nearly every event of a stream is. Any other fails to decode as this."""

    type: Literal["content_block_delta"]
    index: int
    delta: TextPiece | ThinkingPiece | JsonPiece


PLAIN = msgspec.json.Decoder(PlainEvent)


class MessagesRepairs:
    """Fills in what a compatible server left out. An event that is whole keeps its bytes."""

    def __init__(self, body: RequestBody, target: Target, habits: ReplyHabits) -> None:
        self._model = body.model
        self._has_started = False
        self._positions: dict[int, int] = {}
        """Each block's place in the message, by the index that the server gave it."""
        self._blocks = 0
        self._last_index = 0

    def whole(self, body: bytes) -> bytes:
        return body

    def frames(self, frames: bytes) -> bytes:
        if self._are_plain(frames):
            return frames
        return completed_frames(frames, ("message_", "content_block_"), self._completed)

    def _are_plain(self, frames: bytes) -> bool:
        found = NAMED_DELTA.findall(frames)
        if len(found) != frames.count(b"\n\n"):
            return False
        try:
            events = PLAIN.decode_lines(b"\n".join(found))
        except (msgspec.DecodeError, RecursionError):
            return False
        return all(self._positions.get(event.index) == event.index for event in events)

    def _completed(self, event: Payload) -> list[Payload]:
        """The event with its missing parts, after any events that should have come before it."""
        kind = event["type"]
        if kind == "message_start":
            self._has_started = True
            empty: Payload = {"role": "assistant", "model": self._model, "content": [], "usage": {}}
            return [event | {"message": filled(event.get("message"), empty)}]
        if not self._has_started:
            return self._completed({"type": "message_start"}) + self._completed(event)
        if kind == "message_delta":
            usage = filled(event.get("usage"), {"output_tokens": 0})
            return [event | {"delta": filled(event.get("delta"), {}), "usage": usage}]
        if kind == "content_block_start":
            return [self._block_start(event)]
        if kind in ("content_block_delta", "content_block_stop"):
            return self._within_block(event)
        return [event]

    def _block_start(self, event: Payload) -> Payload:
        index = event.get("index")
        self._last_index = index if isinstance(index, int) else self._blocks
        self._positions[self._last_index] = self._blocks
        self._blocks += 1
        block = filled(event.get("content_block"), {"type": "text"})
        block = filled(block, EMPTY_BLOCKS.get(str(block["type"]), {}))
        return event | {"index": self._blocks - 1, "content_block": block}

    def _within_block(self, event: Payload) -> list[Payload]:
        index = event["index"] if isinstance(event.get("index"), int) else self._last_index
        if event["type"] == "content_block_stop":
            return [event | {"index": self._positions[index]}] if index in self._positions else []
        delta = filled(event.get("delta"), {})
        implied = next((kind for kind, field in DELTA_FIELDS.items() if field in delta), None)
        kind = delta.get("type") or implied
        if not isinstance(kind, str):
            return []
        delta = filled(delta, {"type": kind})
        if kind in DELTA_FIELDS:
            delta = filled(delta, {DELTA_FIELDS[kind]: ""})
        opening = []
        if index not in self._positions:
            block = {"type": "thinking" if kind == "thinking_delta" else "text"}
            start = {"type": "content_block_start", "index": index, "content_block": block}
            opening.append(self._block_start(start))
        return [*opening, event | {"index": self._positions[index], "delta": delta}]
