"""Models' prices and context windows."""

import asyncio
import logging
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from crabllm.chat import Usage
from crabllm.config import Pricing

log = logging.getLogger(__name__)
CACHE_TTL_S = 7 * 86_400
MAX_MODELS = 4096


class ModelInfo(Struct, frozen=True):
    """A model's context window and prices."""

    window: int | None = None
    prices: tuple[tuple[int, Pricing], ...] = ()
    """Each price with the prompt size above which it applies, cheapest first."""
    checked: float = 0

    def price(self, prompt: int) -> Pricing:
        if len(self.prices) == 1:
            return self.prices[0][1]
        for above, price in reversed(self.prices):
            if prompt > above:
                return price
        return self.prices[0][1]

    def cost(self, usage: Usage) -> float | None:
        """US dollars, or None when the price is not known."""
        if not self.prices:
            return None
        price = self.price(usage.prompt)
        fresh = price.prompt_cost_per_million
        read, write = price.cache_read_cost_per_million, price.cache_write_cost_per_million
        tokens = (
            usage.input * fresh
            + usage.cache_read * (fresh if read is None else read)
            + usage.cache_write * (fresh if write is None else write)
            + usage.output * price.completion_cost_per_million
        ) / 1e6
        if not (usage.web_searches or usage.file_searches):
            return tokens
        fees = (
            usage.web_searches * price.web_search_cost_per_thousand
            + usage.file_searches * price.file_search_cost_per_thousand
        ) / 1e3
        return tokens + fees


class Catalog:
    """Caches each model's `ModelInfo`. A child process looks it up, as the price data is large."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._lookup_lock = asyncio.Lock()
        try:
            stored = msgspec.json.decode(cache.read_bytes(), type=dict[str, ModelInfo])
        except (OSError, ValueError):
            stored = {}
        self._models = {
            key: f for key, f in stored.items() if time.time() - f.checked < CACHE_TTL_S
        }

    def known(self, service: str, model: str) -> ModelInfo | None:
        return self._models.get(f"{service}/{model}")

    async def info(self, service: str, model: str) -> ModelInfo:
        key = f"{service}/{model}"
        if key not in self._models:
            async with self._lookup_lock:
                if key not in self._models:
                    if len(self._models) >= MAX_MODELS:
                        del self._models[next(iter(self._models))]
                    self._models[key] = await _look_up(service, model)
                    await asyncio.to_thread(self._save, msgspec.json.encode(self._models))
        return self._models[key]

    def _save(self, data: bytes) -> None:
        try:
            self._cache.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._cache.write_bytes(data)  # A torn cache is only looked up again.
        except OSError as error:
            log.warning("cannot cache prices: %s", error)


async def _look_up(service: str, model: str) -> ModelInfo:
    command = (sys.executable, "-P", "-m", "crabllm.catalog.lookup", service, model)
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
    return msgspec.json.decode(output, type=ModelInfo)
