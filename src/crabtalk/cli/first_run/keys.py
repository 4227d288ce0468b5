"""A provider's key, from the environment or pasted."""

import asyncio
import os
import re
from contextlib import suppress

from msgspec.structs import replace

from crabllm import (
    Caller,
    Cap,
    Fault,
    GatewayConfig,
    GatewayError,
    Message,
    ProviderConfig,
    Request,
)
from crabllm.providers.presets import PRESETS, providers_in
from crabtalk.cli.first_run.prompts import ask_secret, choose, confirm, say
from crabtalk.client import Client, DaemonError
from crabtalk.config.home import Home
from crabtalk.protocol import pb

DECLINED = "# With no [provider.NAME] table here, providers' keys come from the environment.\n"
TRIAL_TIMEOUT_S = 20
TRIAL_USD = 0.05
TRIAL_TOKENS = 2000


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
        provider = replace(provider, models=(model or preset.default_model,))
        error = asyncio.run(_test_key(home, preset.name, provider))
        if error and error.fault is Fault.AUTH:
            say(f"{preset.name} refused that key. Try again.")
            continue
        if error:
            say(f"Warning: the key could not be checked. {error}")
        say(f"Using {provider.models[0]}. The key is kept in {home.keys}.")
        return {preset.name: provider}


async def _test_key(home: Home, name: str, provider: ProviderConfig) -> GatewayError | None:
    """The daemon does not have the key yet, so the call is made here, on its day's cap."""
    from crabllm import Gateway

    daemon = Client(home.root)
    model = provider.models[0]
    wanted = pb.ReserveSpendingMsg(
        model=model,
        job="first run",
        usd=TRIAL_USD,
        tokens=TRIAL_TOKENS,
        seconds=TRIAL_TIMEOUT_S * 3,
    )
    try:
        grant = (await daemon.request(reserve_spending=wanted)).spending_grant
    except DaemonError as error:
        return GatewayError(Fault.TRANSIENT, str(error))
    if not (grant.usd and grant.tokens):
        return GatewayError(Fault.BUDGET, "The day's cap has been reached.")

    config = GatewayConfig(
        providers={name: replace(provider, max_retries=0, timeout=TRIAL_TIMEOUT_S)}
    )
    request = Request(model=model, messages=(Message.of("user", "Hi"),), max_tokens=16)
    caller = Caller(caps=(Cap("day", grant.usd, grant.tokens),))
    spent = pb.UsageRow()
    try:
        async with Gateway(config, home=home.root) as gateway:
            reply = await gateway.complete(request, caller=caller)
        spent = pb.UsageRow(
            prompt_tokens=reply.usage.prompt,
            completion_tokens=reply.usage.output,
            cost_usd=reply.cost_usd or 0,
        )
    except GatewayError as error:
        return error
    finally:
        with suppress(DaemonError):  # A daemon that has stopped has charged all that it held.
            await daemon.request(settle_spending=pb.SettleSpendingMsg(id=grant.id, spent=spent))
    return None
