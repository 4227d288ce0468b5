"""Google's Gemini API."""

from collections.abc import Mapping
from urllib.parse import quote

from crabllm.config import ProviderConfig
from crabllm.dialects import gemini
from crabllm.providers.base import Provider, Resources, UpstreamRequest, api_root
from crabllm.providers.presets import Preset


class Google(Provider):
    """A provider that speaks the Gemini API."""

    dialect = gemini.UPSTREAM

    def __init__(
        self, name: str, config: ProviderConfig, preset: Preset, resources: Resources
    ) -> None:
        super().__init__(name, config, preset, resources)
        self.paths = {
            "chat": "generateContent",
            "count_tokens": "countTokens",
            "embeddings": "batchEmbedContents",
        }
        self.root = api_root(config.base_url or preset.base_url, "v1beta")
        self.headers = {"x-goog-api-key": config.api_key}  # In the URL it would reach logs.

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        action = "streamGenerateContent?alt=sse" if request.stream else self.paths[request.endpoint]
        model = quote(request.model.removeprefix("models/"), safe="")
        return f"{self.root}/models/{model}:{action}", self.headers
