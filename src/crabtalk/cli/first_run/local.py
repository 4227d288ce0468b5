"""A model on this machine: the best that fits and can be had, fetched with consent."""

import asyncio

import psutil

from crabllm import ConfigError, GatewayError, ProviderConfig
from crabllm.cli.progress import progress
from crabllm.providers.local import llama, model_store
from crabllm.providers.local.download import FetchError, Unavailable, size_text
from crabllm.providers.local.install import Install
from crabllm.providers.local.model_store import gguf_of
from crabllm.providers.local.models import KNOWN, RECOMMENDED, Model, suited_to
from crabllm.providers.local.pull import Pull
from crabtalk.cli.common import CliError
from crabtalk.cli.first_run.prompts import confirm, say
from crabtalk.config.home import Home

ALTERNATIVES = "Or export a provider's key (such as ANTHROPIC_API_KEY), or start Ollama."


def provider(home: Home, named: str, yes: bool) -> ProviderConfig:
    for pulled in model_store.pulled(home.root):
        if pulled.name == named and named not in KNOWN:
            return ProviderConfig(kind=pulled.kind, models=(named,))
    if named and named not in KNOWN:
        raise ConfigError(
            f"{home.config} names the model {named!r}, but no provider of it. Add a "
            f"[provider.NAME] table, or name a local model: {', '.join(KNOWN)}."
        )
    candidates = [KNOWN[named]] if named else suited_to(psutil.virtual_memory().total)
    try:
        model = _fetch_first_available(home, candidates, yes)
    except FetchError as error:
        instead = "a provider's key (such as ANTHROPIC_API_KEY) or Ollama would do instead"
        # The cause comes last, since it may end in a command to copy.
        raise CliError(f"No local model could be set up; {instead}. {error}") from None
    except GatewayError as error:
        raise ConfigError(f"{error}.") from None
    say(f"Using {model.name} on this machine. The first answer is the slowest.")
    if model not in RECOMMENDED:
        say(
            "This is a weak model: it manages one small step at a time and is often wrong. For a "
            "better one, export a provider's key or start Ollama, and delete [provider.local] "
            f"from {home.config}; or put the path of a larger .gguf file in its `models`."
        )
    return ProviderConfig(kind="llamacpp", models=(model.name,))


def _fetch_first_available(home: Home, candidates: list[Model], yes: bool) -> Model:
    for model in candidates[:-1]:
        try:
            return _fetch(home, model, yes)
        except Unavailable as error:
            say(f"Cannot get {model.name}: {error}")
    return _fetch(home, candidates[-1], yes)


def _fetch(home: Home, model: Model, yes: bool) -> Model:
    if program := llama.find(home.root):
        llama.remember(home.root, program)
    steps: list[Install | Pull] = [] if program else [Install.plan(home.root)]
    if not gguf_of(home.root, model.name).exists():
        steps.append(asyncio.run(Pull.plan(model, home.root)))
    if not steps:
        return model
    say("\n  ".join([f"To download into {home.root}:", *map(_described, steps)]))
    if not yes and not confirm("Go ahead?"):
        raise CliError(
            f"Nothing was downloaded. Run this again to choose afresh. {ALTERNATIVES}", 2
        )
    with progress() as report:
        for step in steps:
            asyncio.run(step.run(report))
    return model


def _described(step: Install | Pull) -> str:
    if isinstance(step, Install):
        return str(step)
    left = f", {size_text(step.remaining)} left" if step.remaining < step.size else ""
    weak = "" if step.model in RECOMMENDED else ", a weak model,"
    size = f"{size_text(step.size)}{left}"
    return f"{step.model.name}{weak} from Hugging Face, {step.model.repository} ({size})"
