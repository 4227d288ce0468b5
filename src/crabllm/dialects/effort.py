"""Reasoning effort as a word and as a budget of tokens."""

from typing import get_args

from crabllm.chat import Effort, Reasoning
from crabllm.dialects import Quirks

EFFORTS: tuple[Effort, ...] = get_args(Effort)
BUDGETS: dict[Effort, int] = {
    "none": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
}


def budget_of(reasoning: Reasoning) -> int:
    return reasoning.budget or BUDGETS.get(reasoning.effort, 24_576)


def effort_of(budget: int) -> Effort:
    if budget < 4096:
        return "low"
    return "medium" if budget < BUDGETS["high"] else "high"


def nearest(
    effort: Effort, quirks: Quirks, least: Effort = "none", top: Effort | None = None
) -> Effort:
    """`effort` within the bounds. A refused one gives way to the next towards `high`."""
    at = min(
        max(EFFORTS.index(effort), EFFORTS.index(least)), EFFORTS.index(top or quirks.top_effort)
    )
    high = EFFORTS.index("high")
    while at != high and EFFORTS[at] in quirks.refused_efforts:
        at += 1 if at < high else -1
    return EFFORTS[at]
