"""Chat Completions as a client speaks it, and what passing it through takes."""

import re

import msgspec

from crabllm.chat import ToolCall
from crabllm.dialects import Quirks
from crabllm.dialects.chat.passing_repairs import ChatRepairs
from crabllm.dialects.chat.read_reply import Counts
from crabllm.dialects.chat.read_request import read
from crabllm.dialects.chat.role_order import in_legal_order
from crabllm.dialects.chat.write_reply import ChatWriter
from crabllm.dialects.client import (
    ClientDialect,
    EventFilter,
    HistoryRepairs,
    Payload,
    ReplySummary,
    capped,
)
from crabllm.dialects.effort import EFFORTS, nearest
from crabllm.dialects.history import UNSIGNED_CALL, CallIdMap
from crabllm.dialects.request_body import CHAT_CHECKS, COUNT, LIST, OBJECT, REMOVE, RequestBody
from crabllm.dialects.signatures import is_envelope

LIMITS = ("max_completion_tokens", "max_tokens")
# Each starts at its colon, since `re` looks for one first byte three times as fast as for several.
NOTABLE = re.compile(
    rb':(?:(?<="usage":)\s*\{|(?<="error":)|(?<="finish_reason":)\s*"|\s*\[DONE\])'
)
NO_CHOICES = re.compile(rb'"choices":\s*\[\s*\]')


def _patch(body: RequestBody, quirks: Quirks) -> Payload:
    changes = _legal_limit(body, quirks) if quirks.max_output or quirks.token_limit_field else {}
    if _usage_is_for_us(body, quirks):
        changes["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
    elif not quirks.stream_usage and "stream_options" in body.fields:
        changes["stream_options"] = REMOVE
    if quirks.refused_efforts or quirks.forces_calls != "always" or quirks.chat_refuses == "tools":
        changes |= _legal_thinking(body, quirks)
    return changes


def _legal_limit(body: RequestBody, quirks: Quirks) -> Payload:
    changes: Payload = {}
    given = [name for name in LIMITS if name in body.fields]
    for name in given:
        changes |= capped(body, name, quirks)
    if quirks.token_limit_field and given and given != [quirks.token_limit_field]:
        limit = next(filter(None, (changes.get(name) or body.get(name) for name in given)), REMOVE)
        return dict.fromkeys(given, REMOVE) | {quirks.token_limit_field: limit}
    return changes


def _legal_thinking(body: RequestBody, quirks: Quirks) -> Payload:
    is_forced = body.get("tool_choice") not in (None, "auto", "none")
    if is_forced and quirks.forces_calls == "without_thinking":
        return {"thinking": {"type": "disabled"}, "reasoning_effort": REMOVE}
    effort = body.get("reasoning_effort")
    if effort is None and quirks.chat_refuses == "tools" and "tools" in body.fields:
        return {} if "none" in quirks.refused_efforts else {"reasoning_effort": "none"}
    if effort not in EFFORTS or effort not in quirks.refused_efforts:
        return {}
    taken = nearest(effort, quirks, top="max")
    return {"reasoning_effort": REMOVE if taken in quirks.refused_efforts else taken}


def _usage_is_for_us(body: RequestBody, quirks: Quirks) -> bool:
    if not (body.streamed and quirks.stream_usage):
        return False
    return not (body.get("stream_options") or {}).get("include_usage")


def _unasked(body: RequestBody, quirks: Quirks) -> EventFilter | None:
    """A client that did not ask for usage may fail on the chunk with no choices that holds it."""
    if not _usage_is_for_us(body, quirks):
        return None
    return lambda frame: NO_CHOICES.search(frame) and b'_tokens"' in frame


def _mend(body: Payload, repairs: HistoryRepairs) -> None:
    renamed = CallIdMap(repairs.quirks.call_id)
    for message in body["messages"]:
        calls = message.get("tool_calls") or []
        if message["role"] == "assistant":
            _mend_reasoning(message, calls, repairs)
        if repairs.ids:
            for call in calls:
                call["id"] = renamed[call["id"]]
            if "tool_call_id" in message:
                message["tool_call_id"] = renamed[message["tool_call_id"]]
    body["messages"] = in_legal_order(body["messages"], repairs.quirks)


def _mend_reasoning(message: Payload, calls: list[Payload], repairs: HistoryRepairs) -> None:
    ours = any(is_envelope(detail.get("data")) for detail in message.get("reasoning_details") or ())
    if ours or repairs.signatures:
        message.pop("reasoning_details", None)
        if not repairs.quirks.replays_reasoning:
            message.pop("reasoning_content", None)
    for call in calls:
        envelope = ((call.get("extra_content") or {}).get("google") or {}).get("thought_signature")
        if repairs.signatures or is_envelope(envelope):
            call.pop("extra_content", None)
    if calls and repairs.quirks.signs_calls:
        calls[0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED_CALL}})
    lost = calls and repairs.quirks.replays_reasoning and not message.get("reasoning_content")
    if lost and repairs.thinking_of:
        function = calls[0]["function"]
        first = ToolCall(calls[0]["id"], function["name"], function["arguments"])
        message["reasoning_content"] = repairs.thinking_of(first)
    elif repairs.quirks.replays_reasoning:
        message.setdefault("reasoning_content", "")


CLIENT = ClientDialect(
    name="chat",
    history="messages",
    checks={"messages": LIST.required(), "stream_options": OBJECT}
    | dict.fromkeys(LIMITS, COUNT)
    | CHAT_CHECKS,
    read=read,
    writer=ChatWriter,
    patch=_patch,
    mend=_mend,
    summary=msgspec.json.Decoder(ReplySummary[Counts]),
    notable=NOTABLE.search,
    unasked=_unasked,
    repairs=ChatRepairs,
)
