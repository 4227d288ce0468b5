"""What a deployment charges: by the settings, else nothing if local, else by the catalog."""

from collections.abc import Mapping

from crabllm.calls import Deployment
from crabllm.catalog import Catalog, ModelInfo
from crabllm.config import Pricing

FREE = Pricing(
    prompt_cost_per_million=0,
    completion_cost_per_million=0,
    web_search_cost_per_thousand=0,
    file_search_cost_per_thousand=0,
)


class Prices:
    """Finds the prices of a deployment."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._overrides: dict[str, ModelInfo] = {}

    def override(self, prices: Mapping[str, Pricing]) -> None:
        self._overrides = {name: ModelInfo(prices=((0, p),)) for name, p in prices.items()}

    def known(self, deployment: Deployment) -> ModelInfo | None:
        """The price, if it takes no look-up. The window may be missing."""
        provider, model = deployment
        base = provider.config.base_models.get(model, model)
        info = self._overrides.get(model) or self._overrides.get(base)
        if info:
            return info
        if provider.local:
            return ModelInfo(prices=((0, FREE),) if deployment.free else ())
        return self._catalog.known(provider.preset.catalog, base)

    async def of(self, deployment: Deployment) -> ModelInfo:
        return self.known(deployment) or await self._looked_up(deployment)

    async def window(self, deployment: Deployment) -> int | None:
        return None if deployment.provider.local else (await self._looked_up(deployment)).window

    async def _looked_up(self, deployment: Deployment) -> ModelInfo:
        provider, model = deployment
        base = provider.config.base_models.get(model, model)
        return await self._catalog.info(provider.preset.catalog, base)
