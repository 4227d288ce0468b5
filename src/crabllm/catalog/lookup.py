"""Print one model's prices and window from `genai-prices`. Runs as a child process."""

import sys
import time
from typing import Any

import genai_prices
import msgspec
from genai_prices.data_snapshot import set_custom_snapshot

from crabllm.catalog import ModelInfo
from crabllm.config import Pricing

RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
FEES = {
    "web_searches_kcount": "web_search_cost_per_thousand",
    "storage_searches_kcount": "file_search_cost_per_thousand",
}


def look_up(service: str, model: str, url: str = "") -> ModelInfo:
    """From the installed data, or else from the newer data at `url`, if one is given."""
    info = _in_data(service, model)
    if info.prices or not url:
        return info
    try:
        set_custom_snapshot(genai_prices.UpdatePrices(url=url).fetch())
    except Exception:  # Offline, or data that this release cannot read: the model stays unpriced.
        return info
    return _in_data(service, model)


def _in_data(service: str, model: str) -> ModelInfo:
    for provider_id in (service or None, None):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider_id)
        except LookupError:
            continue
        rates = [getattr(found.model_price, name, None) for name in RATES]
        starts = sorted({0} | {tier.start for r in rates for tier in getattr(r, "tiers", ())})
        fees = {
            ours: float(fee)
            for theirs, ours in FEES.items()
            if (fee := getattr(found.model_price, theirs, None)) is not None
        }
        prices = tuple((start, _pricing(rates, start, fees)) for start in starts)
        return ModelInfo(found.model.context_window, prices if any(rates) else (), time.time())
    return ModelInfo(checked=time.time())


def _pricing(rates: list[Any], start: int, fees: dict[str, float]) -> Pricing:
    prompt, completion, read, write, write_1h = (_rate_from(rate, start) for rate in rates)
    return Pricing(
        prompt_cost_per_million=prompt or 0,
        completion_cost_per_million=completion or 0,
        cache_read_cost_per_million=read,
        cache_write_cost_per_million=write,
        cache_write_1h_cost_per_million=write_1h,
        **fees,
    )


def _rate_from(rate: Any, start: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return None if rate is None else float(rate)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(look_up(*sys.argv[1:])))
