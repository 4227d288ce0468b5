"""What is decided once for a key and a model, and then used by each of their calls."""

from typing import Any

from msgspec import Struct, field

from crabllm.calls import Call, Deployment
from crabllm.config import KeyConfig
from crabllm.extensions import Extensions
from crabllm.extensions.budget import KeyBudgets
from crabllm.registry import Registry
from crabllm.routing.table import Candidates, RoutingTable, candidates
from crabllm.spending.cost_estimate import Tariff

LIFETIME_S = 1.0
"""Short, because downloaded models, providers' lists and prices change without notice."""


class Plan(Struct, frozen=True):
    """What is the same for every call of one key to one model."""

    candidates: Candidates
    budgets: KeyBudgets
    has_hooks: bool
    """Whether any extension has work to do on these calls."""
    tariffs: dict[Deployment, Tariff] = field(default_factory=dict)
    """Filled in as each deployment is first reserved for."""


class Planner:
    """Makes and keeps the plans under one configuration. A new configuration gets a new planner."""

    def __init__(self, registry: Registry, extensions: Extensions) -> None:
        self._registry, self._extensions = registry, extensions
        self._plans: dict[tuple[object, ...], Plan] = {}
        self._expires_at = 0.0

    def find(self, call: Call[Any], key: KeyConfig, local_only: bool, now: float) -> Plan | None:
        if now >= self._expires_at:
            self._plans.clear()
            self._expires_at = now + LIFETIME_S
        return self._plans.get((key, call.model, call.fallback, local_only))

    async def make(
        self, table: RoutingTable, call: Call[Any], key: KeyConfig, local_only: bool
    ) -> Plan:
        """Raises `GatewayError` if nobody serves the model, or the key may not use it."""
        await table.consult_lists(call.model)
        plan = Plan(
            candidates(table, self._registry.fallback, call, key, local_only),
            self._extensions.budgets.of_key(key),
            self._extensions.has_hooks_for(key),
        )
        self._plans[key, call.model, call.fallback, local_only] = plan
        return plan
