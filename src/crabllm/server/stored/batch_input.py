"""Reads a batch's input file, as the gateway would read each of its requests on its own."""

import asyncio
import math
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from crabllm.calls import Deployment
from crabllm.calls.http_chat import HttpChatCall
from crabllm.calls.raw_ids import refuse_raw_ids
from crabllm.calls.sealed_ids import MARK
from crabllm.catalog import ModelInfo
from crabllm.dialects.request_body import RequestBody, decode, with_top_level
from crabllm.errors import Fault, GatewayError, invalid
from crabllm.extensions.base import Visit
from crabllm.gateway import ANONYMOUS_CALLER
from crabllm.server.model_calls import CLIENTS, HttpCall
from crabllm.server.model_routes import call_for
from crabllm.server.stored.holders import KNOWN_TO_STORE, holder_for
from crabllm.server.stored.records import BatchInput
from crabllm.server.stored.request import StoredRequest
from crabllm.spending.cost_estimate import CostEstimate, Tariff
from crabllm.storage.entries import MAX_AMOUNT
from crabllm.text import decode as decode_text

ENDPOINTS = (
    *("/v1/chat/completions", "/v1/responses", "/v1/completions"),
    *("/v1/embeddings", "/v1/moderations"),
)
MAX_REQUESTS = 50_000
LINES_AT_ONCE = 50
"""After this many, other requests get a turn."""
DISCOUNT = 0.5


class Line(Struct):
    """One request of a batch."""

    custom_id: str
    url: str
    body: Raw
    method: Literal["POST"] = "POST"


class BatchedChatCall(HttpChatCall):
    """The provider gets it as it is, so its cost is never that of a translation."""

    is_resent_as_it_grows = False

    def _direct(self, deployment: Deployment) -> Deployment:
        return deployment


def endpoint_of(url: str) -> str:
    """Azure's clients leave off the `/v1`."""
    return "/v1" + url.removeprefix("/v1")


def share_of_price(deployment: Deployment, *, priced: bool) -> float:
    """What a batch costs, as a part of the usual price."""
    return DISCOUNT if priced and deployment.provider.preset.name in KNOWN_TO_STORE else 1


class BatchInputReader:
    """Checks each line against the key's rights, and adds up the most that they can cost."""

    def __init__(self, request: StoredRequest) -> None:
        self._request = request
        self._first: tuple[str, str, Deployment, ModelInfo] | None = None
        """The endpoint and the model that every line must have, and who serves that."""
        self._maximum = 0
        self._unbounded = ""

    async def read(self, data: bytes) -> tuple[bytes, BatchInput, str]:
        """The file to send on, what it comes to, and the provider that it is for."""
        lines: list[bytes] = []
        for number, text in enumerate(decode_text(data).encode().splitlines(), 1):
            if number % LINES_AT_ONCE == 0:
                await asyncio.sleep(0)
            if not text.strip():
                continue
            if len(lines) == MAX_REQUESTS:
                raise invalid("file", f"has more than {MAX_REQUESTS:,} requests. Split it.")
            try:
                lines.append(msgspec.json.encode(await self._rewritten(decode(text, Line))))
            except GatewayError as error:
                error.message = f"Line {number} of the file: {error.message}"
                raise
        if self._first is None:
            raise invalid("file", "is empty. A batch takes one JSON request a line.")
        endpoint, asked, deployment, info = self._first
        share = share_of_price(deployment, priced=bool(info.prices))
        summary = BatchInput(
            endpoint=endpoint,
            asked=asked,
            model=deployment.model,
            requests=len(lines),
            maximum=min(math.ceil(self._maximum * share), MAX_AMOUNT),
            priced=bool(info.prices),
            unbounded=self._unbounded,
        )
        return b"\n".join([*lines, b""]), summary, deployment.provider.name

    async def _rewritten(self, line: Line) -> Line:
        request, endpoint = self._request, endpoint_of(line.url)
        call = self._call(endpoint, bytes(line.body))
        if self._first is None:
            deployment = await holder_for(request, call.model)
            self._first = (
                endpoint,
                call.model,
                deployment,
                await request.gateway.prices.of(deployment),
            )
        first_endpoint, asked, deployment, info = self._first
        if (endpoint, call.model) != (first_endpoint, asked):
            raise invalid("model", "and `url` must be the same on every line. Split the file.")
        request.seal.require_holder(deployment)
        await request.gateway.extensions.guard(Visit(call, request.key, ANONYMOUS_CALLER))
        if call.reply_filters:
            problem = "A guardrail checks this gateway's replies, and cannot see those of a batch."
            raise GatewayError(Fault.BAD_REQUEST, problem)
        if demand := call.demand(deployment):
            self._maximum += CostEstimate(demand, Tariff(deployment, info)).maximum
            if demand.unbounded or demand.tool_uses or demand.fixed_searches:
                self._unbounded = demand.unbounded or "A hosted tool in a batch"
        changes: dict[str, Any] = {"model": deployment.model}
        if endpoint == "/v1/responses":
            changes["store"] = False  # The output file would give away the provider's own ids.
        return replace(line, body=Raw(with_top_level(call.text(), changes)))

    def _call(self, endpoint: str, body: bytes) -> HttpCall:
        calls, key = self._request.calls, self._request.key
        if endpoint not in ENDPOINTS:
            raise invalid("url", f"must be one of: {', '.join(ENDPOINTS)}.")
        if endpoint not in CLIENTS:
            return call_for(calls, endpoint, body, {}, key)
        seal = self._request.seal
        refuse_raw_ids(RequestBody(body, {}), seal.rules, is_responses=endpoint == "/v1/responses")
        if MARK.encode() in body:
            body = seal.opened_request(body)
        return calls.chat(BatchedChatCall, CLIENTS[endpoint], body, {}, key)
