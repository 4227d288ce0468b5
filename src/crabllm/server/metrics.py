"""This process's counts, in Prometheus's text format."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from crabllm.gateway import Gateway
from crabllm.storage.entries import LedgerEntry

PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
DURATION_BUCKETS_S = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
MAX_SERIES = 500
"""Clients choose the names of models, so beyond this many they count as `other`."""
TOKENS = ("input", "cache_read", "cache_write", "output")
KINDS = {
    "requests_total": ("counter", "Model calls that have ended, by HTTP status."),
    "retries_total": ("counter", "Attempts after a call's first."),
    "cache_hits_total": ("counter", "Calls answered from the response cache."),
    "tokens_total": ("counter", "Tokens, by kind. The kinds do not overlap."),
    "cost_usd_total": ("counter", "US dollars spent on models with a known price."),
    "request_duration_seconds": ("histogram", "From a call's start to its last byte."),
    "requests_in_flight": ("gauge", "Model calls under way."),
    "ledger_dropped_total": ("counter", "Rows of the ledger lost to a full queue."),
}
Labels = dict[str, object]


@dataclass(slots=True)
class Series:
    """The counts for one endpoint, provider and model."""

    statuses: dict[int, int] = field(default_factory=dict)
    buckets: list[int] = field(default_factory=lambda: [0] * (len(DURATION_BUCKETS_S) + 1))
    seconds: float = 0
    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cost: float = 0
    retries: int = 0
    hits: int = 0


class Metrics:
    """Counts the ledger's rows for `/metrics`."""

    def __init__(self, gateway: Gateway, worker: int | None) -> None:
        self._gateway = gateway
        self._own: Labels = {} if worker is None else {"worker": worker}
        self._series: dict[tuple[str, str, str], Series] = {}

    def count(self, entry: LedgerEntry) -> None:
        if entry.refused:
            return  # They never became model calls.
        real = entry.status == 200 or entry.model in self._gateway.models
        name = entry.endpoint, entry.provider, entry.model if real else "other"
        series = self._series.get(name) or self._new_series(*name)
        series.statuses[entry.status] = series.statuses.get(entry.status, 0) + 1
        series.buckets[bisect_left(DURATION_BUCKETS_S, entry.seconds)] += 1
        series.seconds += entry.seconds
        usage = entry.usage
        series.input += usage.input
        series.cache_read += usage.cache_read
        series.cache_write += usage.cache_write
        series.output += usage.output
        series.cost += entry.cost_usd or 0
        if entry.attempts > 1:
            series.retries += entry.attempts - 1
        series.hits += entry.cached

    def text(self) -> str:
        lines = {
            name: [f"# HELP crabllm_{name} {words}", f"# TYPE crabllm_{name} {kind}"]
            for name, (kind, words) in KINDS.items()
        }
        for name, suffix, labels, value in self._samples():
            pairs = ",".join(f'{k}="{_escaped(v)}"' for k, v in (self._own | labels).items())
            braced = f"{{{pairs}}}" if pairs else ""
            lines[name].append(f"crabllm_{name}{suffix}{braced} {value}")
        return "".join(f"{line}\n" for family in lines.values() for line in family)

    def _new_series(self, endpoint: str, provider: str, model: str) -> Series:
        if len(self._series) >= MAX_SERIES:
            model = "other"
        return self._series.setdefault((endpoint, provider, model), Series())

    def _samples(self) -> Iterator[tuple[str, str, Labels, float]]:
        yield "requests_in_flight", "", {}, self._gateway.calls_under_way
        yield "ledger_dropped_total", "", {}, self._gateway.storage.dropped
        for (endpoint, provider, model), series in self._series.items():
            labels: Labels = {"endpoint": endpoint, "provider": provider, "model": model}
            for status, count in series.statuses.items():
                yield "requests_total", "", labels | {"status": status}, count
            for kind in TOKENS:
                yield "tokens_total", "", labels | {"kind": kind}, getattr(series, kind)
            yield "retries_total", "", labels, series.retries
            yield "cache_hits_total", "", labels, series.hits
            yield "cost_usd_total", "", labels, series.cost
            for bound, count in zip(
                (*DURATION_BUCKETS_S, "+Inf"), accumulate(series.buckets), strict=True
            ):
                yield "request_duration_seconds", "_bucket", labels | {"le": bound}, count
            yield "request_duration_seconds", "_sum", labels, series.seconds
            yield "request_duration_seconds", "_count", labels, sum(series.buckets)


def _escaped(value: object) -> str:
    return str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
