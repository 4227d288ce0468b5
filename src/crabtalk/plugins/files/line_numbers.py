"""The numbers that `read` puts before lines, and that a model may copy into a change."""

import re
from collections.abc import Callable, Sequence

NUMBER = re.compile(r" *(\d{1,9})(?:\t|\u2192|$)")
LOOSE_NUMBER = re.compile(r" *(\d{1,9})(?:\t|\u2192|[:|] ?| |$)")
"""Small models write the tab in other ways."""


def numbered(lines: Sequence[str], first: int, redact: Callable[[str], str]) -> str:
    """Secrets are masked first, since a number inside one of several lines would disguise it."""
    masked = re.findall(r"[^\n]*\n|[^\n]+", redact("".join(lines)))
    has_joined_lines = len(masked) != len(lines)
    shown, start = [], 0
    for line in masked:
        shown.append(f"{first + start}\t{line}")
        end = start + 1
        while has_joined_lines and end < len(lines) and redact("".join(lines[start:end])) != line:
            end += 1
        start = end
    return "".join(shown)


def are_numbered(lines: Sequence[str], form: re.Pattern[str] = NUMBER) -> bool:
    """Whether all begin with numbers that count up by one."""
    marks = [form.match(line) for line in lines if line]
    numbers = [int(mark[1]) for mark in marks if mark]
    if not numbers or len(numbers) < len(marks):
        return False
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))


def without_numbers(lines: Sequence[str], form: re.Pattern[str] = NUMBER) -> list[str]:
    return [line[mark.end() :] if (mark := form.match(line)) else line for line in lines]
