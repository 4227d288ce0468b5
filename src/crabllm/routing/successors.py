"""Choose a live model to stand in for one that its service has retired."""

from collections.abc import Iterator

from crabllm.errors import Fault, GatewayError
from crabllm.providers.listing import known_models, most_like
from crabllm.routing.table import RoutingTable

MAX_STAND_INS = 3
"""A service may list models that it does not serve, so more than one is tried."""


class Successors:
    """Remembers which model took the place of each that was refused as unknown."""

    def __init__(self) -> None:
        self._next: dict[str, str] = {}
        self.unlisted: dict[str, str] = {}
        """The provider's name for each stand-in that its `models` setting does not admit."""

    def chain(self, model: str) -> Iterator[str]:
        """`model`, and then each model that has stood in for the one before."""
        yield model
        while model in self._next:
            model = self._next[model]
            yield model

    def current(self, model: str) -> str:
        return list(self.chain(model))[-1]

    async def replace(
        self, default: str, refused: str, error: GatewayError, table: RoutingTable
    ) -> str | None:
        """The model to try if `refused`, which is `default` or stood in for it, is gone."""
        is_unknown = error.fault is Fault.UNKNOWN_MODEL
        blames_model = error.fault in (Fault.BAD_REQUEST, Fault.AUTH) and (
            refused in error.message or "model" in error.message.lower()
        )
        if not (is_unknown or blames_model):
            return None
        deployments = table.find(default)
        if not deployments or not deployments[0].provider.preset.default_model:
            return None
        provider = deployments[0].provider
        listed = await known_models(provider)
        # A list may hold only the dated form of a name that works.
        if not is_unknown and any(name.startswith(refused) for name in listed):
            return None
        tried = list(self.chain(default))
        if tried[-1] != refused:
            return tried[-1]  # Another call has chosen meanwhile.
        if len(tried) > MAX_STAND_INS:
            self._next.pop(default)  # The fault lies elsewhere, so the next call starts afresh.
            for model in tried[1:]:
                self._next.pop(model, None)
                self.unlisted.pop(model, None)
            return None
        for model in most_like(default, listed, provider.preset.default_model):
            if model in tried or model in self._next:
                continue
            if not any(found.provider is provider for found in table.find(model)):
                if provider.config.models != (default,) or table.find(model):
                    continue
                self.unlisted[model] = provider.name  # It would be left with no model at all.
            self._next[refused] = model
            return model
        return None
