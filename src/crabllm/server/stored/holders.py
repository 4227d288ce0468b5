"""Chooses the provider that a file is uploaded to."""

from crabllm.calls import Deployment
from crabllm.errors import invalid
from crabllm.providers.openai import OpenAIProvider
from crabllm.routing.table import candidates
from crabllm.server.stored.request import StoredRequest

KNOWN_TO_STORE = ("openai", "azure")


async def holder_for(request: StoredRequest, model: str) -> Deployment:
    """The first provider of `model` that takes files. With no model, the key's first such one."""
    if model:
        table, request.call.model = request.gateway.table, model
        await table.consult_lists(model)
        found = candidates(table, {}, request.call, request.key, False).models[0]
    else:
        found = [Deployment(provider, "") for provider in request.providers()]
    able = [each for each in found if isinstance(each.provider, OpenAIProvider)]
    if not able:
        whose = f"names {model[:200]!r}, which has" if model else "is not given, and this key has"
        raise invalid("model", f"{whose} no provider of the kind openai, azure or custom.")
    return next((each for each in able if each.provider.preset.name in KNOWN_TO_STORE), able[0])
