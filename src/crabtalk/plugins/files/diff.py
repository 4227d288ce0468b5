"""The diff of a change, for the person who approves or watches it."""

import operator
import re
from difflib import unified_diff
from itertools import takewhile

from crabtalk.config.text import utf8
from crabtalk.plugins.files.text import BOM, NEWLINE

MAX_DIFF_LINES = 5000


def diff_of(name: str, before: str, after: str) -> str:
    old, new = (NEWLINE.split(text.removeprefix(BOM)) if text else [] for text in (before, after))
    old, new = (lines[:-1] if lines[-1:] == [""] else lines for lines in (old, new))
    # Comparing is quadratic at worst, so only the part that differs is compared.
    same = _common(old, new)
    start = max(same - 3, 0)
    ends = _common(old[same:][::-1], new[same:][::-1])
    old, new = (lines[start : len(lines) - max(ends - 3, 0)] for lines in (old, new))
    if len(old) > MAX_DIFF_LINES and len(new) > MAX_DIFF_LINES:
        return utf8("\n".join(["@@", *(f"-{x}" for x in old), *(f"+{x}" for x in new)]))

    def shifted(line: str) -> str:
        if not line.startswith("@@"):
            return line
        return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)

    return utf8("\n".join(map(shifted, unified_diff(old, new, name, name, lineterm=""))))


def _common(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, old, new)))
