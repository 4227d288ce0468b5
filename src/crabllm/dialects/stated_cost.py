"""The charge that some services state beside a reply's token counts."""

from typing import Any

from msgspec import Struct

MAX_USD = 1e6
TICKS_PER_USD = 1e10


class StatesCost(Struct, kw_only=True):
    """The base of each dialect's `usage`. The fields take any value, so that none costs a reply."""

    cost: Any = None
    """A number at OpenRouter, and an object at Perplexity."""
    cost_details: Any = None
    is_byok: Any = None
    cost_in_usd_ticks: Any = None
    """xAI's."""

    def stated_usd(self) -> float | None:
        if self.cost is None:
            ticks = self.cost_in_usd_ticks
            return _dollars(ticks / TICKS_PER_USD) if type(ticks) is int else None
        cost = _dollars(self.cost.get("total_cost") if isinstance(self.cost, dict) else self.cost)
        if cost is None or not self.is_byok:
            return cost
        # With the user's own key behind it, OpenRouter's `cost` is only its fee.
        details = self.cost_details if isinstance(self.cost_details, dict) else {}
        upstream = _dollars(details.get("upstream_inference_cost"))
        return None if upstream is None else cost + upstream


def _dollars(value: Any) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= MAX_USD else None
