"""Anthropic, and every service that speaks its Messages."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec.structs import replace

from crabllm.config import ProviderConfig
from crabllm.dialects import Quirks, messages
from crabllm.providers.base import Provider, Resources, UpstreamRequest, api_root
from crabllm.providers.presets import Preset


class AnthropicProvider(Provider):
    """A provider that speaks Anthropic's Messages API."""

    dialect = messages.UPSTREAM

    def __init__(
        self, name: str, config: ProviderConfig, preset: Preset, resources: Resources
    ) -> None:
        super().__init__(name, config, preset, resources)
        self.paths = {"chat": "messages", "count_tokens": "messages/count_tokens"}
        self.root = api_root(config.base_url or preset.base_url, "v1")
        self.headers = {"anthropic-version": "2023-06-01", "x-api-key": config.api_key}

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        return f"{self.root}/{self.paths[request.endpoint]}", self.headers

    def quirks(self, model: str) -> Quirks:
        is_anthropic = urlsplit(self.root).hostname == "api.anthropic.com"
        return replace(super().quirks(model), is_exact=is_anthropic)
