"""Add up the rows of a usage report."""

from collections.abc import Iterable, Sequence
from typing import Any

from crabtalk.protocol import pb

SUMMED = ("calls", "prompt_tokens", "completion_tokens", "cache_hit_tokens", "cost_usd")


def total(rows: Sequence[pb.UsageRow]) -> pb.UsageRow:
    sums: dict[str, Any] = {name: sum(getattr(row, name) for row in rows) for name in SUMMED}
    return pb.UsageRow(**sums)


def grouped(rows: Iterable[pb.UsageRow], column: str) -> dict[str, list[pb.UsageRow]]:
    """Days newest first, anything else costliest first. Rows without a value are left out."""
    groups: dict[str, list[pb.UsageRow]] = {}
    for row in rows:
        if name := getattr(row, column):
            groups.setdefault(name, []).append(row)
    if column == "day":
        order = sorted(groups)
    else:
        order = sorted(groups, key=lambda name: total(groups[name]).cost_usd)
    return {name: groups[name] for name in reversed(order)}


def cached_share(row: pb.UsageRow) -> str:
    return f"{row.cache_hit_tokens / (row.prompt_tokens or 1):.0%}"
