"""Neutral events as a Responses reply."""

import secrets
import time
from collections.abc import Iterator, Mapping
from typing import Any

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Finish,
    TextDelta,
    ThinkingDelta,
    ThinkingEnd,
    Usage,
)
from crabllm.dialects.client import Payload, ReplyWriter
from crabllm.dialects.encoding import json_object, present
from crabllm.dialects.error_responses import CODES
from crabllm.dialects.responses.tools import ToolOrigin
from crabllm.dialects.signatures import SignatureEnvelope
from crabllm.dialects.sse import EventSplitter
from crabllm.errors import GatewayError

INCOMPLETE = {
    "length": "max_output_tokens",
    "filtered": "content_filter",
    "refusal": "content_filter",
}
ID_PREFIXES = {
    "message": "msg",
    "reasoning": "rs",
    "function_call": "fc",
    "custom_tool_call": "ctc",
    "tool_search_call": "tsc",
}


class ResponsesWriter(ReplyWriter):
    """Writes neutral events as a Responses reply."""

    def __init__(
        self,
        model: str,
        origins: Mapping[str, ToolOrigin] | None = None,
        echoed: Payload | None = None,
    ) -> None:
        super().__init__(model)
        self._origins = origins or {}
        self._response: Payload = {
            "id": f"resp_{secrets.token_hex(16)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "store": False,
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "usage": None,
            **(echoed or {}),
        }
        self._done: list[Payload] = []
        self._item: Payload = {}
        self._open: str | None = None
        """`output_text`, `refusal`, `reasoning`, or the type of a call's item."""
        self._pieces: list[str] = []
        self._refused = False
        self._sequence = 0

    def opening(self) -> Iterator[Payload]:
        yield self._event("created", response=self.result())
        yield self._event("in_progress", response=self.result())

    def payloads(self, event: Event) -> Iterator[Payload]:
        match event:
            case TextDelta():
                yield from self._text("refusal" if event.refusal else "output_text", event)
            case ThinkingDelta():
                yield from self._thinking(event.text)
            case ThinkingEnd():
                if event.redacted or self._open != "reasoning":
                    yield from self._start("reasoning", summary=[])
                yield from self._close(SignatureEnvelope(event.signature, event.redacted))
            case CallStart():
                yield from self._call(event)
            case CallDelta():
                self._pieces.append(event.arguments)
                if self._open == "function_call":
                    yield self._within("function_call_arguments.delta", delta=event.arguments)
            case Finish():
                yield from self._end(event)

    def result(self) -> Payload:
        return self._response | {"output": list(self._done)}

    def resume(self, opening: bytes, sent: int) -> None:
        super().resume(opening, sent)
        self._sequence = sent
        for data in EventSplitter().feed(opening):
            created = (json_object(data.decode(errors="replace")) or {}).get("response")
            self._response |= created if isinstance(created, dict) else {}

    def fail(self, error: GatewayError) -> bytes:
        opening = [] if self.started else list(self.opening())
        usual = "invalid_prompt" if error.fault.in_request else "server_error"
        problem = {"code": CODES.get(error.fault, usual), "message": error.message}
        self._response |= {"status": "failed", "error": problem}
        return self.framed([*opening, self._event("failed", response=self.result())])

    def _text(self, kind: str, delta: TextDelta) -> Iterator[Payload]:
        text = delta.text
        if self._open != kind or self._item.get("phase") != delta.phase:
            phase = present(phase=delta.phase)
            yield from self._start("message", role="assistant", content=[], **phase)
            self._open = kind
            self._refused |= kind == "refusal"
            yield self._within("content_part.added", content_index=0, part=_part(kind, ""))
        self._pieces.append(text)
        yield self._within(f"{kind}.delta", content_index=0, delta=text, logprobs=[])

    def _thinking(self, text: str) -> Iterator[Payload]:
        if self._open != "reasoning":
            yield from self._start("reasoning", summary=[])
            part = _part("summary_text", "")
            yield self._within("reasoning_summary_part.added", summary_index=0, part=part)
        self._pieces.append(text)
        yield self._within("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _call(self, call: CallStart) -> Iterator[Payload]:
        if call.signature:
            yield from self._start("reasoning", summary=[])
            yield from self._close(SignatureEnvelope(call.signature, for_call=True))
        origin = self._origins.get(call.name) or ToolOrigin("function_call", call.name)
        fields = present(call_id=call.id, name=origin.name, namespace=origin.namespace)
        if origin.item_type == "tool_search_call":
            fields = {"call_id": call.id, "execution": "client", "arguments": {}}
        else:
            fields["arguments" if origin.item_type == "function_call" else "input"] = ""
        yield from self._start(origin.item_type, **fields)

    def _end(self, finish: Finish) -> Iterator[Payload]:
        reason = None if finish.stop == "refusal" and self._refused else INCOMPLETE.get(finish.stop)
        status = "incomplete" if reason else "completed"
        yield from self._close(status=status)
        self.finished = True
        self._response |= {
            "status": status,
            "incomplete_details": {"reason": reason} if reason else None,
            "usage": _usage(finish.usage),
        }
        yield self._event(status, response=self.result())

    def _start(self, kind: str, **fields: Any) -> Iterator[Payload]:
        yield from self._close()
        item_id = f"{ID_PREFIXES[kind]}_{secrets.token_hex(16)}"
        self._open, self._item = (
            kind,
            {"id": item_id, "type": kind, "status": "in_progress", **fields},
        )
        yield self._event("output_item.added", output_index=len(self._done), item=self._item)

    def _close(
        self, envelope: SignatureEnvelope | None = None, status: str = "completed"
    ) -> Iterator[Payload]:
        if (kind := self._open) is None:
            return
        text, item = "".join(self._pieces), self._item | {"status": status}
        if kind in ("output_text", "refusal"):
            item["content"] = [_part(kind, text)]
            whole = {"refusal": text} if kind == "refusal" else {"text": text, "logprobs": []}
            yield self._within(f"{kind}.done", content_index=0, **whole)
            yield self._within("content_part.done", content_index=0, part=item["content"][0])
        elif kind == "reasoning":
            item["encrypted_content"] = (envelope or SignatureEnvelope()).token()
            item["summary"] = [_part("summary_text", text)] if text else []
            for part in item["summary"]:
                yield self._within("reasoning_summary_text.done", summary_index=0, text=text)
                yield self._within("reasoning_summary_part.done", summary_index=0, part=part)
        elif kind == "function_call":
            item["arguments"] = text
            yield self._within("function_call_arguments.done", name=item["name"], arguments=text)
        elif kind == "custom_tool_call":
            wrapped = (json_object(text) or {}).get("input")
            item["input"] = wrapped if isinstance(wrapped, str) else text
            yield self._within("custom_tool_call_input.delta", delta=item["input"])
            yield self._within("custom_tool_call_input.done", input=item["input"])
        else:
            item["arguments"] = json_object(text) or {}
        yield self._event("output_item.done", output_index=len(self._done), item=item)
        self._done.append(item)
        self._open, self._pieces = None, []

    def _within(self, kind: str, **fields: Any) -> Payload:
        return self._event(kind, item_id=self._item["id"], output_index=len(self._done), **fields)

    def _event(self, kind: str, **fields: Any) -> Payload:
        self._sequence += 1
        return {"type": f"response.{kind}", "sequence_number": self._sequence - 1, **fields}


def _part(kind: str, text: str) -> Payload:
    if kind == "output_text":
        return {"type": kind, "text": text, "annotations": []}
    return {"type": kind, "refusal" if kind == "refusal" else "text": text}


def _usage(usage: Usage) -> Payload:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
        },
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.output,
    }
