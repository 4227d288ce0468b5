"""A running Ollama, and the model in it that best suits an agent."""

import http.client
import os
import urllib.request
from typing import TypeVar

import msgspec
import psutil
from msgspec import Struct

from crabllm import ProviderConfig
from crabllm.providers.ollama import host_url
from crabtalk.cli.first_run.talk import say
from crabtalk.client.describe import one_line
from crabtalk.config.home import Home

MAX_REPLY_BYTES = 8 << 20
MAX_MODELS = 50
PATIENCE = 3
T = TypeVar("T")


class Listed(Struct):
    name: str
    size: int = 0
    remote_host: str = ""


class Listing(Struct):
    models: list[Listed] | None = None


class Shown(Struct):
    capabilities: list[str] | None = None
    template: str = ""


def provider(home: Home, named: str) -> ProviderConfig | None:
    url = host_url(os.environ.get("OLLAMA_HOST", ""))
    listing = _call(f"{url}/api/tags", Listing)
    if listing is None:
        return None
    # Its cloud models would pass for local ones, and so for private and free.
    here = [model for model in listing.models or [] if not model.remote_host][:MAX_MODELS]
    loaded = {model.name for model in (_call(f"{url}/api/ps", Listing) or Listing()).models or []}
    memory = psutil.virtual_memory().total

    def merit(model: Listed) -> tuple[bool, int]:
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
    shown = _call(f"{url}/api/show", Shown, {"model": model}) or Shown()
    if shown.capabilities is None:  # An older Ollama.
        return ".Tools" in shown.template
    return {"completion", "tools"} <= set(shown.capabilities)


def _call(url: str, shape: type[T], body: object = None) -> T | None:
    # No proxy: this is nearly always the same machine or the next room.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    data = msgspec.json.encode(body) if body else None
    try:
        request = urllib.request.Request(url, data, {"content-type": "application/json"})
        with opener.open(request, timeout=PATIENCE) as reply:
            return msgspec.json.decode(reply.read(MAX_REPLY_BYTES), type=shape)
    except (OSError, ValueError, http.client.HTTPException):
        return None
