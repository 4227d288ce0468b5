"""One small real call to a provider, made by this process on the daemon's cap for the day."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from crabllm import Caller, Cap, Fault, GatewayConfig, GatewayError, ProviderConfig, Reply, Request
from crabllm.config import Pricing
from crabllm.providers.presets import preset_for
from crabtalk.client import Client, DaemonError
from crabtalk.config.home import Home
from crabtalk.protocol import pb

TIMEOUT_S = 20
LOCAL_TIMEOUT_S = 300
LOCAL_KINDS = ("ollama", "llamacpp", "mlx")
MAX_USD = 0.05
MAX_TOKENS = 2000


async def try_provider(
    home: Home,
    name: str,
    provider: ProviderConfig,
    request: Request,
    job: str,
    pricing: Mapping[str, Pricing] | None = None,
) -> Reply:
    """Raises `GatewayError`. The daemon need not have this provider, or its key."""
    from crabllm import Gateway

    daemon = Client(home.root)
    wanted = pb.ReserveSpendingMsg(
        model=request.model, job=job, usd=MAX_USD, tokens=MAX_TOKENS, seconds=LOCAL_TIMEOUT_S * 2
    )
    try:
        grant = (await daemon.request(reserve_spending=wanted)).spending_grant
    except DaemonError as error:
        raise GatewayError(Fault.BUDGET, str(error)) from None

    spent = pb.UsageRow()
    try:
        if not (grant.usd and grant.tokens):
            raise GatewayError(Fault.BUDGET, "The day's cap has been reached.")
        is_local = preset_for(name, provider).kind in LOCAL_KINDS
        timeout = LOCAL_TIMEOUT_S if is_local else TIMEOUT_S
        config = GatewayConfig(
            providers={name: replace(provider, max_retries=0, timeout=timeout)},
            pricing=dict(pricing or {}),
        )
        caller = Caller(caps=(Cap("day", grant.usd, grant.tokens),))
        async with Gateway(config, home=home.root) as gateway:
            reply = await gateway.complete(request, caller=caller)
        spent = pb.UsageRow(
            prompt_tokens=reply.usage.prompt,
            completion_tokens=reply.usage.output,
            cost_usd=reply.cost_usd or 0,
        )
        return reply
    finally:
        with suppress(DaemonError):  # A daemon that has stopped has charged all that it held.
            await daemon.request(settle_spending=pb.SettleSpendingMsg(id=grant.id, spent=spent))
