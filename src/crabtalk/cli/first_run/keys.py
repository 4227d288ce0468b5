"""A provider's key, from the environment or pasted."""

import asyncio
import os
import re
from contextlib import aclosing

from msgspec.structs import replace

from crabllm import (
    Fault,
    GatewayError,
    Message,
    ProviderConfig,
    Request,
)
from crabllm.providers import make_provider
from crabllm.providers.base import Resources
from crabllm.providers.listing import known_models, most_like
from crabllm.providers.presets import PRESETS, providers_in
from crabtalk.cli.first_run.prompts import ask_secret, choose, confirm, say
from crabtalk.cli.trial import try_provider
from crabtalk.client.describe import one_line
from crabtalk.config.home import Home

DECLINED = "# With no [provider.NAME] table here, providers' keys come from the environment.\n"
MAX_OFFERED = 20


def offer_to_save(home: Home, found: dict[str, ProviderConfig]) -> dict[str, ProviderConfig]:
    """All or none, since the environment is not searched once any provider is configured."""
    if home.config.exists():
        return {}
    say(f"The environment holds a key for {' and for '.join(found)}.")
    if confirm(f"Save to {home.keys}, which only you can read, for use from anywhere?"):
        return found
    with home.config.open("a") as file:  # That the file exists is what stops the question.
        file.write(DECLINED)
    return {}


def ask_for_key(home: Home, model: str) -> dict[str, ProviderConfig]:
    services = [p for p in PRESETS.values() if p.key_variable and p.default_model]
    preset = services[choose("Whose key is it?", [service.name for service in services])]
    while True:
        key = ask_secret("Paste the key (it is not shown): ")
        if not re.fullmatch(r"[!-~]{1,4096}", key):
            say("A key is one word of plain letters, digits and signs. Try again.")
            continue
        provider = providers_in({**os.environ, preset.key_variable: key})[preset.name]
        provider = _starting_with(model or preset.default_model, provider)
        error = asyncio.run(_test_key(home, preset.name, provider))
        if error and error.fault is Fault.AUTH:
            say(f"{preset.name} refused that key. Try again.")
            continue
        while error and error.fault is Fault.UNKNOWN_MODEL and not model:
            other = _choose_another_model(home, preset.name, provider)
            if not other:
                break
            provider = _starting_with(other, provider)
            error = asyncio.run(_test_key(home, preset.name, provider))
        if error:
            say(f"Warning: the key could not be checked. {error}")
        say(f"Using {provider.models[0]}. The key is kept in {home.keys}.")
        return {preset.name: provider}


def _starting_with(model: str, provider: ProviderConfig) -> ProviderConfig:
    return replace(provider, models=(model, *provider.models[1:]))


def _choose_another_model(home: Home, name: str, provider: ProviderConfig) -> str:
    """Empty if the service lists no other, or the person wants none of them."""
    refused = provider.models[0]
    listed = most_like(refused, asyncio.run(_listed(home, name, provider)), "")
    offered = [model for model in listed if model != refused][:MAX_OFFERED]
    if not offered:
        return ""
    options = [*(one_line(model, 200) for model in offered), "None of these"]
    position = choose(f"{name} does not serve {refused}. Which of its models, then?", options)
    return offered[position] if position < len(offered) else ""


async def _listed(home: Home, name: str, provider: ProviderConfig) -> tuple[str, ...]:
    async with aclosing(Resources(home.root)) as resources:
        return await known_models(make_provider(name, provider, resources))


async def _test_key(home: Home, name: str, provider: ProviderConfig) -> GatewayError | None:
    request = Request(model=provider.models[0], messages=(Message.of("user", "Hi"),), max_tokens=16)
    try:
        await try_provider(home, name, provider, request, "first run")
    except GatewayError as error:
        return error
    return None
