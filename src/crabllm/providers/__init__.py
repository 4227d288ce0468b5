"""Providers: one kind a file, each knowing its URLs, its authentication and its dialect."""

from importlib import import_module

from crabllm.config import ProviderConfig
from crabllm.errors import ConfigError
from crabllm.providers.base import Provider, Resources
from crabllm.providers.presets import preset_for

# Imported on demand, so that a kind nobody configured costs nothing.
KINDS = {
    "openai": "openai.OpenAIProvider",
    "custom": "openai.OpenAIProvider",
    "ollama": "ollama.Ollama",
    "anthropic": "anthropic.AnthropicProvider",
    "google": "google.Google",
    "azure": "azure.Azure",
    "bedrock": "bedrock.Bedrock",
    "llamacpp": "llamacpp.LlamaCpp",
    "mlx": "mlx.Mlx",
}


def make_provider(name: str, config: ProviderConfig, resources: Resources) -> Provider:
    try:
        preset = preset_for(name, config)
        if config.api == "responses" and preset.kind not in ("openai", "azure", "custom"):
            raise ValueError('api = "responses" is for the kinds openai, azure and custom.')
        module, _, class_name = KINDS[config.kind or preset.kind].partition(".")
        kind: type[Provider] = getattr(import_module(f"{__name__}.{module}"), class_name)
        return kind(name, config, preset, resources)
    except ValueError as error:
        raise ConfigError(f"provider {name!r}: {error}") from None
