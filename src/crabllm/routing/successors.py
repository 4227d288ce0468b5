"""Choose a live model to stand in for one that its service has retired."""

from collections.abc import Iterator

from crabllm.providers.listing import known_models, most_like
from crabllm.routing.table import RoutingTable

MAX_STAND_INS = 3
"""A service may list models that it does not serve, so more than one is tried."""


class Successors:
    """Remembers which model took the place of each that was refused as unknown."""

    def __init__(self) -> None:
        self._next: dict[str, str] = {}

    def chain(self, model: str) -> Iterator[str]:
        """`model`, and then each model that has stood in for the one before."""
        yield model
        while model in self._next:
            model = self._next[model]
            yield model

    def current(self, model: str) -> str:
        return list(self.chain(model))[-1]

    async def replace(self, default: str, refused: str, table: RoutingTable) -> str | None:
        """The model to try now that `refused`, which is `default` or stood in for it, is gone."""
        deployments = table.find(default)
        if not deployments or not deployments[0].provider.preset.default_model:
            return None
        provider = deployments[0].provider
        listed = await known_models(provider)
        tried = list(self.chain(default))
        if tried[-1] != refused:
            return tried[-1]  # Another call has chosen meanwhile.
        if len(tried) > MAX_STAND_INS:
            self._next.pop(default)  # The fault lies elsewhere, so the next call starts afresh.
            for model in tried[1:]:
                self._next.pop(model, None)
            return None
        for model in most_like(default, listed, provider.preset.default_model):
            is_served_here = any(found.provider is provider for found in table.find(model))
            if is_served_here and model not in tried and model not in self._next:
                self._next[refused] = model
                return model
        return None
