"""Messages as a client speaks it, and what passing it through takes."""

import re

import msgspec

from crabllm.dialects import Quirks, claude
from crabllm.dialects.client import ClientDialect, HistoryRepairs, Payload, ReplySummary, capped
from crabllm.dialects.history import CallIdMap
from crabllm.dialects.messages.passing_repairs import MessagesRepairs
from crabllm.dialects.messages.read_reply import Counts
from crabllm.dialects.messages.read_request import BILLING_HEADER, read
from crabllm.dialects.messages.write_reply import MessagesWriter
from crabllm.dialects.request_body import (
    CHAT_CHECKS,
    COUNT,
    LIST,
    OBJECT,
    REMOVE,
    TEXT,
    RequestBody,
)
from crabllm.dialects.signatures import is_envelope

NOTABLE = re.compile(rb'"(message_(start|delta|stop)|error)"')
THINKING = ("thinking", "redacted_thinking")


def _patch(body: RequestBody, quirks: Quirks) -> Payload:
    changes = capped(body, "max_tokens", quirks)
    match None if quirks.billing_header else body.get("system"):
        case [{"text": str(first)}, *rest] if first.startswith(BILLING_HEADER):
            changes["system"] = rest or REMOVE
    if quirks.least_thinking != "unset":
        changes |= _legal_thinking(body, quirks)
    if quirks.forces_calls == "never" and "tool_choice" in body.fields:
        changes |= _unforced(body)
    return changes


def _legal_thinking(body: RequestBody, quirks: Quirks) -> Payload:
    thinking = body.get("thinking") or {"type": "adaptive"}
    if thinking.get("type") == "disabled" and quirks.least_thinking != "disabled":
        changes = claude.least_thinking(quirks)
        given = body.get("output_config")
        if "output_config" in changes and isinstance(given, dict):
            changes["output_config"] |= given
        return changes
    is_left_to_us = thinking.get("type") == "adaptive" and "block_binding" not in thinking
    if is_left_to_us and quirks.drops_stale_thinking and body.holds(b'"signature"'):
        return {"thinking": thinking | claude.DROP_STALE_THINKING}
    return {}


def _unforced(body: RequestBody) -> Payload:
    choice = body.get("tool_choice")
    if not isinstance(choice, dict) or choice.get("type") not in ("any", "tool"):
        return {}
    asking = {"role": "user", "content": claude.call_in_words(choice.pop("name", ""))}
    messages = msgspec.json.decode(body.fields["messages"], type=list[msgspec.Raw])
    return {"tool_choice": choice | {"type": "auto"}, "messages": [*messages, asking]}


def _mend(body: Payload, repairs: HistoryRepairs) -> None:
    renamed, stripped = CallIdMap(repairs.quirks.call_id), False
    for message in body["messages"]:
        content = message["content"]
        if isinstance(content, str):
            continue
        message["content"] = [block for block in content if not _unwanted(block, repairs)]
        stripped |= message["content"] != content
        for block in message["content"] if repairs.ids else ():
            if field := {"tool_use": "id", "tool_result": "tool_use_id"}.get(block["type"]):
                block[field] = renamed[block[field]]
    if stripped:
        body["messages"] = [message for message in body["messages"] if message["content"]]
        if (body.get("thinking") or {}).get("type") == "enabled" and _in_loop_without_thinking(
            body["messages"]
        ):
            del body["thinking"]
            body.pop("context_management", None)  # Its clearing of thinking needs thinking on.


def _unwanted(block: Payload, repairs: HistoryRepairs) -> bool:
    ours = is_envelope(block.get("signature") or block.get("data"))
    return block["type"] in THINKING and (ours or repairs.signatures)


def _in_loop_without_thinking(messages: list[Payload]) -> bool:
    """Whether the history ends in a tool loop that did not begin with thinking."""
    opening = None
    for message in reversed(messages):
        if message["role"] == "assistant":
            content = message["content"]
            if isinstance(content, str) or all(block["type"] != "tool_use" for block in content):
                break
            opening = content[0]
    return opening is not None and opening["type"] not in THINKING


CLIENT = ClientDialect(
    name="messages",
    history="messages",
    checks={"messages": LIST.required(), "max_tokens": COUNT, "system": TEXT | LIST}
    | {"thinking": OBJECT}
    | CHAT_CHECKS,
    read=read,
    writer=MessagesWriter,
    patch=_patch,
    mend=_mend,
    summary=msgspec.json.Decoder(ReplySummary[Counts]),
    notable=NOTABLE.search,
    repairs=MessagesRepairs,
)
