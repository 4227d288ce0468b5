"""Providers are asked for their lists of models, which costs nothing."""

import asyncio
from contextlib import aclosing

from crabllm import Fault, GatewayError
from crabllm.errors import Unsupported
from crabllm.providers import ProviderPluginError, make_provider
from crabllm.providers.base import Provider, Resources
from crabllm.providers.listing import list_models
from crabllm.providers.llamacpp import LlamaCpp
from crabtalk.cli.doctor.finding import Findings, Status
from crabtalk.config.home import Home
from crabtalk.config.load import Config

FATAL = (Fault.AUTH, Fault.QUOTA, Fault.UNREACHABLE, Fault.TIMEOUT)


async def providers(home: Home, config: Config) -> Findings:
    async with aclosing(Resources(home.root)) as resources:
        made = []
        for name, settings in config.gateway.providers.items():
            try:
                made.append(make_provider(name, settings, resources))
            except ProviderPluginError as error:
                yield "providers", "broken", str(error)
        for status, words in await asyncio.gather(*map(_check, made)):
            yield "providers", status, words


async def _check(provider: Provider) -> tuple[Status, str]:
    name, named = provider.name, [model for model in provider.config.models if "*" not in model]
    if not provider.config.models:
        return "warning", f'{name} serves nothing. Give it `models = ["NAME"]`.'
    try:
        if isinstance(provider, LlamaCpp) and provider.managed:
            for model in named:
                provider.launch(model)
            return "ok", f"{name} has its program and its models."
        listed = await list_models(provider)
    except Unsupported:
        return "ok", f"{name} is set up, but was not asked. Test it in `crabtalk dash`."
    except GatewayError as error:
        fatal = error.fault in FATAL or provider.local
        if fatal or error.fault.retryable:
            return "broken" if fatal else "warning", provider.attribute_error(error).message
        return "warning", f"{name} answers, but lists no models. Test it in `crabtalk dash`."
    # An undated name often stands for a dated one, and Ollama adds a tag.
    if unknown := [m for m in named if not any(each.startswith(m) for each in listed)]:
        return "warning", f"{name} answers, but does not list {', '.join(unknown)}. Check the name."
    return "ok", f"{name} answers, and lists its models."
