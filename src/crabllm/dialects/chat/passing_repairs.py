"""Mend a Chat Completions reply that passes through. What needs no repair keeps its bytes."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from crabllm.chat import CallDelta, CallStart, Event, Finish, TextDelta, ThinkingDelta, Tool
from crabllm.dialects import ReplyHabits, Target
from crabllm.dialects.chat.read_reply import ChatDecoder, Delta
from crabllm.dialects.chat.read_request import tools_in
from crabllm.dialects.chat.repairs import ReplyRepairs
from crabllm.dialects.chat.write_reply import REASONS
from crabllm.dialects.client import Payload
from crabllm.dialects.encoding import parse
from crabllm.dialects.request_body import RequestBody
from crabllm.dialects.sse import EventSplitter, frame
from crabllm.dialects.stop_reasons import stop_for

CHUNK_OBJECT = "chat.completion.chunk"
STANDARD_REASONS = ("stop", "length", "tool_calls", "content_filter", "function_call")
MAY_NEED_REPAIR = (b"<", b"\\u003c", b"[THINK]", b'"tool_calls"')
DONE = b"data: [DONE]\n\n"


class PlainDelta(Struct, gc=False):
    """A `delta` with no tool call."""

    role: str | None = None
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: None = None


class PlainChoice(Struct, gc=False):
    """The first choice, with nothing in it but text."""

    index: Literal[0]
    delta: PlainDelta
    finish_reason: Literal["stop", "length"] | None = None


class PlainChunk(Struct, gc=False):
    """What nearly every event of a stream is. Any other fails to decode as this."""

    object: str
    choices: Annotated[list[PlainChoice], Meta(max_length=1)]


PLAIN = msgspec.json.Decoder(PlainChunk)
ANY = msgspec.json.Decoder()


class ChatRepairs:
    """Gives a passing reply the repairs of a translated one, and the parts that SDKs rely on."""

    def __init__(self, body: RequestBody, target: Target, habits: ReplyHabits) -> None:
        self._body, self._target, self._habits = body, target, habits
        self._choices: dict[int, ChoiceRepairs] = {}
        self._last_events = b""

    def whole(self, body: bytes) -> bytes:
        if body.find(b'"finish_reason"') >= 0 and max(map(body.find, MAY_NEED_REPAIR)) < 0:
            return body
        reply, is_changed = parse(body, ANY), False
        for position, choice in enumerate(_choices_in(reply)):
            if isinstance(choice.get("message"), dict):
                is_changed |= self._choice(position).mend_message(choice)
        return msgspec.json.encode(reply) if is_changed else body

    def frames(self, frames: bytes) -> bytes:
        if self._pass_if_plain(frames):
            return frames
        singles = [part + b"\n\n" for part in frames.split(b"\n\n")[:-1]]
        if len(singles) == 1:
            return self._frame(frames)
        return b"".join([one if self._pass_if_plain(one) else self._frame(one) for one in singles])

    def _pass_if_plain(self, frames: bytes) -> bool:
        """Take note of these events if none of them needs a repair, and say whether that is so."""
        events = frames.removesuffix(DONE)
        try:
            chunks = PLAIN.decode_lines(events.removeprefix(b"data:").replace(b"\ndata:", b"\n"))
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            return False
        is_done = len(events) < len(frames)
        if is_done and len(self._choices) > 1:
            return False
        choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
        if choices or 0 in self._choices:
            if not self._choice(0).pass_if_plain(choices, is_done):
                return False
        elif is_done:
            return False
        if chunks:
            self._last_events = events
        return True

    def _frame(self, original: bytes) -> bytes:
        data = b"".join(EventSplitter().feed(original)).strip()
        if data == b"[DONE]":
            return self._missing_finishes() + original
        if not data:
            return original
        chunk = parse(data, ANY)
        if not isinstance(chunk, dict):
            return b""
        choices = _choices_in(chunk)
        is_changed = chunk.get("choices") != choices or "object" not in chunk
        for position, choice in enumerate(choices):
            if not isinstance(choice.get("index"), int):
                choice["index"], is_changed = position, True
            is_changed |= self._choice(choice["index"]).mend_delta(choice, str(chunk.get("id")))
        self._last_events = original
        if not is_changed:
            return original
        return frame(chunk | {"object": CHUNK_OBJECT, "choices": choices})

    def _missing_finishes(self) -> bytes:
        choices = []
        for index, repairs in self._choices.items():
            if not repairs.is_finished:
                choice = {"index": index, "finish_reason": repairs.implied_reason}
                repairs.mend_delta(choice, "")
                choices.append(choice)
        if not choices:
            return b""
        # With the last chunk's usage, since an SDK takes it from whichever chunk comes last.
        last_chunk = parse(EventSplitter().feed(self._last_events)[-1], ANY)
        return frame(last_chunk | {"object": CHUNK_OBJECT, "choices": choices})

    def _choice(self, index: int) -> "ChoiceRepairs":
        if index not in self._choices:
            may_call = "tools" in self._body.fields and self._body.get("tool_choice") != "none"
            repairs = ReplyRepairs(self._tools if may_call else None, self._habits)
            self._choices[index] = ChoiceRepairs(ChatDecoder(self._target), repairs)
        return self._choices[index]

    def _tools(self) -> Sequence[Tool]:
        return tools_in(bytes(self._body.fields["tools"]))


class ChoiceRepairs:
    """Reads one choice as events, repairs them, and writes back the fields that then differ."""

    def __init__(self, decoder: ChatDecoder, repairs: ReplyRepairs) -> None:
        self._decoder = decoder
        self.repairs = repairs
        self.is_finished = False
        self._has_role = False
        self._is_untouched = True
        """Whether all its events have been plain, so that no repair is waiting for its end."""
        self._has_other_calls = False
        """Whether it has called a tool that is not a function. Its calls are then left alone."""

    @property
    def implied_reason(self) -> str:
        return "tool_calls" if self._decoder.calls or self._has_other_calls else "stop"

    def pass_if_plain(self, pieces: list[PlainChoice], is_done: bool) -> bool:
        """Take note of these pieces if they need no repair. `is_done` says that no more come."""
        if pieces and not (self._has_role or pieces[0].delta.role):
            return False
        text, is_finished = "", self.is_finished
        for piece in pieces:
            delta = piece.delta
            if delta.content:
                text += delta.content
            if delta.reasoning or delta.reasoning_content:
                self.repairs([ThinkingDelta("")])  # So the server reads the reasoning itself.
            if piece.finish_reason:
                if not self._is_untouched:
                    return False
                is_finished = True
        if (is_done and not is_finished) or (text and not self.repairs.skip(text)):
            return False
        self._has_role |= bool(pieces)
        self.is_finished = is_finished
        return True

    def mend_message(self, choice: Payload) -> bool:
        """Changes a whole reply's choice in place, and says whether it did."""
        before, message = dict(choice), dict(choice["message"])
        if isinstance(message.get("content"), list):
            return False  # Mistral's parts, which already tell reasoning from text.
        calls, numbered = message.get("tool_calls"), None
        if isinstance(calls, list) and all(isinstance(call, dict) for call in calls):
            numbered = message["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
        choice["finish_reason"] = choice.get("finish_reason") or ("tool_calls" if calls else "stop")
        self._mend(choice, message, secrets.token_hex(8))
        if numbered is not None and message["tool_calls"] is numbered:
            message["tool_calls"] = calls
        elif message.get("tool_calls") is not calls:
            for call in message["tool_calls"] or ():
                del call["index"]
        choice["message"] = message
        return choice != before

    def mend_delta(self, choice: Payload, reply_id: str) -> bool:
        """Changes a streamed choice in place, and says whether it did."""
        before, given = dict(choice), choice.get("delta") or choice.get("message")
        delta = dict(given) if isinstance(given, dict) else {}
        self._is_untouched = False
        if not self._has_role:
            delta["role"], self._has_role = delta.get("role") or "assistant", True
        if not self.is_finished:
            self._mend(choice, delta, reply_id)
        choice["delta"] = delta
        return choice != before

    def _mend(self, choice: Payload, delta: Payload, reply_id: str) -> None:
        try:
            read = msgspec.convert(delta, Delta)
        except msgspec.ValidationError:
            return  # The client may know this shape.
        kinds = [call.get("type") or "function" for call in delta.get("tool_calls") or ()]
        if any(kind != "function" for kind in kinds):
            self._has_other_calls = True
        if self._has_other_calls:
            read.tool_calls = None
        read.refusal = None
        if read.reasoning or read.reasoning_content:
            self.repairs([ThinkingDelta("")])
        events = list(self._decoder.answer(read, reply_id))
        if reason := choice.get("finish_reason"):
            self.is_finished, self._decoder.stop = True, stop_for(str(reason))
            events += self._decoder.close()
        events = self.repairs(events)
        self._write(events, delta)
        if events and isinstance(finish := events[-1], Finish):
            were_calls_text = finish.stop == "tool_calls" and not self._decoder.calls
            if were_calls_text or reason not in STANDARD_REASONS:
                choice["finish_reason"] = REASONS.get(finish.stop, "stop")

    def _write(self, events: list[Event], delta: Payload) -> None:
        text = "".join(event.text for event in events if isinstance(event, TextDelta))
        if text != (delta.get("content") or "") or delta.get("content") == []:
            delta["content"] = text
        thought = "".join(event.text for event in events if isinstance(event, ThinkingDelta))
        if thought:
            delta["reasoning_content"] = (delta.get("reasoning_content") or "") + thought
        calls = _calls_in(events)
        if not self._has_other_calls and _essentials(calls) != _essentials(delta.get("tool_calls")):
            delta["tool_calls"] = calls or None


def _choices_in(chunk: Any) -> list[Payload]:
    choices = chunk.get("choices") if isinstance(chunk, dict) else None
    return [c for c in choices if isinstance(c, dict)] if isinstance(choices, list) else []


def _calls_in(events: list[Event]) -> list[Payload]:
    calls: defaultdict[int, Payload] = defaultdict(lambda: {"function": {"arguments": ""}})
    for event in events:
        if isinstance(event, CallStart):
            calls[event.index] |= {"id": event.id, "type": "function"}
            calls[event.index]["function"]["name"] = event.name
            if event.signature:
                signed = {"google": {"thought_signature": event.signature.value}}
                calls[event.index]["extra_content"] = signed
        elif isinstance(event, CallDelta):
            calls[event.index]["function"]["arguments"] += event.arguments
    return [{"index": index, **call} for index, call in calls.items()]


def _essentials(calls: list[Payload] | None) -> list[tuple[Any, ...]]:
    """What an SDK takes from each piece of a call. A harmless empty one is left out."""
    found = []
    for call in calls or ():
        function = call.get("function") or {}
        name, arguments = function.get("name") or "", function.get("arguments") or ""
        kind = call.get("type") if name else None
        if call.get("id") or name or arguments or call.get("index") is None:
            found.append((call.get("index"), call.get("id") or "", kind, name, arguments))
    return found
