"""Charges a batch its worst case when it starts, and its real cost once it has ended.

A hold would not do, since a batch runs for hours and outlasts the process that started it.
"""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crabllm.calls import Deployment
from crabllm.chat import Usage
from crabllm.dialects.any_counts import AnyCounts
from crabllm.errors import Fault, GatewayError, StorageDown
from crabllm.gateway import ANONYMOUS_CALLER
from crabllm.server.stored.batch_input import share_of_price
from crabllm.server.stored.client import StoredClient
from crabllm.server.stored.records import BatchInput, BatchRecord
from crabllm.server.stored.request import StoredRequest, path_of
from crabllm.spending.budget import Budget
from crabllm.spending.outcome import usage_of
from crabllm.storage.base import Account, Hold, new_id
from crabllm.storage.entries import MAX_AMOUNT, NANOS_PER_USD, LedgerEntry, crashed_call

WHY_SO_MUCH = ", because a batch is charged its worst case until it ends"
OUTCOME_UNKNOWN = "This batch may have started unseen, so its worst case is charged."
REPLY_LOST = (Fault.TIMEOUT, Fault.TRANSIENT, Fault.BROKEN_STREAM)
NO_LIMIT = MAX_AMOUNT * 64


class ResultBody(Struct):
    """The reply to one request of a batch."""

    usage: AnyCounts | None = None


class Response(Struct):
    """The `response` of a line of output."""

    status_code: int = 200
    body: ResultBody | None = None


class ResultLine(Struct):
    """One line of a batch's output file."""

    response: Response | None = None


class BatchCost(Struct):
    """What a batch has come to."""

    usage: Usage = Usage()
    amount: float = 0
    """As in a `Hold`."""
    is_estimated: bool = False

    @classmethod
    def worst_case(cls, summary: BatchInput) -> "BatchCost":
        return cls(amount=summary.maximum, is_estimated=True)

    @property
    def charge(self) -> int:
        return min(math.ceil(round(self.amount, 3)), MAX_AMOUNT)

    def in_usd(self, summary: BatchInput) -> float | None:
        """None for a model with no price, whose amounts are tokens."""
        return self.charge / NANOS_PER_USD if summary.priced or not summary.maximum else None


RESULT_LINE = msgspec.json.Decoder(ResultLine)


@asynccontextmanager
async def charging(
    request: StoredRequest, provider: str, summary: BatchInput
) -> AsyncGenerator[tuple[Account, ...]]:
    """Hold the worst case while the batch is made, and charge it unless the provider refuses."""
    storage, now = request.gateway.storage, request.gateway.storage.clock()
    budgets = {b.account(now, priced=summary.priced): b for b in _budgets(request, summary)}
    if not budgets:
        yield ()
        return
    accounts, amount = tuple(budgets), summary.maximum
    row = crashed_call(**_row_fields(request, provider, summary))
    hold = Hold(accounts, amount, amount, amount, row=row, priced=summary.priced)
    grant = await storage.reserve(hold)
    if grant.amount is None:
        pairs = zip(accounts, grant.balances, strict=True)
        account, balance = min(pairs, key=lambda p: p[0].limit - p[1].spent - p[1].held)
        raise budgets[account].exhausted(balance, amount, priced=summary.priced, reason=WHY_SO_MUCH)
    try:
        yield accounts
    except BaseException as error:
        if _may_have_started(error) and (charged := hold.row_for(amount)):
            storage.settle(hold, amount, crashed=True)
            request.gateway.ledger.record(replace(charged, error=OUTCOME_UNKNOWN))
        else:
            storage.settle(hold, 0)
        raise
    storage.settle(hold, amount)


def _may_have_started(error: BaseException) -> bool:
    """True unless the provider refused the batch, or was never asked."""
    if not isinstance(error, GatewayError) or isinstance(error, StorageDown):
        return True
    return error.status is None and error.fault in REPLY_LOST


async def cost_of(client: StoredClient, record: BatchRecord, output_id: str | None) -> BatchCost:
    """By the usage on each line of output. A request that failed is not charged."""
    summary, cost = record.input, BatchCost()
    if output_id is None:
        return cost
    deployment = Deployment(client.provider(record.provider), summary.model)
    info = await client.gateway.prices.of(deployment)
    share = share_of_price(deployment, priced=summary.priced)
    try:
        async with aclosing(_lines(client, record.provider, output_id)) as lines:
            async for line in lines:
                stated = _usage_on(line)
                usage = usage_of(client.call, stated)
                usd = info.cost(usage)
                cost.usage += usage
                if stated is None or (summary.priced and usd is None):
                    cost.amount += summary.maximum / summary.requests
                    cost.is_estimated = True
                elif summary.priced and usd is not None:
                    cost.amount += usd * NANOS_PER_USD * share
                else:
                    cost.amount += usage.prompt + usage.output
    except GatewayError as error:
        if error.status != 404:
            raise
        return BatchCost.worst_case(summary)  # The output has expired.
    return cost


async def settle(client: StoredClient, record: BatchRecord, cost: BatchCost) -> None:
    """Give back what the worst case did not use, and write the batch's row in the ledger."""
    gateway, summary = client.gateway, record.input
    fields = _row_fields(client, record.provider, summary)
    fields["attribution"] = record.attribution
    gateway.ledger.record(
        LedgerEntry(
            **fields,
            usage=cost.usage,
            estimated=cost.is_estimated,
            cost_usd=cost.in_usd(summary),
            attempts=1,
        )
    )
    if record.accounts:
        hold = Hold(tuple(replace(account, limit=NO_LIMIT) for account in record.accounts), 1, 1, 1)
        if (await gateway.storage.reserve(hold)).amount is not None:
            gateway.storage.settle(hold, cost.charge - summary.maximum)


def _budgets(request: StoredRequest, summary: BatchInput) -> Sequence[Budget]:
    finder, caps = request.gateway.extensions.budgets, request.gateway.default_caps()
    budgets = finder.attach(request.call, finder.of_key(request.key), ANONYMOUS_CALLER, caps).all
    if not summary.maximum:
        return []
    for budget in budgets:
        if not summary.priced and budget.needs_price:
            error = budget.unpriced(summary.model)
            raise GatewayError(Fault.BUDGET, f"{error} Then upload the file again.", status=400)
        if summary.unbounded and budget.has_limit(priced=summary.priced):
            raise budget.unbounded(summary.unbounded)
    return budgets


def _row_fields(client: StoredClient, provider: str, summary: BatchInput) -> dict[str, Any]:
    return {
        "id": new_id(),
        "time": client.gateway.storage.clock(),
        "key": client.key.name,
        "key_serial": client.key.serial,
        "endpoint": "batch",
        "model": summary.model,
        "provider": provider,
        "attribution": client.call.attribution,
    }


def _usage_on(line: bytes) -> Usage | None:
    """None if the request was answered, and the line does not say what that took."""
    try:
        response = RESULT_LINE.decode(line).response
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    if response is None or response.status_code != 200:
        return Usage()
    return response.body.usage.usage() if response.body and response.body.usage else None


async def _lines(client: StoredClient, provider: str, file_id: str) -> AsyncGenerator[bytes]:
    with await client.open(provider, "GET", path_of("files", file_id, "/content")) as response:
        pending = bytearray()
        while piece := await response.read():
            pending += piece
            if b"\n" in piece:
                *whole, pending = pending.split(b"\n")
                for line in filter(bytearray.strip, whole):
                    yield bytes(line)
        if pending.strip():
            yield bytes(pending)
