"""The ledger's rows, and their sums."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from crabllm.caller import Attribution
from crabllm.chat import Usage

NANOS_PER_USD = 10**9
"""Money is counted in whole billionths of a dollar."""
MAX_AMOUNT = 2**53
"""Redis's scripts count exactly up to here."""
CLOCK_PROBATION_S = 2 * 86_400
MAX_CLOCK_GAP_S = CLOCK_PROBATION_S + 3 * 86_400
"""See `trusted_time`, which `redis.lua` repeats."""
MAX_CHANGES = 100_000
"""How many of the admins' changes are kept."""
SERIAL_BYTES = 4
KEY_ID = re.compile(f"(.+)#([0-9a-f]{{{2 * SERIAL_BYTES}}})")


def key_id(name: str, serial: str) -> str:
    """What a key's spending and limits are stored under."""
    return f"{name}#{serial}" if serial else name


def split_key_id(stored: str) -> tuple[str, str]:
    """The name and the serial."""
    found = KEY_ID.fullmatch(stored)
    return (found[1], found[2]) if found else (stored, "")


class FailedAttempt(Struct, frozen=True):
    """A provider that failed a call, or was passed over."""

    provider: str
    model: str
    error: str


class LedgerEntry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The ledger's row for one call."""

    id: str
    time: float
    key: str = ""
    key_serial: str = ""
    endpoint: str = "chat"
    model: str = ""
    provider: str = ""
    agent: str = ""
    session: str = ""
    job: str = ""
    usage: Usage = Usage()
    estimated: bool = False
    cost_usd: float | None = None
    seconds: float = 0
    attempts: int = 0
    cached: bool = False
    status: int = 200
    error: str = ""
    prompt: str = ""
    crashed: bool = False
    """Its process died first, so its cost is the amount that was held for it."""
    asked: str = ""
    """The model that was asked for. Only a call with `failures` has it."""
    failures: tuple[FailedAttempt, ...] = ()
    refused: int = 0
    """How many requests this row stands for, if they were turned away before they became calls."""
    attribution: Attribution | None = None

    @property
    def had_trouble(self) -> bool:
        return self.status != 200 or self.attempts > 1 or bool(self.failures)

    @property
    def errors(self) -> str:
        """The text of its own error and of its failures."""
        return "\n".join([self.error, *(failure.error for failure in self.failures)])


CRASHED = LedgerEntry(
    id="",
    time=0,
    crashed=True,
    estimated=True,
    attempts=1,
    status=500,
    error="A crash cut this call off, so all that was held for it is charged, as an estimate.",
)
crashed_call = partial(replace, CRASHED)
"""The row of a call that a crash cut off. It needs at least an `id` and a `time`."""


class LedgerQuery(Struct, frozen=True, kw_only=True):
    """Which rows of the ledger to read."""

    id: str | None = None
    key: str | None = None
    model: str | None = None
    since: float = 0
    until: float = MAX_AMOUNT
    limit: int = MAX_AMOUNT
    trouble: bool = False
    """Only the calls that failed, were retried or fell back. `model` may be one that failed."""
    refused: bool = False
    """Only the rows of requests that were turned away."""
    error: str = ""
    """Only the calls with this text in an error, in any case."""

    def finds(self, entry: LedgerEntry) -> bool:
        if self.id not in (None, entry.id):
            return False
        if (self.trouble and not entry.had_trouble) or (self.refused and not entry.refused):
            return False
        if self.error and self.error.lower() not in entry.errors.lower():
            return False
        failed = [failure.model for failure in entry.failures] if self.trouble or self.error else []
        named = self.key in (None, entry.key) and self.model in (None, entry.model, *failed)
        return named and self.since <= entry.time < self.until


class AdminChange(Struct, frozen=True, kw_only=True):
    """One change that an admin made. It holds no secret."""

    timestamp: int
    """Milliseconds since 1970."""
    by: str
    """The way that it came in, with the client's address."""
    action: str
    kind: str
    name: str
    fields: dict[str, str] = {}
    """What each changed field was and became, unless that may be a secret."""


class Retention(Struct, frozen=True):
    """How long the ledger's rows are kept, and how many."""

    seconds: float = 30 * 86_400
    rows: int | None = None
    """Unset: what suits the storage."""


def trusted_time(now: float, last_call_before_probation: float | None) -> float:
    """The time by which old rows are removed. It follows a jump of the clock only after a while.

    The evidence is the newest row that is at least `CLOCK_PROBATION_S` old. If the clock is far
    ahead of it, that row's time is used, so the newest rows stay until calls have been made by
    the new clock for that long. The rows are the only state, so restarts and replicas agree.
    """
    if last_call_before_probation is None or now - last_call_before_probation <= MAX_CLOCK_GAP_S:
        return now
    return last_call_before_probation


class Group(NamedTuple):
    """What the ledger's daily totals are grouped by."""

    day: str
    key: str
    """See `key_id`."""
    model: str
    agent: str
    session: str
    job: str
    team: str = ""
    user: str = ""
    tags: str = ""
    """With commas between them."""


TOKEN_SUMS = ("input", "cache_read", "cache_write", "output", "reasoning")
SUMS = ("calls", "unpriced", "cost", *TOKEN_SUMS, "crashed")
"""Redis stores each under its position, which is one digit. `crashed` is a part of `cost`."""
Totals = dict[Group, list[int]]


def day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))


def totalled(entries: Iterable[LedgerEntry], totals: Totals) -> Totals:
    """Adds to `totals` the calls that succeeded, used tokens or were charged after a crash."""
    minute, day = None, ""
    counted: defaultdict[tuple[str, ...], list[tuple[int, ...]]] = defaultdict(list)
    for entry in entries:
        used, cost = entry.usage, entry.cost_usd
        if entry.status == 200 or used.prompt or used.output or entry.crashed:
            if entry.time // 60 != minute:
                minute, day = entry.time // 60, day_of(entry.time)
            key = key_id(entry.key, entry.key_serial) if entry.key_serial else entry.key
            group: tuple[str, ...] = day, key, entry.model, entry.agent, entry.session, entry.job
            if whose := entry.attribution:
                group += whose.team, whose.user, ",".join(whose.tags)
            nanos = min(round(cost * NANOS_PER_USD), MAX_AMOUNT) if cost else 0
            tokens = used.input, used.cache_read, used.cache_write, used.output, used.reasoning
            counted[group].append((1, cost is None, nanos, *tokens, nanos if entry.crashed else 0))
    for names, rows in counted.items():
        add(totals, Group(*names), map(sum, zip(*rows, strict=True)))
    return totals


def across_sessions(totals: Totals, labels: Mapping[str, str], attributed: bool = False) -> Totals:
    """The totals that have `labels`, with those of all sessions added together.

    Unless `attributed`, so are those of all teams, end users and tags.
    """
    dropped = ("session",) if attributed else ("session", "team", "user", "tags")
    blanks = dict.fromkeys(dropped, "")
    merged: Totals = {}
    for group, sums in totals.items():
        if all(getattr(group, name) == value for name, value in labels.items()):
            add(merged, group._replace(**blanks), sums)
    return merged


def add(totals: Totals, group: Group, sums: Iterable[int]) -> None:
    before = totals.get(group)
    totals[group] = [a + b for a, b in zip(before, sums, strict=True)] if before else list(sums)
