"""Ask a provider which models it has. That costs nothing, and so also serves as a check."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from difflib import SequenceMatcher

from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.providers.base import Provider, UpstreamRequest

ROUTES = {
    "openai": "models",
    "custom": "models",
    "ollama": "api/tags",
    "anthropic": "models?limit=1000",
    "google": "models?pageSize=1000",
}
TIMEOUT_S = 10
MAX_MODELS = 5000
LIST_TTL_S = 60
NO_CHAT = re.compile(
    r"embed|rerank|whisper|transcribe|tts|dall-e|image|moderation|guard|realtime|audio|sora|veo-",
    re.IGNORECASE,
)
VERSION = re.compile(r"\d+([.-]\d+)*")


async def list_models(provider: Provider) -> tuple[str, ...]:
    """Raises `GatewayError`: `Unsupported` if its kind has no list."""
    kind = provider.config.kind or provider.preset.kind
    if kind not in ROUTES:
        raise Unsupported(f"a provider of kind {kind} cannot list its models")
    url, headers = await provider.address(UpstreamRequest("chat", "", b""))
    url = url.removesuffix(provider.paths["chat"]).removesuffix("models/:")
    match await provider.ask(url + ROUTES[kind], headers, timeout=TIMEOUT_S):
        case {"data": list(listed)} | {"models": list(listed)} | list(listed):
            names = (m.get("id") or m.get("name") for m in listed if isinstance(m, dict))
            # A name with a star would be read as a pattern, and capture other providers' models.
            usable = (n for n in names if isinstance(n, str) and n and "*" not in n)
            prefix = "models/" if kind == "google" else ""
            return tuple(dict.fromkeys(name.removeprefix(prefix) for name in usable))[:MAX_MODELS]
    raise GatewayError(Fault.BAD_REQUEST, "its reply is not a list of models")


async def known_models(provider: Provider) -> tuple[str, ...]:
    """Its list, asked for at most once a minute. While it cannot be had, the last one stands."""
    async with provider.listing_lock:
        if time.monotonic() - provider.listed_at > LIST_TTL_S:
            with suppress(GatewayError):
                provider.listed = await list_models(provider)
            provider.listed_at = time.monotonic()
    return provider.listed


def most_like(model: str, listed: Iterable[str], usual: str) -> list[str]:
    """The chat models in `listed`: `usual` first, then by likeness of name, then newest first."""

    def merit(name: str) -> tuple[bool, float, list[int]]:
        likeness = SequenceMatcher(None, VERSION.sub("0", model), VERSION.sub("0", name)).ratio()
        return name == usual, likeness, [int(number) for number in re.findall(r"\d{1,9}", name)]

    return sorted((name for name in listed if not NO_CHAT.search(name)), key=merit, reverse=True)
