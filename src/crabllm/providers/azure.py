"""Azure OpenAI: OpenAI's dialects, at a deployment's own address."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from crabllm.providers.base import UpstreamRequest, checked_url
from crabllm.providers.openai import OpenAIProvider

DEFAULT_VERSION = "2024-10-21"


class Azure(OpenAIProvider):
    """A provider on Azure OpenAI."""

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        path, version = self.paths[request.endpoint], quote(self.config.api_version, safe="")
        undated = self.config.base_url.rstrip("/").endswith("/openai/v1") or path == "responses"
        if version in ("v1", "preview") or (undated and not version):
            query = "?api-version=preview" if version == "preview" else ""
            url = f"{self.root}/v1/{path}{query}"
        elif path == "responses":
            url = f"{self.root}/{path}?api-version={version}"
        else:
            deployment = f"{self.root}/deployments/{quote(request.model, safe='')}"
            url = f"{deployment}/{path}?api-version={version or DEFAULT_VERSION}"
        return url, {"api-key": self.config.api_key}

    def _root(self) -> str:
        if not self.config.base_url:
            raise ValueError('needs a base_url, such as "https://my-resource.openai.azure.com".')
        # The portal shows a whole endpoint, with a deployment and a query after `/openai`.
        url = checked_url(self.config.base_url)
        return (
            re.sub(r"(/openai(/v1|/deployments|/responses)\b.*|(/openai)?(/v1)?)$", "", url)
            + "/openai"
        )
