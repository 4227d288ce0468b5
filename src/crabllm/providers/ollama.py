"""Ollama, and the context window that each of its models is given."""

import ipaddress
import os
import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crabllm.chat import Event, Request
from crabllm.config import ProviderConfig
from crabllm.dialects import Quirks, Target
from crabllm.dialects.ollama import UPSTREAM
from crabllm.errors import Fault, GatewayError
from crabllm.lru import LRUCache
from crabllm.providers.base import Provider, Resources, UpstreamRequest, api_root
from crabllm.providers.openai import bearer
from crabllm.providers.presets import Preset

LOAD_TIMEOUT_S = 300
SMALL_DEFAULT_TOKENS = 4096
"""Ollama's own window on most machines, which an agent's first few steps would fill."""
RAISED_DEFAULT_TOKENS = 16_384
NO_TOOLS = "Use a model for which `ollama show MODEL` lists tools."
RAISE_WINDOW = "This provider's context_window sets the window, up to the model's own limit."


class ModelDetails(Struct):
    """The answer of `/api/show`."""

    model_info: dict[str, Any] | None = None
    parameters: str = ""
    remote_host: str = ""

    @property
    def trained_window(self) -> int | None:
        info = self.model_info or {}
        window = info.get(f"{info.get('general.architecture')}.context_length")
        return window if isinstance(window, int) and window > 0 else None

    @property
    def modelfile_window(self) -> int | None:
        found = re.search(r"^num_ctx\s+(\d{1,9})$", self.parameters, re.MULTILINE)
        return int(found[1]) if found else None


class Ollama(Provider):
    """A provider whose models run in Ollama."""

    local = True
    dialect = UPSTREAM

    def __init__(
        self, name: str, config: ProviderConfig, preset: Preset, resources: Resources
    ) -> None:
        super().__init__(name, config, preset, resources)
        url = config.base_url or host_url(os.environ.get("OLLAMA_HOST", ""))
        self.root = api_root(url, "v1").removesuffix("/v1").removesuffix("/api")
        self.paths = {"chat": "api/chat", "embeddings": "api/embed"}
        self.headers = bearer(config.api_key)
        self._windows: LRUCache[str, int] = LRUCache(1024)

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        return f"{self.root}/{self.paths[request.endpoint]}", self.headers

    def quirks(self, model: str) -> Quirks:
        return replace(super().quirks(model), thinks_unasked=True, forces_calls="never")

    async def stream(self, request: Request, target: Target) -> AsyncGenerator[list[Event]]:
        target = replace(target, window=await self.window(request.model))
        async with aclosing(super().stream(request, target)) as bursts:
            async for burst in bursts:
                yield burst

    async def window(self, model: str) -> int | None:
        """Chosen once for each model, since Ollama loads a model again when its window changes."""
        if window := self._windows.get(_tagged(model)):
            return window
        details = await self._details(model)
        if details is None:  # The call itself will say what is wrong.
            return self.config.context_window
        window = self.config.context_window or details.modelfile_window
        if details.remote_host or f".{urlsplit(self.root).hostname}".endswith(".ollama.com"):
            window = window or details.trained_window
        elif not window:
            own = await self._own_window(model)
            window = own if own > SMALL_DEFAULT_TOKENS else RAISED_DEFAULT_TOKENS
        if window:
            window = min(window, details.trained_window or window)
            self._windows.put(_tagged(model), window)
        return window

    def explain_error(self, error: GatewayError) -> GatewayError:
        error = super().explain_error(error)
        if "does not support tools" in error.message:
            error.message += f" {NO_TOOLS}"
        elif error.fault is Fault.OVERFLOW:
            error.message += f" {RAISE_WINDOW}"
        return error

    async def _details(self, model: str) -> ModelDetails | None:
        asking = msgspec.json.encode({"model": model})
        shown = await self.look_up(f"{self.root}/api/show", self.headers, asking)
        try:
            return msgspec.convert(shown, ModelDetails)
        except msgspec.ValidationError:
            return None

    async def _own_window(self, model: str) -> int:
        """What Ollama would choose, or 0. It tells only of a loaded model."""
        if _tagged(model) not in (loaded := await self._loaded()):
            no_prompt = msgspec.json.encode({"model": model, "stream": False})
            await self.look_up(f"{self.root}/api/generate", self.headers, no_prompt, LOAD_TIMEOUT_S)
            loaded = await self._loaded()
        return loaded.get(_tagged(model), 0)

    async def _loaded(self) -> dict[str, int]:
        try:
            models = (await self.look_up(f"{self.root}/api/ps", self.headers))["models"] or []
            return {_tagged(m["name"]): int(m.get("context_length") or 0) for m in models}
        except (LookupError, TypeError, ValueError, AttributeError):
            return {}


def _tagged(model: str) -> str:
    return (model if ":" in model else f"{model}:latest").lower()


def host_url(setting: str) -> str:
    """The URL that Ollama's own client makes of `$OLLAMA_HOST`."""
    scheme, _, rest = setting.strip().strip("\"'").strip().rpartition("://")
    if not scheme and rest == "ollama.com":
        scheme = "https"
    host, _, path = rest.partition("/")
    port = {"http": 80, "https": 443}.get(scheme, 11434)
    if parts := re.fullmatch(r"(\[.*\]|[^:]*):([^:]*)", host):
        host = parts[1]
        if re.fullmatch(r"[0-9]{1,5}", parts[2]) and int(parts[2]) < 65536:
            port = int(parts[2])
    with suppress(ValueError):
        ip = ipaddress.ip_address(host.strip("[]") or "127.0.0.1")
        # An address to listen on everywhere is reached through loopback.
        loopback = "127.0.0.1" if ip.version == 4 else "::1"
        host = loopback if ip.is_unspecified else str(ip)
        host = host if ip.version == 4 else f"[{host}]"
    return f"{scheme or 'http'}://{host}:{port}/{path}".rstrip("/")
