"""The page of local models. A download goes on when the page is closed."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec import Struct

from crabllm import extras
from crabllm.errors import Fault, GatewayError, invalid
from crabllm.providers.local import llama, model_store, sources
from crabllm.providers.local.download import FetchError, ProgressCallback
from crabllm.providers.local.install import Install
from crabllm.providers.local.pull import Pull
from crabllm.server.admin.editing import NameOnly, validated
from crabllm.server.exchange import Body

if TYPE_CHECKING:
    from crabllm.server.dash import Dashboard

MAX_DOWNLOADS = 8
SERVER = "llama-server"
log = logging.getLogger(__name__)


class Search(Struct, frozen=True):
    """A search for models to download."""

    query: str = ""
    kind: model_store.Runner = "llamacpp"


class Download:
    """A download that runs in the background, with its progress."""

    def __init__(self, work: Callable[[ProgressCallback], Awaitable[None]]) -> None:
        self.state: Body = {"step": "Starting", "done": 0, "size": None, "problem": ""}
        self.task = asyncio.create_task(self._run(work))

    @property
    def is_finished(self) -> bool:
        return self.task.done() and not self.state["problem"]

    async def _run(self, work: Callable[[ProgressCallback], Awaitable[None]]) -> None:
        try:
            await work(lambda step, done, size: self.state.update(step=step, done=done, size=size))
        except (FetchError, GatewayError) as error:
            self.state["problem"] = str(error)
        except Exception:
            log.exception("a download failed")
            self.state["problem"] = "It failed; see the gateway's log."


async def list_models(dash: Dashboard, body: Body) -> Body:
    home = dash.gateway.resources.home
    downloads = [{"name": name, **d.state} for name, d in _unfinished(dash).items()]
    return {
        "models": await asyncio.to_thread(model_store.pulled, home),
        "downloads": downloads,
        "to_install": ""
        if llama.find(home) or SERVER in dash.downloads
        else str(Install.plan(home)),
        "no_mlx": "" if extras.is_installed("mlx") else f"MLX {extras.advice('mlx')}",
    }


async def search(dash: Dashboard, body: Body) -> Body:
    asked = validated(body, Search)
    found, problem = await sources.search(asked.query, asked.kind)
    return {"found": found, "problem": problem}


async def pull(dash: Dashboard, body: Body) -> None:
    name = validated(body, NameOnly).name.strip()
    try:
        planned = await Pull.named(name, dash.gateway.resources.home)
    except FetchError as error:
        raise GatewayError(Fault.BAD_REQUEST, str(error)) from None
    _begin(dash, planned.model.name, planned.run)


async def install(dash: Dashboard, body: Body) -> None:
    _begin(dash, SERVER, Install.plan(dash.gateway.resources.home).run)


async def cancel(dash: Dashboard, body: Body) -> None:
    """What has come so far stays, so that the next pull goes on from there."""
    if download := dash.downloads.pop(validated(body, NameOnly).name, None):
        download.task.cancel()
        await asyncio.wait([download.task])


async def delete(dash: Dashboard, body: Body) -> None:
    await cancel(dash, body)
    try:
        await asyncio.to_thread(model_store.remove, dash.gateway.resources.home, body["name"])
    except OSError as error:
        raise invalid("name", f"could not be removed: {error.strerror}.") from None


def _begin(dash: Dashboard, name: str, work: Callable[[ProgressCallback], Awaitable[None]]) -> None:
    downloads = _unfinished(dash)
    if name not in downloads and len(downloads) >= MAX_DOWNLOADS:
        problem = f"There are {MAX_DOWNLOADS} downloads. Wait for one, or cancel one."
        raise GatewayError(Fault.BAD_REQUEST, problem, status=429)
    if name not in downloads or downloads[name].task.done():
        downloads[name] = Download(work)


def _unfinished(dash: Dashboard) -> dict[str, Download]:
    dash.downloads = {name: d for name, d in dash.downloads.items() if not d.is_finished}
    return dash.downloads
