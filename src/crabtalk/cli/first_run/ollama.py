"""A running Ollama, and the model in it that best suits an agent."""

import asyncio
import os
from contextlib import aclosing, closing
from typing import TypeVar

import msgspec
import psutil
from msgspec import Struct

from crabllm import GatewayError, ProviderConfig
from crabllm.providers.base import checked_url
from crabllm.providers.ollama import host_url
from crabllm.transport import HttpRequest, read_all
from crabllm.transport.direct import DirectTransport
from crabtalk.cli.first_run.prompts import say
from crabtalk.client.describe import one_line
from crabtalk.config.home import Home

MAX_REPLY_BYTES = 8 << 20
MAX_MODELS = 50
TIMEOUT_S = 3
T = TypeVar("T")


class OllamaModel(Struct):
    """One model in Ollama's list."""

    name: str
    size: int = 0
    remote_host: str = ""


class ModelList(Struct):
    """The answer of `/api/tags` and `/api/ps`."""

    models: list[OllamaModel] | None = None


class ModelDetails(Struct):
    """The answer of `/api/show`."""

    capabilities: list[str] | None = None
    template: str = ""


def provider(home: Home, named: str) -> ProviderConfig | None:
    url = host_url(os.environ.get("OLLAMA_HOST", ""))
    listing = _call(f"{url}/api/tags", ModelList)
    if listing is None:
        return None
    # Its cloud models would pass for local ones, and so for private and free.
    here = [model for model in listing.models or [] if not model.remote_host][:MAX_MODELS]
    loaded = {
        model.name for model in (_call(f"{url}/api/ps", ModelList) or ModelList()).models or []
    }
    memory = psutil.virtual_memory().total

    def merit(model: OllamaModel) -> tuple[bool, int]:
        return model.name in loaded, model.size if model.size < memory * 0.6 else -model.size

    ranked = sorted(here, key=merit, reverse=True)
    if named:
        names = [named for model in ranked if model.name in (named, f"{named}:latest")]
    else:
        names = [model.name for model in ranked if _calls_tools(url, model.name)]
    if not names:
        mend = f"ollama pull {named or 'qwen3.5'}"
        wanted = f"named {named!r}" if named else "that can call tools"
        say(f"Ollama is running at {url}, but has no model {wanted}. `{mend}` gets one.")
        return None
    say(f"Using {one_line(names[0], 200)} from Ollama at {url}. {home.config} can change that.")
    return ProviderConfig(base_url=url, models=(names[0],))


def _calls_tools(url: str, model: str) -> bool:
    shown = _call(f"{url}/api/show", ModelDetails, {"model": model}) or ModelDetails()
    if shown.capabilities is None:  # An older Ollama.
        return ".Tools" in shown.template
    return {"completion", "tools"} <= set(shown.capabilities)


def _call(url: str, shape: type[T], body: object = None) -> T | None:
    request = HttpRequest(
        url,
        {"content-type": "application/json"},
        body=msgspec.json.encode(body) if body else b"",
        method="POST" if body else "GET",
        timeout=TIMEOUT_S,
    )
    try:
        return msgspec.json.decode(asyncio.run(_fetch(request)), type=shape)
    except (GatewayError, ValueError):
        return None


async def _fetch(request: HttpRequest) -> bytes:
    """The reply's body, or nothing if it is not a success."""
    checked_url(request.url)
    # No proxy: this is nearly always the same machine or the next room.
    async with aclosing(DirectTransport()) as transport:
        with closing(await transport.send(request)) as response:
            return await read_all(response, MAX_REPLY_BYTES) if response.status == 200 else b""
