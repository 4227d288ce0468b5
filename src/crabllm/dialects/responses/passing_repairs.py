"""Give a Responses stream that passes through the parts that OpenAI's SDKs rely on."""

import secrets
from dataclasses import dataclass, field

from crabllm.dialects import ReplyHabits, Target
from crabllm.dialects.client import Payload
from crabllm.dialects.named_events import completed_frames, filled
from crabllm.dialects.request_body import RequestBody

OPENINGS = ("response.created", "response.queued", "response.in_progress")
ENDINGS = ("response.completed", "response.incomplete", "response.failed")
EMPTY_TEXT: Payload = {"type": "output_text", "text": "", "annotations": []}
EMPTY_ITEMS: dict[str, Payload] = {
    "message": {"role": "assistant", "content": []},
    "reasoning": {"summary": []},
    "function_call": {"arguments": ""},
}
ITEM_OF_EVENT = {
    "content_part": "message",
    "output_text": "message",
    "refusal": "message",
    "reasoning_text": "reasoning",
    "reasoning_summary_part": "reasoning",
    "reasoning_summary_text": "reasoning",
    "function_call_arguments": "function_call",
}


@dataclass
class OutputItem:
    """What the client has been told of one item of the output."""

    position: int
    fields: Payload
    made_up: Payload
    """The ids that the server left out at first. An SDK fails if they change later."""
    parts: int = 0
    pieces: list[str] = field(default_factory=list)
    is_done: bool = False

    def updated(self, given: object) -> Payload:
        """The server's later account of this item, with what that lacks."""
        known = dict(self.fields)
        text = "".join(self.pieces)
        if text and not self.is_done and known["type"] == "message":
            known["content"] = [EMPTY_TEXT | {"text": text}]
        elif text and not self.is_done:
            known["arguments"] = text
        required = ("type", "id", "call_id", "name", *EMPTY_ITEMS.get(str(known["type"]), ()))
        if isinstance(given, dict):
            known = {name: known[name] for name in required if name in known}
        return filled(given, known) | self.made_up


class ResponsesRepairs:
    """Fills in what a compatible server left out. An event that is whole keeps its bytes."""

    def __init__(self, body: RequestBody, target: Target, habits: ReplyHabits) -> None:
        self._id = ""
        self._is_id_made_up = False
        self._items: list[OutputItem] = []
        self._by_index: dict[int, OutputItem] = {}

    def whole(self, body: bytes) -> bytes:
        return body

    def frames(self, frames: bytes) -> bytes:
        return completed_frames(frames, ("response.",), self._completed)

    def _completed(self, event: Payload) -> list[Payload]:
        """The event with its missing parts, after any events that should have come before it."""
        kind = event["type"]
        if not self._id and kind != "response.created":
            response = event.get("response") if kind in OPENINGS else None
            known_id = filled(event.get("response"), {}).get("id")
            created = {"type": "response.created", "response": response or {"id": known_id}}
            return self._completed(created) + self._completed(event)
        if kind in OPENINGS or kind in ENDINGS:
            return [event | {"response": self._response(event)}]
        if kind == "response.output_item.added":
            return self._added(event)
        if kind == "response.output_item.done":
            return self._done(event)
        item_type = ITEM_OF_EVENT.get(kind.split(".")[1])
        return self._within_item(event, item_type) if item_type else [event]

    def _response(self, event: Payload) -> Payload:
        response = filled(event.get("response"), {"output": []})
        if not self._id:
            self._is_id_made_up = not response.get("id")
            self._id = response.get("id") or _new_id("resp")
        if self._is_id_made_up or not response.get("id"):
            response["id"] = self._id
        if event["type"] in ENDINGS and isinstance(response["output"], list):
            given = response["output"] or [None] * len(self._items)
            if len(given) == len(self._items):
                response["output"] = list(map(OutputItem.updated, self._items, given))
        return response

    def _find(self, event: Payload) -> OutputItem | None:
        index = event.get("output_index")
        item_id = event.get("item_id") or filled(event.get("item"), {}).get("id")
        if isinstance(index, int) and index in self._by_index:
            return self._by_index[index]
        for item in self._items:
            if item.fields["id"] == item_id:
                return item
        last = self._items[-1] if self._items else None
        if last is None or last.is_done or (item_id and "id" not in last.made_up):
            return None
        return None if isinstance(index, int) and last in self._by_index.values() else last

    def _added(self, event: Payload) -> list[Payload]:
        given = event.get("item")
        if not (isinstance(given, dict) and given.get("type")):
            return []  # The item is announced once a later event shows what it is.
        ids = ("id", "call_id") if given["type"] == "function_call" else ("id",)
        made_up = {name: _new_id("item") for name in ids if not given.get(name)}
        fields = filled(given, EMPTY_ITEMS.get(str(given["type"]), {})) | made_up
        item = OutputItem(len(self._items), fields, made_up)
        if isinstance(fields.get("content"), list):
            item.parts = len(fields["content"])
        self._items.append(item)
        if isinstance(event.get("output_index"), int):
            self._by_index[event["output_index"]] = item
        return [event | {"output_index": item.position, "item": fields}]

    def _announce(self, event: Payload, fields: Payload) -> list[Payload]:
        index = event.get("output_index")
        return self._added(
            {"type": "response.output_item.added", "output_index": index, "item": fields}
        )

    def _done(self, event: Payload) -> list[Payload]:
        opening = []
        item = self._find(event)
        if item is None:
            opening = self._announce(event, filled(event.get("item"), {}))
            if not opening:
                return []
            item = self._items[-1]
        item.fields = item.updated(event.get("item"))
        item.is_done = True
        return [*opening, event | {"output_index": item.position, "item": item.fields}]

    def _within_item(self, event: Payload, item_type: str) -> list[Payload]:
        kind, opening = event["type"], []
        if filled(event.get("part"), {}).get("type") == "reasoning_text":
            item_type = "reasoning"
        if kind.endswith(".delta") and not isinstance(event.get("delta"), str):
            return []
        item = self._find(event)
        if item is None and item_type == "function_call":
            return []  # The call has no name yet. It comes whole when it is done.
        if item is None:
            opening = self._announce(event, {"type": item_type, "id": event.get("item_id")})
            item = self._items[-1]
        event = filled(event, {"item_id": item.fields["id"]}) | {"output_index": item.position}
        if kind in ("response.output_text.delta", "response.function_call_arguments.delta"):
            item.pieces.append(event["delta"])
        if item_type == "message" and item.fields["type"] == "message":
            return opening + _within_message(event, item)
        return [*opening, event]


def _within_message(event: Payload, item: OutputItem) -> list[Payload]:
    kind = event["type"]
    if kind == "response.content_part.added":
        part = filled(event.get("part"), {"type": "output_text"})
        if part["type"] == "output_text":
            part = filled(part, {"text": ""})
        item.parts += 1
        return [event | {"content_index": item.parts - 1, "part": part}]
    opening = []
    if not item.parts:
        part = {"type": "refusal", "refusal": ""} if ".refusal." in kind else EMPTY_TEXT
        place = {"item_id": event["item_id"], "output_index": item.position}
        added = {"type": "response.content_part.added", **place, "part": part}
        opening = _within_message(added, item)
    if event.get("content_index") not in range(item.parts):
        event = event | {"content_index": item.parts - 1}
    if kind == "response.output_text.done":
        event = filled(event, {"text": "".join(item.pieces)})
    return [*opening, event]


def _new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"
