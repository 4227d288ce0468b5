"""Reserve budget for a call before a provider is asked, and settle it afterwards."""

import asyncio
import random
import time
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from crabllm.caller import Caller
from crabllm.calls import Call, Deployment, TokenDemand
from crabllm.chat import Usage
from crabllm.config import KeyConfig
from crabllm.spending.budget import BudgetSet
from crabllm.spending.cost_estimate import CostEstimate, Tariff
from crabllm.spending.outcome import crash_entry
from crabllm.spending.prices import Prices
from crabllm.storage.base import Account, Grant, Hold, Storage, new_id
from crabllm.storage.entries import MAX_AMOUNT, NANOS_PER_USD

CLIENT_WAIT_S = 3.0
CAP_WAIT_S = 600.0
"""Seconds to wait for the holds of other calls. A client would time out; a caller can cancel."""
MAX_BACKOFF_S = 0.25


class Reservation:
    """The money that one call holds on its budgets.

    `Gateway.answer` has the router call `reserve` before each deployment is asked, and calls
    `settle` with the real usage when the call has ended.
    """

    tariff: Tariff
    """That of the deployment for which there is a `hold`."""
    hold: Hold | None = None

    def __init__(
        self,
        call: Call[Any],
        key: KeyConfig,
        caller: Caller,
        budgets: BudgetSet,
        storage: Storage,
        prices: Prices,
        tariffs: dict[Deployment, Tariff],
    ) -> None:
        """`tariffs` are those that earlier calls have looked up. This one adds to them."""
        self._call, self._key, self._caller, self._budgets = call, key, caller, budgets
        self._storage, self._prices, self._tariffs = storage, prices, tariffs

    async def reserve(self, deployment: Deployment) -> None:
        """Hold what the call may cost at `deployment`, or raise a `GatewayError` of `Fault.BUDGET`.

        Each deployment has its own price, so a fallback releases the earlier hold first. If less
        than the worst case is free, the call's token limit is lowered to fit.
        """
        call = self._call
        if self.hold:
            self.settle(Usage(), 0)
        call.token_limit = call.limited_by = call.tool_limit = None
        if (demand := call.demand(deployment)) is None:
            return
        tariff = self._tariffs.get(deployment) or await self._look_up(deployment)
        if not tariff.is_priced:
            for budget in self._budgets.all:
                if budget.needs_price:
                    raise budget.unpriced(deployment.model)
        if demand.exceeds_its_bytes and not tariff.window:  # A price in the settings has none.
            window = await self._prices.window(deployment)
            tariff = Tariff(deployment, replace(tariff.info, window=window))
        if demand.tool_uses or demand.unbounded:
            demand = await self._with_affordable_tools(demand, tariff)
        self._demand, self.tariff = demand, tariff
        estimate = CostEstimate(demand, tariff)
        if estimate.maximum <= 0:
            return
        now, priced, fair = self._storage.clock(), tariff.is_priced, estimate.fair
        row = crash_entry(call, deployment, self._key, self._caller.labels, now)
        accounts = self._budgets.accounts(now, priced)
        hold = Hold(accounts, fair, fair, estimate.maximum, row=row, priced=priced)
        grant = await self._storage.reserve(hold)
        if grant.amount is None:
            hold, grant, estimate = await self._wait_for_budget(hold, grant, estimate, now)
        assert grant.amount is not None
        self.hold = hold
        if limit := estimate.token_limit(grant.amount):
            call.token_limit = limit
            if limit < estimate.ceiling:
                tightest = self._budgets.by_account(now, priced)[_tightest(accounts, grant)]
                call.limited_by = tightest.cap or ""

    def with_hidden_input(self, estimate: Usage) -> Usage:
        """Adds what the request did not show, for a call whose provider stated no usage.

        Otherwise a client could send files for nothing, by leaving before each reply ends.
        """
        if not self.hold:
            return estimate
        demand = self._demand
        window = self.tariff.full_window(demand, worst_case=False)
        stated_prompt, uses = self._call.progress()
        uses = sum(demand.tool_uses) if uses is None else uses
        is_unsized = demand.hidden.unsized or demand.fixed_searches
        prompt = estimate.input
        if is_unsized:
            prompt = stated_prompt or window
        searches = uses + demand.fixed_searches
        return replace(estimate, input=prompt + uses * window, web_searches=searches)

    def settle(self, usage: Usage, cost_usd: float | None) -> None:
        """Charge what the call cost, and release the rest of the hold."""
        if hold := self.hold:
            self.hold = None
            # With no price the hold was in tokens, even if the provider has stated a cost since.
            if hold.priced and cost_usd is not None:
                spent = round(cost_usd * NANOS_PER_USD)
            else:
                spent = usage.prompt + usage.output
            self._storage.settle(hold, spent if spent < MAX_AMOUNT else MAX_AMOUNT)

    async def _look_up(self, deployment: Deployment) -> Tariff:
        tariff = self._tariffs[deployment] = Tariff(deployment, await self._prices.of(deployment))
        return tariff

    async def _with_affordable_tools(self, demand: TokenDemand, tariff: Tariff) -> TokenDemand:
        """Lower the hosted tools' uses until the call fits in half of what is free, or to one."""
        priced, without_tools = tariff.is_priced, replace(demand, tool_uses=())
        limiting = [budget for budget in self._budgets.all if budget.has_limit(priced=priced)]
        if not limiting or CostEstimate(without_tools, tariff).maximum == 0:
            return without_tools
        if demand.unbounded:
            raise limiting[0].unbounded(demand.unbounded)
        accounts = [budget.account(self._storage.clock(), priced=priced) for budget in limiting]
        balances = await self._storage.balances([account.name for account in accounts])
        free = min(a.limit - b.spent - b.held for a, b in zip(accounts, balances, strict=True))
        for limit in range(max(demand.tool_uses), 0, -1):
            demand = replace(demand, tool_uses=tuple(min(n, limit) for n in demand.tool_uses))
            if CostEstimate(demand, tariff).fair <= free // 2:
                break
        self._call.tool_limit = limit
        return demand

    async def _wait_for_budget(
        self, refused: Hold, refusal: Grant, worst_case: CostEstimate, now: float
    ) -> tuple[Hold, Grant, CostEstimate]:
        """Wait while other calls hold the budget, or make do with less.

        Returns the hold that was granted, and the estimate by which it is enough.
        """
        priced, reason = refused.priced, _reason_for_size(self._demand)
        by_account = self._budgets.by_account(now, priced)
        likely = CostEstimate(self._demand, self.tariff, worst_case=False)
        max_wait_s = CAP_WAIT_S if self._caller.caps else CLIENT_WAIT_S
        began, pause = time.monotonic(), 0.005
        while True:
            pairs = list(zip(refused.accounts, refusal.balances, strict=True))
            for account, balance in pairs:
                if account.limit - balance.spent < likely.minimum:
                    budget = by_account[account]
                    raise budget.exhausted(balance, likely.minimum, priced=priced, reason=reason)
            short = [(a, b) for a, b in pairs if a.limit - b.spent - b.held < worst_case.fair]
            late = time.monotonic() - began >= max_wait_s
            crowded = any(b.held for _, b in short)
            if late or not crowded:
                # Only a call that is alone may trust the estimate. It takes all that is left, so
                # that no second one can.
                free = min(a.limit - b.spent - b.held for a, b in short)
                estimate = worst_case if crowded or free >= worst_case.minimum else likely
                least = max(estimate.minimum, 1 if crowded else free)
                hold = replace(refused, least=least, id=new_id())
                grant = await self._storage.reserve(hold)
                if grant.amount is not None:
                    return hold, grant, estimate
                if late:
                    account, balance = short[0]
                    budget = by_account[account]
                    raise budget.exhausted(balance, estimate.minimum, priced=priced, reason=reason)
            await asyncio.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 2, MAX_BACKOFF_S)
            hold = replace(refused, id=new_id())
            grant = await self._storage.reserve(hold)
            if grant.amount is not None:
                return hold, grant, worst_case
            refusal = grant


def _reason_for_size(demand: TokenDemand) -> str:
    """Why the call may use more tokens than its bytes show. Empty if it cannot."""
    if demand.tool_uses or demand.fixed_searches:
        return ", because each use of a hosted tool may fill the model's window"
    if demand.hidden.unsized:
        return ", because a file or a stored conversation may fill the model's window"
    if demand.hidden.pictures:
        return ", because each picture is counted at its largest"
    return ""


def _tightest(accounts: Sequence[Account], grant: Grant) -> Account:
    pairs = zip(accounts, grant.balances, strict=True)
    return min(pairs, key=lambda pair: pair[0].limit - pair[1].spent - pair[1].held)[0]
