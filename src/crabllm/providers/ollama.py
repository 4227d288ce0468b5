"""Ollama, through its OpenAI-compatible routes."""

import ipaddress
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

import msgspec

from crabllm.config import ProviderConfig
from crabllm.errors import Fault, GatewayError
from crabllm.providers.base import Resources, UpstreamRequest, api_root
from crabllm.providers.openai import PATHS, OpenAIProvider
from crabllm.providers.presets import Preset

LOAD_TIMEOUT_S = 300
MIN_WINDOW_TOKENS = 2048
SIGN, CJK = r"[!-/:-@\[-`{-~]", r"[\u3000-\u9fff]"
LETTER = r"[^\x00-&(-@\[-`{-\x7f\u3000-\u9fff]"
PIECE = re.compile(rf"{SIGN}?(?:{LETTER}{{1,20}}|{CJK}{{1,3}})|[0-9]{{1,3}}|{SIGN}+")
"""A word, three CJK characters or digits, or a run of signs. Tokenisers cut text more finely."""
NO_TOOLS = "Use a model for which `ollama show MODEL` lists tools."
RAISE_WINDOW = "Restart Ollama with a larger one, as in: OLLAMA_CONTEXT_LENGTH=32768 ollama serve"


class Ollama(OpenAIProvider):
    """A provider whose models run in Ollama."""

    local = True

    def __init__(
        self, name: str, config: ProviderConfig, preset: Preset, resources: Resources
    ) -> None:
        super().__init__(name, config, preset, resources)
        self.paths = {"chat": PATHS["chat"], "embeddings": PATHS["embeddings"]}

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        """Ollama cuts a prompt that is too long without a word, so a clear case is refused here."""
        if request.endpoint == "chat" and _surely_over(request.body, MIN_WINDOW_TOKENS):
            window = await self._real_window(request.model)
            if window and _surely_over(request.body, window):
                problem = f"the prompt is over its context window of {window} tokens"
                raise GatewayError(Fault.OVERFLOW, f"{problem}. {RAISE_WINDOW}")
        return await super().address(request)

    async def window(self, model: str) -> int | None:
        known = (await self._real_window(model), self.config.context_window)
        return min(filter(None, known), default=None)

    def explain_error(self, error: GatewayError) -> GatewayError:
        error = super().explain_error(error)
        if "does not support tools" in error.message:
            error.message += f" {NO_TOOLS}"
        return error

    async def _real_window(self, model: str) -> int | None:
        """Only a loaded model has one; a request with no prompt loads it."""
        api = f"{self.root.removesuffix('/v1')}/api"
        if (loaded := await self._loaded(api)) is None:
            return None
        name = _tagged(model)
        if name not in loaded:
            loading = msgspec.json.encode({"model": model, "stream": False})
            await self.look_up(f"{api}/generate", self.headers, loading, LOAD_TIMEOUT_S)
            loaded = await self._loaded(api) or {}
        return loaded.get(name) or None

    async def _loaded(self, api: str) -> dict[str, int] | None:
        try:
            models = (await self.look_up(f"{api}/ps", self.headers))["models"] or []
            return {_tagged(m["name"]): int(m.get("context_length") or 0) for m in models}
        except (LookupError, TypeError, ValueError, AttributeError):
            return None

    def _root(self) -> str:
        url = self.config.base_url or host_url(os.environ.get("OLLAMA_HOST", ""))
        return api_root(url, "v1")


def _surely_over(body: bytes, tokens: int) -> bool:
    """Bytes prove nothing: a token of Hindi, of escaped JSON or of indentation can take twenty."""
    if len(body) <= tokens:
        return False
    pieces = (piece for text in _texts(body) for piece in PIECE.finditer(text))
    with suppress(LookupError, TypeError, ValueError, AttributeError):  # Ollama names the fault.
        return any(islice(pieces, tokens, None))
    return False


def _texts(body: bytes) -> Iterator[str]:
    """What any chat template shows the model."""
    request = msgspec.json.decode(body)
    for message in request["messages"]:
        content = message.get("content") or ""
        yield from [content] if isinstance(content, str) else (p.get("text", "") for p in content)
        for call in message.get("tool_calls") or ():
            arguments = msgspec.json.decode(call["function"]["arguments"] or "{}")
            yield from (value for value in arguments.values() if isinstance(value, str))
    for tool in (tool["function"] for tool in request.get("tools") or ()):
        fields = (tool.get("parameters") or {}).get("properties") or {}
        yield from (each.get("description") or "" for each in (tool, *fields.values()))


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
