"""Limits the requests and tokens a minute, and the calls at one time, of each key and team."""

import math
from functools import lru_cache

from msgspec import Struct

from crabllm.calls import Outcome
from crabllm.config import KeyConfig, RateLimit
from crabllm.errors import Fault, GatewayError
from crabllm.extensions.base import Extension, RegistryView, Visit
from crabllm.extensions.settings import RateSettings, one_spelling
from crabllm.storage.base import Account, Hold, Storage
from crabllm.storage.entries import key_id

UNLIMITED = RateLimit()
SLOTS_LIFETIME_S = 86_400
MAX_REMEMBERED_KEYS = 16_384


class Limited(Struct, frozen=True):
    """A key or a team that has a limit."""

    counted_as: str
    title: str
    limit: RateLimit

    def refusal(self, limit: str, wait: float) -> GatewayError:
        message = f"{self.title} is limited to {limit}. Try again in {math.ceil(wait)} s."
        return GatewayError(Fault.RATE_LIMIT, message, retry_after=wait)


class RateLimits(Extension):
    """The extension that refuses the calls that are over a key's or a team's rate limits."""

    def __init__(self, settings: RateSettings, storage: Storage, registry: RegistryView) -> None:
        s = settings
        self._default = RateLimit(
            rpm=one_spelling("rate_limit", rpm=s.rpm, requests_per_minute=s.requests_per_minute),
            tpm=one_spelling("rate_limit", tpm=s.tpm, tokens_per_minute=s.tokens_per_minute),
            concurrent=s.concurrent,
        )
        self._storage = storage
        self.use(registry)

    def use(self, registry: RegistryView) -> None:
        self._teams = registry.teams
        self.limits_on = lru_cache(MAX_REMEMBERED_KEYS)(self._find_limits)

    async def on_request(self, visit: Visit) -> None:
        if not visit.caller.caps:
            for limited in self.limits_on(visit.rights):
                await self._admit(visit, limited)

    def on_response(self, visit: Visit, outcome: Outcome) -> None:
        if visit.notes:
            for hold in visit.notes.pop("slots", ()):
                self._storage.settle(hold, 0)
            if tokens := outcome.usage.prompt + outcome.usage.output:
                for name in visit.notes.get("tpm", ()):
                    self._storage.count_tokens(name, tokens)

    on_error = on_response

    async def _admit(self, visit: Visit, limited: Limited) -> None:
        name, limit = limited.counted_as, limited.limit
        if limit.concurrent:
            account = Account(f"slots::{name}", limit.concurrent, SLOTS_LIFETIME_S)
            hold = Hold((account,), 1, 1, 1, forgiven=True)
            if (await self._storage.reserve(hold)).amount is None:
                raise limited.refusal(f"{limit.concurrent:,} calls at a time", 1)
            visit.notes.setdefault("slots", []).append(hold)
        if limit.rpm or limit.tpm:
            for_requests, for_tokens = await self._storage.admit(name, limit.rpm, limit.tpm)
            if for_requests > for_tokens:
                raise limited.refusal(f"{limit.rpm:,} requests a minute", for_requests)
            if for_tokens:
                raise limited.refusal(f"{limit.tpm:,} tokens a minute", for_tokens)
            if limit.tpm:
                visit.notes.setdefault("tpm", []).append(name)

    def _find_limits(self, key: KeyConfig) -> tuple[Limited, ...]:
        """The key's come first, so that a key over its own limit uses up none of its team's."""
        own, usual = key.rate_limit or UNLIMITED, self._default
        limit = RateLimit(
            rpm=own.rpm or usual.rpm,
            tpm=own.tpm or usual.tpm,
            concurrent=own.concurrent or usual.concurrent,
        )
        title = f"The key {key.name!r}" if key.name else "This gateway"
        found = [Limited(key_id(key.name, key.serial), title, limit)]
        if (team := self._teams.get(key.team)) and team.rate_limit:
            name = f"team/{key_id(key.team, team.serial)}"
            found.append(Limited(name, f"The team {key.team!r}", team.rate_limit))
        return tuple(limited for limited in found if limited.limit != UNLIMITED)
