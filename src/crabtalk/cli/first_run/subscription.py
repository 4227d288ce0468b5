"""A `claude` or a `codex` on this machine that is logged in with a subscription."""

import asyncio
from contextlib import aclosing, suppress

from msgspec.structs import replace

from crabllm import GatewayError, ProviderConfig
from crabllm.providers import make_provider
from crabllm.providers.base import Resources
from crabllm.providers.subscription.provider import SubscriptionProvider
from crabtalk.cli.first_run.prompts import choose, say
from crabtalk.config.home import Home

PLANS = {"claude-cli": "Claude", "codex-cli": "ChatGPT"}


def offer(home: Home, named: str) -> dict[str, ProviderConfig]:
    """Empty if there is none, or the person wants another way."""
    found = asyncio.run(_logged_in(home, named))
    if not found:
        return {}
    options = [
        f"Use my {PLANS[kind]} subscription, through `{kind.removesuffix('-cli')}`"
        for kind in found
    ]
    position = choose("A subscription that you already have can be used.", [*options, "No, thanks"])
    if position == len(found):
        return {}
    kind = list(found)[position]
    say(f"Using {named or found[kind].models[0]}. It counts against your plan's limits.")
    return {kind: found[kind]}


async def _logged_in(home: Home, named: str) -> dict[str, ProviderConfig]:
    """If the settings name a model, only those that have it."""
    found = {}
    async with aclosing(Resources(home.root)) as resources:
        for kind in PLANS:
            config = ProviderConfig(kind=kind)
            provider = make_provider(kind, config, resources)
            assert isinstance(provider, SubscriptionProvider)
            with suppress(GatewayError):
                models = (
                    await provider.offered_models() if await provider.has_subscription() else ()
                )
                if models and (not named or named in models):
                    found[kind] = replace(config, models=models)
    return found
