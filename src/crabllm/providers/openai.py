"""OpenAI, and every service that speaks its Chat Completions or Responses."""

import copy
import re
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import urlsplit

from crabllm.config import ProviderConfig
from crabllm.dialects import ProviderDialect, Quirks
from crabllm.lru import LRUCache
from crabllm.providers.base import Endpoint, Provider, Resources, UpstreamRequest, api_root
from crabllm.providers.presets import Preset
from crabllm.providers.quirks import at_openai

OWN_HOSTS = re.compile(r"(\w+\.)?api\.openai\.com")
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
        self._speak(config.api or "chat")
        self.root = self._root()
        self.headers = bearer(config.api_key)

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        return f"{self.root}/{self.paths[request.endpoint]}", self.headers

    def quirks(self, model: str) -> Quirks:
        quirks = super().quirks(model)
        if OWN_HOSTS.fullmatch(urlsplit(self.root).hostname or ""):
            return at_openai(quirks, model)
        return quirks

    @cached_property
    def through_responses(self) -> Provider | None:
        if self.config.api or self.local:
            return None
        twin = copy.copy(self)
        twin.through_responses = None
        twin._targets = LRUCache(1024)  # A model's quirks differ between the two APIs.
        twin._speak("responses")
        return twin

    def _speak(self, api: str) -> None:
        self.dialect = _dialect(api)
        self.paths = {**PATHS, "chat": "responses"} if api == "responses" else PATHS

    def _root(self) -> str:
        url = self.config.base_url or self.preset.base_url
        if "{account_id}" in url and not re.fullmatch(r"\w+", self.config.account_id):
            raise ValueError("needs the account_id that the service's dashboard shows.")
        return api_root(url.replace("{account_id}", self.config.account_id), "v1")


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def _dialect(api: str) -> ProviderDialect:
    if api == "responses":
        from crabllm.dialects import responses

        return responses.UPSTREAM
    from crabllm.dialects import chat

    return chat.UPSTREAM
