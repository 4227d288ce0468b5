"""Replies as text for a terminal."""

import time
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import east_asian_width

MAX_ITEMS = 4
Row = Mapping[str, Any]


def table(rows: Sequence[Row], columns: Mapping[str, str]) -> str:
    """`columns` gives each field's heading."""
    lines = [
        list(columns.values()),
        *([_cell(n, row.get(n), MAX_ITEMS) for n in columns] for row in rows),
    ]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    numeric = [
        any(type(row.get(name)) in (int, float) for row in rows) and name != "timestamp"
        for name in columns
    ]
    return "\n".join("  ".join(map(_padded, line, widths, numeric)).rstrip() for line in lines)


def details(row: Row) -> str:
    names = ["name", *(name for name, value in row.items() if name != "name" and _is_set(value))]
    width = max(map(len, names))
    return "\n".join(f"{name:{width}}  {_cell(name, row[name], None)}" for name in names)


def printable(text: str) -> str:
    """Names and errors come from clients and providers, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _cell(name: str, value: Any, most: int | None) -> str:
    match value:
        case _ if not _is_set(value):
            return "-"
        case bool():
            return "yes" if value else "no"
        case int() if name == "timestamp":
            return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(value / 1000))
        case int() | float() if name.endswith("_usd") or name == "budget":
            return _dollars(value)
        case int() | float():
            return f"{value:,.0f}" if name == "latency_ms" else f"{value:,.12g}"
        case list():
            more = f" and {len(value) - most} more" if most and len(value) > most else ""
            return printable(", ".join(value[:most])) + more
        case dict():
            return printable(" ".join(f"{key}={item}" for key, item in value.items()))
    return printable(str(value))


def _is_set(value: Any) -> bool:
    return value not in (None, "", [], {})


def _padded(text: str, width: int, right: bool) -> str:
    gap = " " * (width - _width(text))
    return gap + text if right else text + gap


def _width(text: str) -> int:
    return sum(2 if east_asian_width(c) in "WF" else 1 for c in text)


def _dollars(amount: float) -> str:
    if 0 < amount < 0.01:
        return f"${amount:,.6f}"
    if amount < 1:
        return f"${amount:,.4f}"
    return f"${amount:,.2f}"
