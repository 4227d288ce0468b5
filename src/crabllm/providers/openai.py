"""OpenAI, and every service that speaks its Chat Completions or Responses."""

import re
from collections.abc import Mapping

from crabllm.config import ProviderConfig
from crabllm.dialects import ProviderDialect
from crabllm.providers.base import Endpoint, Provider, Resources, UpstreamRequest, api_root
from crabllm.providers.presets import Preset

PATHS: Mapping[Endpoint, str] = {
    "chat": "chat/completions",
    "embeddings": "embeddings",
    "images": "images/generations",
    "speech": "audio/speech",
    "transcriptions": "audio/transcriptions",
}


class OpenAIProvider(Provider):
    """A provider that speaks OpenAI's Chat Completions or Responses API."""

    def __init__(
        self, name: str, config: ProviderConfig, preset: Preset, resources: Resources
    ) -> None:
        super().__init__(name, config, preset, resources)
        self.dialect = _dialect(config)
        self.paths = {**PATHS, "chat": "responses"} if config.api == "responses" else PATHS
        self.root = self._root()
        self.headers = bearer(config.api_key)

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        return f"{self.root}/{self.paths[request.endpoint]}", self.headers

    def _root(self) -> str:
        url = self.config.base_url or self.preset.base_url
        if "{account_id}" in url and not re.fullmatch(r"\w+", self.config.account_id):
            raise ValueError("needs the account_id that the service's dashboard shows.")
        return api_root(url.replace("{account_id}", self.config.account_id), "v1")


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _dialect(config: ProviderConfig) -> ProviderDialect:
    if config.api == "responses":
        from crabllm.dialects import responses

        return responses.UPSTREAM
    from crabllm.dialects import chat

    return chat.UPSTREAM
