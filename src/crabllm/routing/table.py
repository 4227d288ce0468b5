"""From a model's name to the deployments that serve it."""

from collections.abc import Iterable, Mapping

from crabllm.calls import Deployment
from crabllm.config.checking import nearest
from crabllm.config.patterns import closest_patterns
from crabllm.errors import Fault, GatewayError
from crabllm.providers.base import Provider


class Table:
    def __init__(
        self,
        providers: Iterable[Provider],
        aliases: Mapping[str, str],
        pins: Mapping[str, str] | None = None,
    ) -> None:
        self.aliases, self.pins = aliases, pins or {}
        self._named: dict[str, list[Deployment]] = {}
        self._patterns: list[tuple[str, Provider]] = []
        for provider in sorted(providers, key=lambda provider: -provider.config.weight):
            for model in dict.fromkeys(provider.config.models):
                if "*" in model:
                    self._patterns.append((model, provider))
                else:
                    self._named.setdefault(model, []).append(Deployment(provider, model))

    @property
    def names(self) -> list[str]:
        """Listed models, then the aliases that lead somewhere."""
        aliases = (alias for alias, model in self.aliases.items() if self.find(model))
        return list(dict.fromkeys((*self._named, *aliases)))

    def resolve(self, model: str) -> str:
        return self.aliases.get(model, model)

    def lists(self, model: str) -> bool:
        return self.aliases.get(model, model) in self._named

    def find(self, model: str) -> list[Deployment]:
        """A model that is pinned to a provider goes to no other, even once that one is gone."""
        if pin := self.pins.get(model):
            return [d for d in self.listing(model) if d.provider.name == pin]
        return self.listing(model)

    def listing(self, model: str) -> list[Deployment]:
        """Heaviest first. A listed name beats a pattern, and a longer pattern a shorter."""
        if model in self._named:
            return self._named[model]
        if not model.strip("."):
            return []  # Some providers put the name in a URL's path.
        closest = closest_patterns(model, (pattern for pattern, _ in self._patterns))
        return [
            Deployment(p, model.partition("/")[2] if pattern == f"{p.name}/*" else model)
            for pattern, p in self._patterns
            if pattern in closest
        ]

    def deployments(self, model: str) -> list[Deployment]:
        if found := self.find(model):
            return found
        if pin := self.pins.get(model):
            problem = f"The model {model!r} is pinned to {pin!r}, which no longer lists it."
            advice = "Change that under Routing in the dashboard."
            raise GatewayError(Fault.UNKNOWN_MODEL, f"{problem} {advice}", param="model")
        advice = nearest(model[:200], [*self.names, *(pattern for pattern, _ in self._patterns)])
        problem = f"No provider lists the model {model[:200]!r}. {advice}"
        raise GatewayError(Fault.UNKNOWN_MODEL, problem, param="model")
