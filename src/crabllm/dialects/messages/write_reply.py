"""Neutral events as a Messages reply."""

import secrets
from collections.abc import Iterator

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
from crabllm.dialects.encoding import json_object
from crabllm.dialects.error_responses import anthropic_error_body
from crabllm.dialects.signatures import SignatureEnvelope
from crabllm.errors import Fault, GatewayError

REASONS = {
    "end": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "stop_sequence": "stop_sequence",
    "filtered": "refusal",
    "refusal": "refusal",
}


class MessagesWriter(ReplyWriter):
    """Writes neutral events as a Messages reply."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._id = f"msg_{secrets.token_hex(12)}"
        self._blocks: list[Payload] = []
        self._open: str | None = None
        self._pieces: list[str] = []
        self._garbled = False
        self._finish = Finish("end", Usage())

    def opening(self) -> Iterator[Payload]:
        message = self._message([], None, Usage(input=self.expected_tokens))
        yield {"type": "message_start", "message": message}

    def payloads(self, event: Event) -> Iterator[Payload]:
        match event:
            case TextDelta():
                if self._open != "text":
                    yield from self._start({"type": "text", "text": ""})
                yield self._delta("text_delta", "text", event.text)
            case ThinkingEnd(redacted=True):
                yield from self._redacted(SignatureEnvelope(event.signature, redacted=True))
            case ThinkingDelta() | ThinkingEnd():
                if self._open != "thinking":
                    yield from self._start({"type": "thinking", "thinking": "", "signature": ""})
                if isinstance(event, ThinkingDelta):
                    yield self._delta("thinking_delta", "thinking", event.text)
                else:
                    yield from self._close(SignatureEnvelope(event.signature))
            case CallStart():
                if event.signature:
                    yield from self._redacted(SignatureEnvelope(event.signature, for_call=True))
                call = {"type": "tool_use", "id": event.id, "name": event.name}
                yield from self._start({**call, "input": {}})
            case CallDelta():
                yield self._delta("input_json_delta", "partial_json", event.arguments)
            case Finish():
                yield from self._end(event)

    def result(self) -> Payload:
        return self._message(self._blocks, REASONS[self._finish.stop], self._finish.usage)

    def fail(self, error: GatewayError) -> bytes:
        return self.framed([anthropic_error_body(error)])

    def _end(self, finish: Finish) -> Iterator[Payload]:
        yield from self._close()
        if self._garbled and finish.stop == "tool_calls":
            # `input` must be an object, and an empty one would have the tool run on nothing.
            raise GatewayError(Fault.BROKEN_STREAM, "a tool call's arguments are not a JSON object")
        self.finished, self._finish = True, finish
        usage = finish.usage if finish.usage != Usage() else Usage(input=self.expected_tokens)
        delta = {"stop_reason": REASONS[finish.stop], "stop_sequence": None}
        yield {"type": "message_delta", "delta": delta, "usage": _usage(usage)}
        yield {"type": "message_stop"}

    def _redacted(self, envelope: SignatureEnvelope) -> Iterator[Payload]:
        yield from self._start({"type": "redacted_thinking", "data": envelope.token()})
        yield from self._close()

    def _start(self, block: Payload) -> Iterator[Payload]:
        yield from self._close()
        self._open = block["type"]
        self._blocks.append(dict(block))
        yield self._event("start", content_block=block)

    def _delta(self, kind: str, field: str, text: str) -> Payload:
        self._pieces.append(text)
        return self._event("delta", delta={"type": kind, field: text})

    def _close(self, envelope: SignatureEnvelope | None = None) -> Iterator[Payload]:
        if self._open is None:
            return
        block, text = self._blocks[-1], "".join(self._pieces)
        if self._open == "text":
            block["text"] = text
        elif self._open == "thinking":
            # Unsigned thinking gets an envelope too, so that we recognize it when it comes back.
            block |= {"thinking": text, "signature": (envelope or SignatureEnvelope()).token()}
            yield self._event(
                "delta", delta={"type": "signature_delta", "signature": block["signature"]}
            )
        elif self._open == "tool_use":
            arguments = json_object(text)
            self._garbled |= arguments is None
            block["input"] = arguments or {}
        self._open, self._pieces = None, []
        yield self._event("stop")

    def _event(self, step: str, **fields: Payload) -> Payload:
        return {"type": f"content_block_{step}", "index": len(self._blocks) - 1, **fields}

    def _message(self, content: list[Payload], reason: str | None, usage: Usage) -> Payload:
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": content,
            "stop_reason": reason,
            "stop_sequence": None,
            "usage": _usage(usage),
        }


def _usage(usage: Usage) -> Payload:
    return {
        "input_tokens": usage.input,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    }
