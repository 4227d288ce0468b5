"""Limits on spending, as accounts in the storage."""

import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from crabllm.caller import Cap
from crabllm.config.schema import Period
from crabllm.errors import Fault, GatewayError
from crabllm.storage.base import Account, Balance
from crabllm.storage.entries import MAX_AMOUNT, NANOS_PER_USD, key_id

DAY_S = 86_400
PERIOD_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
LIFETIMES_S = {"day": 2 * DAY_S, "month": 32 * DAY_S}
IDLE_CAP_LIFETIME_S = 7 * DAY_S
PERIOD_PHRASES = {"day": " a day", "month": " a month", None: ""}
Scope = Literal["key", "team", "total", "user", "tag", "cap"]
"""Whose limit it is. `cap` is a `Cap` that a caller in process brought."""
TITLES = {
    "key": "The budget of the key",
    "team": "The budget of the team",
    "user": "The budget of the end user",
    "tag": "The budget of the tag",
    "cap": "The cap",
}


class Budget(Struct, frozen=True, kw_only=True):
    """A limit on spending, over the calls of one key, team, end user or tag, or over all."""

    name: str
    scope: Scope
    usd: float | None
    tokens: int | None = None
    period: Period | None = None
    serial: str = ""
    """That of its key or team."""
    idle_lifetime_s: int = 0
    """Without a period, it is forgotten so long after its last use. With 0 it never is."""

    @classmethod
    def of(cls, cap: Cap) -> "Budget":
        usd, tokens = cap.usd or None, cap.tokens or None
        return cls(
            name=cap.name,
            scope="cap",
            usd=usd,
            tokens=tokens,
            period=cap.period,
            idle_lifetime_s=0 if cap.is_permanent else IDLE_CAP_LIFETIME_S,
        )

    @property
    def cap(self) -> str | None:
        return self.name if self.scope == "cap" else None

    @property
    def needs_price(self) -> bool:
        return self.usd is not None and self.tokens is None

    def account(self, now: float, *, priced: bool = True) -> Account:
        dollars = None if self.usd is None else round(self.usd * NANOS_PER_USD)
        limit = dollars if priced else self.tokens
        stamp = (
            time.strftime(PERIOD_FORMATS[self.period], time.localtime(now)) if self.period else ""
        )
        kind = "cap-tokens" if self.scope == "cap" and not priced else self.scope
        lifetime = LIFETIMES_S[self.period] if self.period else self.idle_lifetime_s
        owner = key_id(self.name, self.serial) if self.serial else self.name
        return Account(
            f"{kind}:{stamp}:{owner}", MAX_AMOUNT * 64 if limit is None else limit, lifetime
        )

    def has_limit(self, *, priced: bool) -> bool:
        return (self.usd if priced else self.tokens) is not None

    def exhausted(
        self, balance: Balance, needed: int, *, priced: bool, reason: str = ""
    ) -> GatewayError:
        """`reason` says why the call needs so much."""
        account, show = self.account(0, priced=priced), in_dollars if priced else _tokens
        for_now = account.limit - balance.spent >= needed
        renewal = f", or wait for the next {self.period}" if self.period else ""
        crashed = ""
        if balance.crashed:
            crashed = f" ({show(balance.crashed)} of it an estimate for calls cut off by a crash)"
        error = BudgetExhausted(
            Fault.BUDGET,
            f"{self.title} is {show(account.limit)}{PERIOD_PHRASES[self.period]}: "
            f"{show(balance.spent)} "
            f"spent{crashed}, {show(balance.held)} held by calls under way, and this call needs "
            f"{show(needed)}{reason}. "
            + ("Try again when they end." if for_now else f"Raise it{renewal}."),
            status=429,
            retry_after=1 if for_now else None,
            cap=self.cap,
        )
        error.budget = self
        return error

    def unpriced(self, model: str) -> GatewayError:
        return GatewayError(
            Fault.BUDGET,
            f"{self.title} cannot be kept, because the model {model!r} has no known price. Add "
            f'[pricing."{model}"] to the config, with prompt_cost_per_million and '
            "completion_cost_per_million (0 if it is free).",
            status=400,
            param="model",
            cap=self.cap,
        )

    def unbounded(self, what: str) -> GatewayError:
        return GatewayError(
            Fault.BUDGET,
            f"{what} cannot be used under a budget, since its cost has no limit or is never seen. "
            f"{self.title} could not be kept. Leave it out of the request.",
            status=400,
            cap=self.cap,
        )

    @property
    def title(self) -> str:
        if self.scope == "total":
            return "The gateway's total cap"
        return f"{TITLES[self.scope]} {self.name!r}" if self.name else "The gateway's budget"


class BudgetSet:
    """The budgets that a call counts against together."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        self.all = tuple(budgets)
        self._accounts: tuple[Account, ...] = ()
        self._accounts_are_for: tuple[float, bool] | None = None

    def accounts(self, now: float, priced: bool) -> tuple[Account, ...]:
        """A cap that is named twice is charged once, and its lower limit holds."""
        minute = now // 60  # A budget's day or month never ends within a minute.
        if self._accounts_are_for != (minute, priced):
            highest_first = sorted(self.by_account(now, priced), key=lambda a: -a.limit)
            self._accounts = tuple({account.name: account for account in highest_first}.values())
            self._accounts_are_for = minute, priced
        return self._accounts

    def by_account(self, now: float, priced: bool) -> dict[Account, Budget]:
        return {budget.account(now, priced=priced): budget for budget in self.all}


class BudgetExhausted(GatewayError):
    """A budget has too little left for a call."""

    budget: Budget


def in_dollars(nanos: int) -> str:
    decimals = 4 if nanos >= NANOS_PER_USD // 100 else 9
    whole, _, fraction = f"{nanos / NANOS_PER_USD:,.{decimals}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"


def _tokens(count: int) -> str:
    return f"{count:,} tokens"
