"""Providers that are added while the gateway runs."""

import re
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import asdict, replace

from crabllm.config import ProviderConfig
from crabllm.errors import ConfigError, Fault, GatewayError, Unsupported, invalid
from crabllm.gateway import Gateway
from crabllm.providers import base, make_provider
from crabllm.providers.listing import list_models
from crabllm.providers.presets import preset_for
from crabllm.registry import PROVIDER, stored
from crabllm.server.admin.editing import DocumentCollection, Name, Source, created, patched

MASK = "****"


class NewProvider(ProviderConfig, frozen=True, kw_only=True):
    """A provider to add."""

    name: Name


class Provider(ProviderConfig, frozen=True, kw_only=True, omit_defaults=False):
    """A provider, with its secrets masked."""

    name: str
    source: Source


async def list_providers(gateway: Gateway) -> list[Provider]:
    """List the providers, with their secrets masked."""
    dynamic = stored(await gateway.storage.documents(), PROVIDER, ProviderConfig)
    configured = gateway.config.providers
    return [
        *(shown(name, config, "config") for name, config in configured.items()),
        *(shown(name, config, "dynamic") for name, config in dynamic if name not in configured),
    ]


async def get_provider(gateway: Gateway, name: str) -> Provider:
    """Show one provider."""
    if found := next((p for p in await list_providers(gateway) if p.name == name), None):
        return found
    raise _collection(gateway).missing()


async def create_provider(gateway: Gateway, body: dict[str, Any]) -> Provider:
    """Add a provider. With no `models`, it is asked which it has."""
    settings, collection = asdict(created(body, NewProvider)), _collection(gateway)
    name = settings.pop("name")
    await collection.require_vacant(name)
    config = await completed(gateway, name, ProviderConfig(**settings))
    await collection.add(name, config)
    return shown(name, config, "dynamic")


async def update_provider(gateway: Gateway, name: str, patch: dict[str, Any]) -> Provider:
    """Change a provider by JSON Merge Patch. Null for `models` asks it again which it has."""

    async def edit(document: bytes) -> ProviderConfig:
        config = msgspec.json.decode(document, type=ProviderConfig)
        changed = patched(config, shown(name, config, "dynamic"), patch)
        return await completed(gateway, name, changed)

    return shown(name, await _collection(gateway).change(name, edit), "dynamic")


async def delete_provider(gateway: Gateway, name: str) -> None:
    """Remove a provider. Its calls under way finish."""
    await _collection(gateway).remove(name)


def _collection(gateway: Gateway) -> DocumentCollection:
    return DocumentCollection(gateway.storage, PROVIDER, gateway.config.providers)


async def completed(gateway: Gateway, name: str, config: ProviderConfig) -> ProviderConfig:
    config = replace(
        config, **{field: getattr(config, field).strip() for field in base.SECRET_FIELDS}
    )
    for field in ("base_url", "proxy"):
        try:
            _ = urlsplit(getattr(config, field)).port
        except ValueError:
            raise invalid(field, 'must be a URL, such as "http://localhost:8080/v1".') from None
    try:
        provider = make_provider(
            name, gateway.registry.with_secrets(name, config), gateway.resources
        )
    except ConfigError as error:
        raise GatewayError(Fault.BAD_REQUEST, gateway.registry.redact(str(error))) from None
    return config if config.models else replace(config, models=await _discovered(provider))


async def _discovered(provider: base.Provider) -> tuple[str, ...]:
    try:
        if models := await list_models(provider):
            return models
        why = "Check its base_url, or list the models."
    except Unsupported as error:
        raise invalid("models", f"is required, since {error.message}.") from None
    except GatewayError as error:
        why = provider.attribute_error(error).message
    raise invalid("models", f"is empty, and the provider did not list any. {why}")


def shown(name: str, config: ProviderConfig, source: Source) -> Provider:
    fields = asdict(replace(config, kind=config.kind or preset_for(name, config).kind))
    fields |= {field: _masked(fields[field]) for field in base.SECRET_FIELDS}
    fields |= {field: _masked_url(fields[field]) for field in ("base_url", "proxy")}
    fields["headers"] = {name: _masked(value) for name, value in config.headers.items()}
    if config.timeout and config.timeout % 1 == 0:
        fields["timeout"] = int(config.timeout)  # The original crabctl cannot read 30.0.
    return Provider(name=name, source=source, **fields)


def _masked(secret: str) -> str:
    if not secret:
        return ""
    return MASK + secret[-4:] if len(secret) >= 24 else MASK


def _masked_url(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*(?=@)|(?<=\?).+", MASK, url)
