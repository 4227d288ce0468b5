"""Says which budgets a call counts against. `spending.reservation` keeps it within them."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from crabllm.caller import Attribution, Caller, Cap
from crabllm.calls import Call
from crabllm.config import KeyConfig
from crabllm.extensions.base import RegistryView
from crabllm.extensions.settings import BudgetSettings, one_spelling
from crabllm.spending.budget import Budget, BudgetSet, Scope

NOBODY = Attribution()


class KeyBudgets(Struct, frozen=True):
    """The budgets that every call of one key counts against, and whom it is charged to."""

    budgets: BudgetSet
    attribution: Attribution | None


class Budgets:
    """Finds the budgets of keys, teams, end users and tags, and those of each call."""

    def __init__(self, settings: BudgetSettings, registry: RegistryView) -> None:
        limit = None if settings.default_limit is None else settings.default_limit / 1e6
        self._default = one_spelling(
            "budget", default_budget=settings.default_budget, default_limit=limit
        )
        self._settings = settings
        self.use(registry)

    def use(self, registry: RegistryView) -> None:
        self._teams, self._caps = registry.teams, registry.caps
        self._total = self._of_cap("total", "", "total")

    def of(self, key: KeyConfig) -> Budget | None:
        named = self._settings.keys.get(key.name)
        usd = self._default if key.budget is None else key.budget
        if named:
            usd = named.budget
        if usd is None:
            return None
        period = key.period or self._settings.period
        return Budget(name=key.name, serial=key.serial, scope="key", usd=usd, period=period)

    def of_team(self, name: str) -> Budget | None:
        team = self._teams.get(name)
        if team is None or team.budget is None:
            return None
        period = team.period or self._settings.period
        return Budget(name=name, serial=team.serial, scope="team", usd=team.budget, period=period)

    def of_user(self, name: str) -> Budget | None:
        return self._of_cap("user", name, f"user:{name}") or self._of_cap("user", name, "each_user")

    def shared(self) -> Iterator[Budget]:
        """All that have a name, and are not a key's."""
        yield from filter(None, (self._total, *map(self.of_team, self._teams)))
        for cap in self._caps:
            kind, _, name = cap.partition(":")
            if name and (budget := self._of_cap("user" if kind == "user" else "tag", name, cap)):
                yield budget

    def of_key(self, key: KeyConfig) -> KeyBudgets:
        tags = tuple(sorted(set(key.tags)))
        budgets = self.of(key), self.of_team(key.team), *map(self._of_tag, tags), self._total
        attribution = Attribution(key.team, "", tags) if key.team or tags else None
        return KeyBudgets(BudgetSet(filter(None, budgets)), attribution)

    def attach(
        self, call: Call[Any], of_key: KeyBudgets, caller: Caller, caps: Sequence[Cap]
    ) -> BudgetSet:
        """Note on `call` whom it is charged to, and give all the budgets that it counts against."""
        named = call.attribution
        if not (caps or named or caller.user):
            call.attribution = of_key.attribution
            return of_key.budgets
        budgets: list[Budget | None] = [*map(Budget.of, caps)]
        if caller.caps and not caller.key:  # No key pays for it.
            budgets.append(self._total)
        elif named:
            own = of_key.attribution or NOBODY
            tags = set(named.tags).difference(own.tags)
            budgets += [*of_key.budgets.all, *map(self._of_tag, sorted(tags))]
            if named.user:
                budgets.append(self.of_user(named.user))
            call.attribution = Attribution(own.team, named.user, (*sorted({*tags, *own.tags}),))
        else:
            budgets += of_key.budgets.all
            call.attribution = of_key.attribution
        if caller.user:
            call.attribution = replace(call.attribution or NOBODY, user=caller.user)
        return BudgetSet(filter(None, budgets))

    def _of_tag(self, name: str) -> Budget | None:
        return self._of_cap("tag", name, f"tag:{name}")

    def _of_cap(self, scope: Scope, name: str, cap_name: str) -> Budget | None:
        if (cap := self._caps.get(cap_name)) is None:
            return None
        period = cap.period or self._settings.period
        return Budget(name=name, scope=scope, usd=cap.budget, period=period)
