"""Ask a provider which models it has. That costs nothing, and so also serves as a check."""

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
