"""The most that a call can cost at one deployment, and how much output a smaller sum buys."""

import math

from crabllm.calls import Deployment, TokenDemand
from crabllm.catalog import ModelInfo
from crabllm.catalog.token_limits import max_output_tokens, picture_tokens
from crabllm.config import Pricing
from crabllm.dialects.estimate import BYTES_PER_TOKEN
from crabllm.storage.entries import MAX_AMOUNT, NANOS_PER_USD

RATES_IN_TOKENS = 1.0, 1.0, 0.0
"""For a model with no price: each token counts as one, and a hosted tool is free."""
HIDDEN_TOKENS = 512
"""What a provider may add to a prompt, such as its instructions for tools."""
MAX_REPLY_TOKENS = 131_072
SAFE_REPLY_TOKENS = 16_384
"""The most that we ask of a model whose own limit is unknown, if the request named none."""
MIN_REPLY_TOKENS = 16
FAIR_REPLY_TOKENS = 8192
MAX_WINDOW_TOKENS, TYPICAL_WINDOW_TOKENS = 2_097_152, 200_000
"""For a model whose window is not known: the most that it can be, and what it is likely to be."""


class Tariff:
    """What one deployment charges, and how long its window and its replies can be."""

    def __init__(self, deployment: Deployment, info: ModelInfo) -> None:
        provider, model = deployment
        target = provider.target(model)
        self.info = info
        self.is_priced = bool(info.prices)
        self.model = target.base_model or model
        self.window = provider.config.context_window or info.window
        self.highest_limit = target.quirks.max_output
        """The highest token limit that it accepts."""
        self.longest_reply = self.highest_limit or max_output_tokens(self.model)
        self._usual_rates = _rates(info.price(0), None) if info.prices else RATES_IN_TOKENS
        self._has_tiers = len(info.prices) > 1

    def rates(self, prompt: int, long_cache: str | None) -> tuple[float, float, float]:
        if self._has_tiers or (long_cache and self.is_priced):
            return _rates(self.info.price(prompt), long_cache)
        return self._usual_rates

    def full_window(self, demand: TokenDemand, *, worst_case: bool) -> int:
        assumed = MAX_WINDOW_TOKENS if worst_case else TYPICAL_WINDOW_TOKENS
        return max(self.window or assumed, demand.window)


class CostEstimate:
    """What a call may cost, in billionths of a dollar, or in tokens if the model has no price."""

    def __init__(self, demand: TokenDemand, tariff: Tariff, *, worst_case: bool = True) -> None:
        """In the `worst_case`, each byte of the prompt is a token. No tokenizer makes more."""
        self._demand, self._tariff = demand, tariff
        prompt = demand.prompt * BYTES_PER_TOKEN + HIDDEN_TOKENS if worst_case else demand.prompt
        uses = 0
        if demand.exceeds_its_bytes:
            uses = sum(demand.tool_uses)
            prompt = self._with_hidden_input(prompt, uses, worst_case)
        per_prompt, per_output, per_search = tariff.rates(prompt, demand.long_cache)
        searches = uses + demand.fixed_searches + demand.search_units
        self._prompt = prompt * per_prompt + searches * per_search
        self._per_token = per_output * demand.choices * (1 + uses)

        wanted = demand.output
        if wanted is None:
            unknown = min(tariff.window or MAX_REPLY_TOKENS, MAX_REPLY_TOKENS)
            wanted = tariff.longest_reply or unknown
        elif tariff.highest_limit:
            wanted = min(wanted, tariff.highest_limit)
        self._wanted = wanted
        self.maximum = self._cost(wanted)
        self.fair = self._cost(FAIR_REPLY_TOKENS) if wanted > FAIR_REPLY_TOKENS else self.maximum

    @property
    def minimum(self) -> int:
        return self._cost(min(MIN_REPLY_TOKENS, self._wanted))

    @property
    def ceiling(self) -> int:
        """The highest token limit that may be put in the request."""
        longest, window = self._tariff.longest_reply, self._tariff.window
        if self._demand.output is not None:
            return longest or self._wanted
        room = max(window - self._demand.prompt * 2, window // 8) if window else SAFE_REPLY_TOKENS
        return min(longest or SAFE_REPLY_TOKENS, room)

    def token_limit(self, amount: int) -> int | None:
        """None if the request can go as it is."""
        if (amount >= self.maximum and self.maximum < MAX_AMOUNT) or not self._per_token:
            return None
        affordable = int((amount - self._prompt) / self._per_token + 1e-6)
        return max(min(affordable, self.ceiling, self._wanted), 1)

    def _with_hidden_input(self, prompt: int, uses: int, worst_case: bool) -> int:
        demand = self._demand
        window = self._tariff.full_window(demand, worst_case=worst_case)
        if demand.hidden.unsized or demand.fixed_searches:
            prompt = window
        elif demand.hidden.pictures:
            each = picture_tokens(self._tariff.model, worst_case=worst_case)
            prompt = max(prompt, min(prompt + demand.hidden.pictures * each, window))
        # After each use of a hosted tool the model reads everything again, with the result.
        return prompt + uses * window

    def _cost(self, output: int) -> int:
        output = output if self._demand.adjustable else self._wanted
        cost = math.ceil(self._prompt + output * self._per_token)
        return cost if cost < MAX_AMOUNT else MAX_AMOUNT


def _rates(price: Pricing, long_cache: str | None) -> tuple[float, float, float]:
    """The most for a token of input, for one of output, and for one use of a hosted tool."""
    cached = price.cache_write_cost_per_million or 0, price.cache_read_cost_per_million or 0
    dearest = max(price.prompt_cost_per_million, *cached)
    if long_cache:
        dearest = max(dearest, price.write_1h if long_cache == "1h" else price.write_12h)
    fee = max(price.web_search_cost_per_thousand, price.file_search_cost_per_thousand)
    return (
        dearest * NANOS_PER_USD / 1e6,
        price.completion_cost_per_million * NANOS_PER_USD / 1e6,
        fee * NANOS_PER_USD / 1e3,
    )
