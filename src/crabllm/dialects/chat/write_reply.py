"""Neutral events as a Chat Completions reply."""

import secrets
import time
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
from crabllm.dialects.encoding import present
from crabllm.dialects.error_responses import openai_error_body
from crabllm.dialects.signatures import SignatureEnvelope
from crabllm.errors import GatewayError

REASONS = {
    "tool_calls": "tool_calls",
    "length": "length",
    "filtered": "content_filter",
    "refusal": "content_filter",
}


class ChatWriter(ReplyWriter):
    """Writes neutral events as a Chat Completions reply."""

    named_events = False
    end_marker = b"data: [DONE]\n\n"

    def __init__(self, model: str, with_usage: bool = False) -> None:
        super().__init__(model)
        self._with_usage = with_usage
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }
        self._texts: dict[str, list[str]] = {"content": [], "refusal": [], "reasoning_content": []}
        self._without_envelopes: list[str] = []
        self._details: list[Payload] = []
        self._calls: list[tuple[CallStart, list[str]]] = []
        self._reason = "stop"
        self._usage = Usage()

    def opening(self) -> Iterator[Payload]:
        yield self._chunk({"role": "assistant", "content": ""})

    def payloads(self, event: Event) -> Iterator[Payload]:
        match event:
            case TextDelta():
                self._without_envelopes.clear()
                yield self._appended("refusal" if event.refusal else "content", event.text)
            case ThinkingDelta():
                self._without_envelopes.append(event.text)
                yield self._appended("reasoning_content", event.text)
            case ThinkingEnd():
                envelope = SignatureEnvelope(
                    event.signature, event.redacted, text="".join(self._without_envelopes)
                )
                detail = {"type": "reasoning.encrypted", "data": envelope.token()}
                self._details.append(detail | {"index": len(self._details)})
                self._without_envelopes.clear()
                yield self._chunk({"reasoning_details": self._details[-1:]})
            case CallStart():
                self._calls.append((event, []))
                yield self._chunk({"tool_calls": [{"index": event.index, **_call(event, "")}]})
            case CallDelta():
                self._calls[-1][1].append(event.arguments)
                fragment = {"index": event.index, "function": {"arguments": event.arguments}}
                yield self._chunk({"tool_calls": [fragment]})
            case Finish():
                self.finished, self._usage = True, event.usage
                worded = event.stop == "refusal" and bool(self._texts["refusal"])
                self._reason = "stop" if worded else REASONS.get(event.stop, "stop")
                yield self._chunk({}, self._reason)
                if self._with_usage:
                    yield self._chunk({}) | {"choices": [], "usage": _usage(event.usage)}

    def result(self) -> Payload:
        texts = {name: "".join(pieces) or None for name, pieces in self._texts.items()}
        extras = present(
            reasoning_content=texts.pop("reasoning_content"),
            reasoning_details=self._details or None,
            tool_calls=[_call(call, "".join(pieces)) for call, pieces in self._calls] or None,
        )
        message = {"role": "assistant", **texts, **extras}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._reason}
        usage = _usage(self._usage)
        return {**self._head, "object": "chat.completion", "choices": [choice], "usage": usage}

    def fail(self, error: GatewayError) -> bytes:
        return self.framed([openai_error_body(error)])

    def _appended(self, field: str, text: str) -> Payload:
        self._texts[field].append(text)
        return self._chunk({field: text})

    def _chunk(self, delta: Payload, reason: str | None = None) -> Payload:
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {**self._head, "object": "chat.completion.chunk", "choices": [choice]}


def _call(call: CallStart, arguments: str) -> Payload:
    extra = None
    if call.signature:
        extra = {"google": {"thought_signature": SignatureEnvelope(call.signature).token()}}
    function = {"name": call.name, "arguments": arguments}
    return present(id=call.id, type="function", function=function, extra_content=extra)


def _usage(usage: Usage) -> Payload:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
        "prompt_tokens_details": {
            "cached_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
