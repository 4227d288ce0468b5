"""From a model's name to the deployments that serve it, and that a key may use."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from crabllm.calls import Call, Deployment
from crabllm.config import GroupConfig, KeyConfig
from crabllm.config.checking import nearest
from crabllm.config.schema import closest_patterns
from crabllm.errors import Fault, GatewayError
from crabllm.keys import allows, reachable
from crabllm.providers.base import Provider
from crabllm.providers.listing import known_models
from crabllm.routing.groups import Groups, Member
from crabllm.storage.entries import FailedAttempt


class RoutingTable:
    """Maps a model's name or alias to the deployments that serve it."""

    def __init__(
        self,
        providers: Iterable[Provider],
        aliases: Mapping[str, str],
        pins: Mapping[str, str] | None = None,
        stand_ins: Mapping[str, str] | None = None,
        groups: Groups | None = None,
    ) -> None:
        """`stand_ins` names the provider of each model that replaces a retired one. It may grow."""
        self._stand_ins = {} if stand_ins is None else stand_ins
        self._providers = {provider.name: provider for provider in providers}
        self.aliases, self.pins = aliases, pins or {}
        self._named: dict[str, list[Deployment]] = {}
        self._patterns: list[tuple[str, Provider]] = []
        for provider in sorted(
            self._providers.values(), key=lambda provider: -provider.config.weight
        ):
            for model in dict.fromkeys(provider.config.models):
                if "*" in model:
                    self._patterns.append((model, provider))
                else:
                    self._named.setdefault(model, []).append(Deployment(provider, model))
        self._open = [
            provider
            for pattern, provider in self._patterns
            if pattern == f"{provider.name}/*" and provider.preset.default_model
        ]
        """The known services that are open to all their models, whatever those are called."""
        self.groups = groups
        if groups:
            self._named |= groups.named

    @property
    def names(self) -> list[str]:
        """Listed models, then the aliases that lead somewhere."""
        aliases = (alias for alias, model in self.aliases.items() if self.find(model))
        return list(dict.fromkeys((*(n for n, found in self._named.items() if found), *aliases)))

    def resolve(self, model: str) -> str:
        return self.aliases.get(model, model)

    def lists(self, model: str) -> bool:
        return self.resolve(model) in self._named

    def find(self, model: str) -> list[Deployment]:
        """A model that is pinned to a provider goes to no other, even once that one is gone."""
        if pin := self.pins.get(model):
            return [d for d in self.listing(model) if d.provider.name == pin]
        return self.listing(model)

    def listing(self, model: str) -> list[Deployment]:
        """Heaviest first. A listed name beats a pattern, and a longer pattern a shorter."""
        if model in self._named:
            return self._named[model]
        if model in self._stand_ins and (owner := self._providers.get(self._stand_ins[model])):
            return [Deployment(owner, model)]
        if not model.strip("."):
            return []  # Some providers put the name in a URL's path.
        closest = self._closest(model)
        pattern = self.groups.pattern_for(model) if self.groups else None
        if self.groups and pattern and all(len(other) <= len(pattern) for other in closest):
            return self.groups.members(pattern, model)
        for provider in self._may_list(closest):
            if model in provider.listed:
                return [Deployment(provider, model)]
        return [
            Deployment(p, model.partition("/")[2] if pattern == f"{p.name}/*" else model)
            for pattern, p in self._patterns
            if pattern in closest
        ]

    async def consult_lists(self, model: str) -> None:
        """If only a service's own list can tell who serves `model`, ask for the lists."""
        model = self.resolve(model)
        if self._open and model not in self._named:
            providers = self._may_list(self._closest(model))
            if providers and not any(model in provider.listed for provider in providers):
                await asyncio.gather(*map(known_models, providers))

    def group_of(self, model: str) -> GroupConfig | None:
        if self.groups is None:
            return None
        if model in self.groups.named:
            return self.groups.settings[model]
        first = next(iter(self.listing(model)), None)
        return self.groups.settings[first.group] if isinstance(first, Member) else None

    def _closest(self, model: str) -> set[str]:
        return closest_patterns(model, (pattern for pattern, _ in self._patterns))

    def _may_list(self, closest: set[str]) -> list[Provider]:
        """A name such as `nvidia/nemotron` may be the service's own, and not have our prefix."""
        if not closest:
            return self._open
        return [provider for provider in self._open if f"{provider.name}/*" in closest]

    def deployments(self, model: str) -> list[Deployment]:
        if found := self.find(model):
            return found
        if self.groups and model in self.groups.named:
            missing = ", ".join(sorted({m.provider for m in self.groups.settings[model].members}))
            problem = f"The group {model!r} has no provider that is set up. It names: {missing}."
            raise GatewayError(Fault.UNKNOWN_MODEL, problem, param="model")
        if pin := self.pins.get(model):
            problem = f"The model {model!r} is pinned to {pin!r}, which no longer lists it."
            advice = "Change that under Routing in the dashboard."
            raise GatewayError(Fault.UNKNOWN_MODEL, f"{problem} {advice}", param="model")
        advice = nearest(model[:200], [*self.names, *(pattern for pattern, _ in self._patterns)])
        for name, provider in self._providers.items():
            if provider not in self._open and closest_patterns(model, provider.preset.families):
                advice += f' To use any model of {name}, add "{name}/*" to its `models`.'
                break
        problem = f"No provider lists the model {model[:200]!r}. {advice}"
        raise GatewayError(Fault.UNKNOWN_MODEL, problem, param="model")


class Candidates(Struct, frozen=True):
    """The deployments that a call may be tried on."""

    models: Sequence[list[Deployment]]
    """Those of the model asked for, then those of each model to fall back on."""
    larger_models: Sequence[list[Deployment]] = ()
    """Those of each model to try if the prompt does not fit the window."""
    failures: tuple[FailedAttempt, ...] = ()
    """Why the model asked for is not among them, if it is not."""


def candidates(
    table: RoutingTable,
    fallback: Mapping[str, Sequence[str]],
    call: Call[Any],
    key: KeyConfig,
    local_only: bool,
) -> Candidates:
    model = table.aliases.get(call.model, call.model)
    if not allows(key, call.model, model):
        problem = f"The key {key.name!r} may not use the model {model[:200]!r}."
        advice = f"It may use: {', '.join(key.models) or 'none'}."
        raise GatewayError(Fault.AUTH, f"{problem} {advice}", param="model")
    configured = fallback.get(call.model) or fallback.get(model, ())
    larger_models = []
    if table.groups and (group := table.group_of(model)):
        configured = (*group.fallback, *configured)
        if group.window_fallback:
            larger = _followed(table, model, group.window_fallback, lambda g: g.window_fallback)
            larger_models = _usable(table, larger, key, local_only)
    try:
        found = table.deployments(model)
    except GatewayError as error:
        if not (configured or model in table.pins):
            raise  # A name that nobody has routed is a mistake, which a fallback would hide.
        others = fallbacks(table, model, (*call.fallback, *configured), key, local_only)
        if not others:
            raise
        failure = FailedAttempt(table.pins.get(model, ""), model, error.message)
        return Candidates(others, larger_models, (failure,))
    if not (first := reachable(key, found, local_only)):
        raise GatewayError(Fault.AUTH, _out_of_reach(key, model, found, local_only), param="model")
    others = fallbacks(table, model, (*call.fallback, *configured), key, local_only)
    return Candidates([first, *others], larger_models)


def fallbacks(
    table: RoutingTable, model: str, names: Sequence[str], key: KeyConfig, local_only: bool
) -> list[list[Deployment]]:
    """The deployments of each of `names`, and of their own fallbacks, that the key may use."""
    if table.groups:
        names = _followed(table, model, names, lambda group: group.fallback)
    return _usable(table, [n for n in names if table.resolve(n) != model], key, local_only)


def _followed(
    table: RoutingTable,
    model: str,
    names: Sequence[str],
    fallback_of: Callable[[GroupConfig], Sequence[str]],
) -> list[str]:
    """`names`, with each group's own fallbacks right after it. A circle is followed only once."""
    found: list[str] = []
    waiting, followed = list(reversed(names)), {model}
    while waiting:
        name = waiting.pop()
        resolved = table.resolve(name)
        if resolved != model:
            found.append(name)
        if resolved not in followed and (group := table.group_of(resolved)):
            followed.add(resolved)
            waiting += reversed(fallback_of(group))
    return found


def _usable(
    table: RoutingTable, names: Sequence[str], key: KeyConfig, local_only: bool
) -> list[list[Deployment]]:
    allowed = (table.resolve(name) for name in names if allows(key, name, table.resolve(name)))
    others = (table.find(other) for other in dict.fromkeys(allowed))
    return list(filter(None, (reachable(key, found, local_only) for found in others)))


def _out_of_reach(key: KeyConfig, model: str, found: list[Deployment], local_only: bool) -> str:
    if (local_only or key.local_only) and not any(d.on_this_machine for d in found):
        problem = f"The model {model[:200]!r} does not run on this machine, and local_only is set."
        return f"{problem} Choose a local model, or unset it."
    problem = f"The key {key.name!r} may not use any provider of the model {model[:200]!r}."
    return f"{problem} It may use: {', '.join(key.providers) or 'none'}."
