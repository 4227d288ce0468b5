"""How a call ended, for the extensions and for the ledger."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import astuple, replace

from crabllm.caller import LABELS
from crabllm.calls import Call, Deployment, Outcome
from crabllm.chat import NO_USAGE, Usage
from crabllm.config import KeyConfig
from crabllm.dialects.error_responses import status_of
from crabllm.errors import Fault, GatewayError
from crabllm.storage.entries import FailedAttempt, LedgerEntry, crashed_call

NO_LABELS = ("", "", "")
MAX_TOKENS = 10**10
MAX_TEXT_CHARS = 500
MAX_FAILURES = 10
CLIENT_LEFT = 499


def usage_of(call: Call[Any], usage: Usage | None) -> Usage:
    """The `usage` that the provider stated, within bounds, or else an estimate.

    A provider that was at work when the caller left may well charge for it.
    """
    if usage is None:
        return call.estimate() if call.billable else NO_USAGE
    counts = astuple(usage)[:-1]  # All but `stated_usd`.
    if min(counts) < 0 or max(counts) > MAX_TOKENS:  # A provider's slip must not refill a budget.
        bounded = Usage(*(min(max(count, 0), MAX_TOKENS) for count in counts))
        return replace(bounded, stated_usd=usage.stated_usd)
    return usage


def http_status(error: GatewayError) -> int:
    if error.fault is Fault.BUDGET:
        return error.status or 429
    return status_of(error)


def entry_of(
    call: Call[Any],
    key: KeyConfig,
    labels: Mapping[str, str],
    model: str,
    usage: Usage,
    estimated: bool,
    seconds: float,
    now: float,
) -> LedgerEntry:
    """The row of a call that went well. `with_trouble` adds what went wrong."""
    deployment = call.deployment
    agent, session, job = _label_values(labels) if labels else NO_LABELS
    return LedgerEntry(
        id=call.id,
        time=now,
        key=key.name,
        key_serial=key.serial,
        endpoint=call.endpoint,
        model=_storable(model),
        provider=deployment.provider.name if deployment else "",
        agent=agent,
        session=session,
        job=job,
        usage=usage,
        estimated=estimated,
        cost_usd=call.cost_usd,
        seconds=round(seconds * 1e6) / 1e6,
        attempts=call.attempts,
        cached=call.is_cached,
        attribution=call.attribution,
    )


def with_trouble(
    entry: LedgerEntry,
    call: Call[Any],
    model: str,
    error: GatewayError | None,
    finished: bool,
    redact: Callable[[str], str],
) -> LedgerEntry:
    """Adds how the call failed, what went wrong on the way, and what had been asked for."""

    def cleaned(text: str) -> str:
        return _storable(redact(text))

    if error:
        entry = replace(
            entry, status=http_status(error), error=_storable(error.message), model=cleaned(model)
        )
    elif not finished:
        entry = replace(entry, status=CLIENT_LEFT)
    if not call.failures:
        return entry
    failures = tuple(
        FailedAttempt(failure.provider, cleaned(failure.model), cleaned(failure.error))
        for failure in tuple(dict.fromkeys(call.failures))[:MAX_FAILURES]
    )
    return replace(entry, asked=cleaned(call.model), failures=failures)


def outcome_of(
    call: Call[Any], entry: LedgerEntry, error: GatewayError | None, finished: bool
) -> Outcome:
    return Outcome(
        key=entry.key,
        endpoint=call.endpoint,
        model=entry.model,
        provider=entry.provider,
        usage=entry.usage,
        estimated=entry.estimated,
        cost_usd=entry.cost_usd,
        seconds=entry.seconds,
        attempts=entry.attempts,
        cached=entry.cached,
        error=error,
        aborted=not finished and error is None,
    )


def crash_entry(
    call: Call[Any], deployment: Deployment, key: KeyConfig, labels: Mapping[str, str], now: float
) -> LedgerEntry:
    """The row of a call, for the case that this process dies before the call ends."""
    agent, session, job = _label_values(labels) if labels else NO_LABELS
    return crashed_call(
        id=call.id,
        time=now,
        key=key.name,
        key_serial=key.serial,
        endpoint=call.endpoint,
        model=_storable(deployment.model),
        provider=deployment.provider.name,
        agent=agent,
        session=session,
        job=job,
        attribution=call.attribution,
    )


def _label_values(labels: Mapping[str, str]) -> Sequence[str]:
    return [_storable(labels.get(name, "")) for name in LABELS]


def _storable(text: str) -> str:
    text = text[:MAX_TEXT_CHARS]
    return text if text.isascii() else text.encode(errors="replace").decode()
