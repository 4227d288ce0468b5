"""Models' prices and context windows."""

import asyncio
import logging
import os
import sys
import time
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crabllm.chat import Usage
from crabllm.config import Pricing

log = logging.getLogger(__name__)
CACHE_TTL_S = 7 * 86_400
MISS_TTL_S = 86_400
EXPIRY_INTERVAL_S = 3600
MAX_MODELS = 4096
PRICES_URL = "https://genai-prices.pydantic.dev/v1/prices"
"""Where the makers of `genai-prices` publish its newest data."""


class ModelInfo(Struct, frozen=True):
    """A model's context window and prices."""

    window: int | None = None
    prices: tuple[tuple[int, Pricing], ...] = ()
    """Each price with the prompt size above which it applies, cheapest first."""
    checked: float = 0
    data_version: str = ""
    """The release of the price data that was installed when it was looked up."""

    @property
    def is_current(self) -> bool:
        lifetime = CACHE_TTL_S if self.prices else MISS_TTL_S
        return time.time() - self.checked < lifetime and self.data_version == _data_version()

    def price(self, prompt: int) -> Pricing:
        if len(self.prices) == 1:
            return self.prices[0][1]
        for above, price in reversed(self.prices):
            if prompt > above:
                return price
        return self.prices[0][1]

    def cost(self, usage: Usage) -> float | None:
        """US dollars, or None when the price is not known."""
        if usage.stated_usd is not None:
            return usage.stated_usd
        if not self.prices:
            return None
        price = self.price(usage.prompt)
        fresh, read = price.prompt_cost_per_million, price.cache_read_cost_per_million
        tokens = (
            usage.input * fresh
            + usage.cache_read * (fresh if read is None else read)
            + (_cost_of_cache_writes(usage, price) if usage.cache_write else 0)
            + usage.output * price.completion_cost_per_million
        ) / 1e6
        if not (usage.web_searches or usage.file_searches):
            return tokens
        fees = (
            usage.web_searches * price.web_search_cost_per_thousand
            + usage.file_searches * price.file_search_cost_per_thousand
        ) / 1e3
        return tokens + fees


def _cost_of_cache_writes(usage: Usage, price: Pricing) -> float:
    """In millionths of a dollar."""
    hour = min(usage.cache_write_1h, usage.cache_write)
    half_day = min(usage.cache_write_12h, usage.cache_write - hour)
    short_rate = price.cache_write_cost_per_million
    if short_rate is None:
        short_rate = price.prompt_cost_per_million
    short = usage.cache_write - hour - half_day
    return short * short_rate + hour * price.write_1h + half_day * price.write_12h


class Catalog:
    """Caches each model's `ModelInfo`. A child process looks it up, as the price data is large."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._lookup_lock = asyncio.Lock()
        try:
            stored = msgspec.json.decode(cache.read_bytes(), type=dict[str, ModelInfo])
        except (OSError, ValueError):
            stored = {}
        self._models = stored
        self._expired: dict[str, ModelInfo] = {}
        """The last known prices, which stand if a new look-up finds none."""
        self._next_expiry = 0.0

    def known(self, service: str, model: str) -> ModelInfo | None:
        if time.time() >= self._next_expiry:
            self._expire()
        return self._models.get(f"{service}/{model}")

    async def info(self, service: str, model: str, *, may_download: bool = False) -> ModelInfo:
        """With `may_download`, newer data is fetched for a model that the installed data lacks."""
        if info := self.known(service, model):
            return info
        async with self._lookup_lock:
            if info := self.known(service, model):
                return info
            key = f"{service}/{model}"
            url = os.environ.get("CRABLLM_PRICES_URL", PRICES_URL) if may_download else ""
            info = await _look_up(service, model, url)
            last_known = self._expired.pop(key, None)
            if last_known and not info.prices:
                info = last_known  # It keeps its date, and so is soon looked up again.
            if len(self._models) >= MAX_MODELS:
                del self._models[next(iter(self._models))]
            self._models[key] = info
            await asyncio.to_thread(self._save, msgspec.json.encode(self._expired | self._models))
            return info

    def _expire(self) -> None:
        self._next_expiry = time.time() + EXPIRY_INTERVAL_S
        for key, info in list(self._models.items()):
            if not info.is_current:
                del self._models[key]
                if info.prices and len(self._expired) < MAX_MODELS:
                    self._expired[key] = info

    def _save(self, data: bytes) -> None:
        try:
            self._cache.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._cache.write_bytes(data)  # A torn cache is only looked up again.
        except OSError as error:
            log.warning("cannot cache prices: %s", error)


@cache
def _data_version() -> str:
    """From the name of its folder, since `importlib.metadata` is slow to import."""
    spec = find_spec("genai_prices")
    if not (spec and spec.origin):
        return ""
    folders = Path(spec.origin).parent.parent.glob("genai_prices-*.dist-info")
    return max((folder.stem for folder in folders), default="")


async def _look_up(service: str, model: str, url: str) -> ModelInfo:
    command = (sys.executable, "-P", "-m", "crabllm.catalog.lookup", service, model, url)
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe)
    try:
        output, error_output = await child.communicate()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode:
        log.warning(
            "cannot look up the price of %s: %s", model, error_output.decode(errors="replace")
        )
        return ModelInfo()
    return replace(msgspec.json.decode(output, type=ModelInfo), data_version=_data_version())
