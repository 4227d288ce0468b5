"""Azure OpenAI: OpenAI's dialects, at a deployment's own address."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from crabllm.providers.base import UpstreamRequest, checked_url
from crabllm.providers.openai import OpenAI

DEFAULT_VERSION = "2024-10-21"


class Azure(OpenAI):
    async def address(self, errand: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        path, version = self.paths[errand.endpoint], quote(self.config.api_version, safe="")
        undated = self.config.base_url.rstrip("/").endswith("/openai/v1") or path == "responses"
        if version in ("v1", "preview") or (undated and not version):
            url = f"{self.root}/v1/{path}" + "?api-version=preview" * (version == "preview")
        elif path == "responses":
            url = f"{self.root}/{path}?api-version={version}"
        else:
            deployment = f"{self.root}/deployments/{quote(errand.model, safe='')}"
            url = f"{deployment}/{path}?api-version={version or DEFAULT_VERSION}"
        return url, {"api-key": self.config.api_key}

    def _root(self) -> str:
        if not self.config.base_url:
            raise ValueError('needs a base_url, such as "https://my-resource.openai.azure.com".')
        return re.sub(r"(/openai)?(/v1)?$", "", checked_url(self.config.base_url)) + "/openai"
