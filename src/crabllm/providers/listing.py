"""Ask a provider which models it has. That costs nothing, and so also serves as a check."""

from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.providers.base import Provider, UpstreamRequest

KINDS = ("openai", "custom", "ollama", "anthropic", "google")
TIMEOUT_S = 10
MAX_MODELS = 5000


async def list_models(provider: Provider) -> tuple[str, ...]:
    """Raises `GatewayError`: `Unsupported` if its kind has no list."""
    kind = provider.config.kind or provider.preset.kind
    if kind not in KINDS:
        raise Unsupported(f"a provider of kind {kind} cannot list its models")
    url, headers = await provider.address(UpstreamRequest("chat", "", b""))
    url = url.removesuffix(provider.paths["chat"]).removesuffix("models/:")
    query = {"anthropic": "?limit=1000", "google": "?pageSize=1000"}.get(kind, "")
    match await provider.ask(f"{url}models{query}", headers, timeout=TIMEOUT_S):
        case {"data": list(listed)} | {"models": list(listed)} | list(listed):
            names = (m.get("id") or m.get("name") for m in listed if isinstance(m, dict))
            # A name with a star would be read as a pattern, and capture other providers' models.
            usable = (n for n in names if isinstance(n, str) and n and "*" not in n)
            prefix = "models/" if kind == "google" else ""
            return tuple(dict.fromkeys(name.removeprefix(prefix) for name in usable))[:MAX_MODELS]
    raise GatewayError(Fault.BAD_REQUEST, "its reply is not a list of models")
