"""Usage, budgets and the request log."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from crabllm.caller import LABELS, Attribution, UsageRow
from crabllm.chat import Usage
from crabllm.config import KeyConfig
from crabllm.config.schema import Period
from crabllm.gateway import Gateway
from crabllm.server.changes import record_action
from crabllm.spending import budget as spending
from crabllm.storage.entries import (
    MAX_CHANGES,
    NANOS_PER_USD,
    AdminChange,
    FailedAttempt,
    LedgerEntry,
    LedgerQuery,
)

END_OF_TIME_MS = 32_503_680_000_000
Milliseconds = Annotated[int, Meta(ge=0, le=END_OF_TIME_MS, description="Milliseconds since 1970.")]
NUMBERS = frozenset({"since", "until", "limit"})


class UsageQuery(Struct, frozen=True, kw_only=True):
    """The filters of `/v1/usage`."""

    key: str | None = None
    model: str | None = None
    agent: str | None = None
    session: str | None = None
    job: str | None = None
    since: Milliseconds = 0


class LogQuery(Struct, frozen=True, kw_only=True):
    """The filters of `/v1/logs`."""

    id: str | None = None
    key: str | None = None
    model: str | None = None
    since: Milliseconds = 0
    until: Milliseconds = END_OF_TIME_MS
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class Tokens(Struct, frozen=True, kw_only=True):
    """The token counts of a key and a model."""

    key: str
    model: str
    prompt_tokens: int
    completion_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


class KeyUsage(Tokens, frozen=True, kw_only=True):
    """What one key has used of one model."""

    calls: int
    cost_usd: float
    unpriced_calls: int
    crashed_usd: float


class OwnUsage(KeyUsage, frozen=True, kw_only=True):
    """What the key that asks has used of one model."""

    remaining_usd: float | None
    """What the key can still spend, on all models together. Null if nothing limits it."""


class ChangeQuery(Struct, frozen=True, kw_only=True):
    """How many of the admins' changes to list."""

    limit: Annotated[int, Meta(ge=1, le=MAX_CHANGES)] = 100


class BudgetQuery(Struct, frozen=True, kw_only=True):
    """The filter of `/v1/budget`."""

    user: Annotated[str, Meta(description="Only this end user's budget.")] | None = None


class LogRow(Tokens, frozen=True, kw_only=True, omit_defaults=True):
    """One call in the request log."""

    id: str
    timestamp: Milliseconds
    endpoint: str
    provider: str
    status: int
    latency_ms: float
    attempts: int
    cached: bool
    estimated: bool
    cost_usd: float | None
    labels: dict[str, str]
    error: str = ""
    prompt: str = ""
    asked: str = ""
    failures: tuple[FailedAttempt, ...] = ()
    refused: int = 0
    team: str = ""
    user: str = ""
    tags: tuple[str, ...] = ()


class Budget(Struct, frozen=True, kw_only=True):
    """A budget, and how much of it is left."""

    scope: spending.Scope
    name: str
    key: str
    """The name again if the budget is a key's, and otherwise empty."""
    spent_usd: float
    held_usd: float
    budget_usd: float
    remaining_usd: float
    period: Period | None


async def get_usage(gateway: Gateway, query: UsageQuery) -> list[KeyUsage]:
    """Tokens and cost for each key and model. A key sees its own, with `remaining_usd`."""
    labels = {name: value for name in LABELS if (value := getattr(query, name)) is not None}
    grouped: dict[tuple[str, str], list[UsageRow]] = {}
    for row in await gateway.usage(since=query.since / 1000, labels=labels):
        if query.key in (None, row.key) and query.model in (None, row.model):
            grouped.setdefault((row.key, row.model), []).append(row)
    return [
        KeyUsage(
            key=key,
            model=model,
            calls=sum(row.calls for row in rows),
            cost_usd=round(sum(row.cost_usd for row in rows), 9),
            crashed_usd=round(sum(row.crashed_usd for row in rows), 9),
            unpriced_calls=sum(row.unpriced_calls for row in rows),
            **_tokens(sum((row.usage for row in rows), Usage())),
        )
        for (key, model), rows in sorted(grouped.items())
    ]


async def get_own_usage(gateway: Gateway, key: KeyConfig, query: UsageQuery) -> list[OwnUsage]:
    rows = await get_usage(gateway, replace(query, key=key.name))
    budgets = await _balances(gateway, list(gateway.extensions.budgets.of_key(key).budgets.all))
    remaining = min((budget.remaining_usd for budget in budgets), default=None)
    return [OwnUsage(remaining_usd=remaining, **asdict(row)) for row in rows]


async def get_budget(gateway: Gateway, query: BudgetQuery | None = None) -> list[Budget]:
    """What has been spent of each budget. A key sees its own and its team's."""
    await gateway.storage.documents()  # Brings in what other replicas have changed.
    budgets = gateway.extensions.budgets
    found = [*map(budgets.of, gateway.registry.keys.all), *budgets.shared()]
    if query and query.user:
        found = [budgets.of_user(query.user)]
    return await _balances(gateway, list(filter(None, found)))


async def get_own_budget(gateway: Gateway, key: KeyConfig, query: BudgetQuery) -> list[Budget]:
    budgets = gateway.extensions.budgets
    return await _balances(gateway, [b for b in (budgets.of(key), budgets.of_team(key.team)) if b])


async def _balances(gateway: Gateway, budgets: list[spending.Budget]) -> list[Budget]:
    accounts = [budget.account(gateway.storage.clock()) for budget in budgets]
    balances = await gateway.storage.balances([account.name for account in accounts])
    return [
        Budget(
            scope=budget.scope,
            name=budget.name,
            key=budget.name if budget.scope == "key" else "",
            spent_usd=balance.spent / NANOS_PER_USD,
            held_usd=balance.held / NANOS_PER_USD,
            budget_usd=account.limit / NANOS_PER_USD,
            remaining_usd=max(account.limit - balance.spent - balance.held, 0) / NANOS_PER_USD,
            period=budget.period,
        )
        for budget, account, balance in zip(budgets, accounts, balances, strict=True)
    ]


async def get_logs(gateway: Gateway, query: LogQuery) -> list[LogRow]:
    """The latest calls, newest first."""
    since, until = query.since / 1000, (query.until + 1) / 1000
    search = LedgerQuery(
        id=query.id, key=query.key, model=query.model, since=since, until=until, limit=query.limit
    )
    return [log_row(gateway, entry) for entry in await gateway.ledger.entries(search)]


async def get_changes(gateway: Gateway, query: ChangeQuery) -> list[AdminChange]:
    """What admins have changed, newest first."""
    return await gateway.storage.changes(query.limit)


async def clear_cache(gateway: Gateway) -> None:
    """Empty the response cache."""
    await gateway.storage.clear_cache()
    await record_action(gateway.storage, "clear", "cache")


def log_row(gateway: Gateway, entry: LedgerEntry) -> LogRow:
    return LogRow(
        id=entry.id,
        timestamp=int(entry.time * 1000),
        key=gateway.registry.keys.label(entry.key, entry.key_serial),
        endpoint=entry.endpoint,
        model=entry.model,
        provider=entry.provider,
        status=entry.status,
        latency_ms=round(entry.seconds * 1000, 1),
        attempts=entry.attempts,
        cached=entry.cached,
        estimated=entry.estimated,
        cost_usd=entry.cost_usd,
        labels={name: value for name in LABELS if (value := getattr(entry, name))},
        error=entry.error,
        prompt=entry.prompt,
        asked=entry.asked,
        failures=entry.failures,
        refused=entry.refused,
        **asdict(entry.attribution or Attribution()),
        **_tokens(entry.usage),
    )


def _tokens(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
    }
