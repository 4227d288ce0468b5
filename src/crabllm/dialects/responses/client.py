"""Responses as a client speaks it, and what passing it through takes."""

import re

import msgspec

from crabllm.dialects.client import ClientDialect, HistoryRepairs, Payload, ReplySummary, capped
from crabllm.dialects.history import CallIdMap
from crabllm.dialects.request_body import CHAT_CHECKS, COUNT, LIST, OBJECT, TEXT
from crabllm.dialects.responses.passing_repairs import ResponsesRepairs
from crabllm.dialects.responses.read_reply import Counts
from crabllm.dialects.responses.read_request import read
from crabllm.dialects.responses.write_reply import ResponsesWriter
from crabllm.dialects.signatures import is_envelope

NOTABLE = re.compile(rb'"(response\.(completed|incomplete|failed)|error)"')


def _mend(body: Payload, repairs: HistoryRepairs) -> None:
    items = body.get("input")
    if not isinstance(items, list):
        return
    body["input"] = [item for item in items if not _unwanted(item, repairs)]
    renamed = CallIdMap(r"(?s).{1,64}")
    for item in body["input"]:
        if repairs.ids and item.get("call_id"):
            item["call_id"] = renamed[item["call_id"]]
        # An item's id would make the provider look for the reasoning that came before it.
        said = item.get("role") == "assistant" or "call_id" in item
        if said and len(body["input"]) < len(items):
            item.pop("id", None)


def _unwanted(item: Payload, repairs: HistoryRepairs) -> bool:
    ours = is_envelope(item.get("encrypted_content"))
    return item.get("type") == "reasoning" and (ours or repairs.signatures)


CLIENT = ClientDialect(
    name="responses",
    history="input",
    checks={"input": TEXT | LIST, "max_output_tokens": COUNT, "reasoning": OBJECT} | CHAT_CHECKS,
    read=read,
    writer=ResponsesWriter,
    patch=lambda body, quirks: capped(body, "max_output_tokens", quirks),
    mend=_mend,
    summary=msgspec.json.Decoder(ReplySummary[Counts]),
    notable=NOTABLE.search,
    repairs=ResponsesRepairs,
)
