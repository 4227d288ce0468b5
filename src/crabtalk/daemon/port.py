"""The gateway's port, open for as long as `[gateway]` asks for it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple

from crabllm import ConfigError
from crabllm.errors import StorageDown
from crabtalk.daemon.state import Daemon
from crabtalk.runtime.ticket import day_cap

log = logging.getLogger(__name__)
DASHBOARD_ADDRESS = "127.0.0.1:5635"


class Port(NamedTuple):
    """Where to listen, if anywhere, and whether a model call needs a key even on loopback."""

    address: str
    needs_key: bool


def wanted_port(daemon: Daemon) -> Port:
    """A port that was opened for the dashboard alone is no invitation to other programs."""
    settings = daemon.config.file.gateway
    if settings.dashboard and not settings.listen:
        return Port(DASHBOARD_ADDRESS, needs_key=True)
    return Port(settings.listen, needs_key=False)


async def keep_port(daemon: Daemon) -> None:
    daemon.runtime.setup.gateway.default_caps = lambda: (day_cap(daemon.config.file.limits),)
    while True:
        port, daemon.port_problem = wanted_port(daemon), ""
        try:
            async with _open(daemon, port):
                await _remember_keys(daemon)
                while wanted_port(daemon) == port:
                    await daemon.reloaded.wait()
                    await _remember_keys(daemon)
        except ConfigError as error:
            daemon.port_problem = f"[gateway] {error}"
            log.warning("%s", daemon.port_problem)
            daemon.port_settled.fire()
            await daemon.reloaded.wait()


async def _remember_keys(daemon: Daemon) -> None:
    try:
        await daemon.runtime.setup.gateway.remember_keys()
    except StorageDown as error:
        log.warning("cannot note that the gateway has keys: %s", error)


@asynccontextmanager
async def _open(daemon: Daemon, port: Port) -> AsyncIterator[None]:
    address, needs_key = port
    if not address:
        yield
        return
    from crabllm.server.running import bind, prepare, serve
    from crabtalk.daemon.dash import AgentDashboard
    from crabtalk.daemon.webhooks.inbound import Receiver

    gateway, stop = daemon.runtime.setup.gateway, asyncio.Event()
    with bind(address) as listener:
        await prepare(gateway)
        dashboard, receiver = AgentDashboard(daemon), partial(Receiver, daemon)
        serving = asyncio.create_task(
            serve(gateway, listener, stop, front=receiver, dashboard=dashboard, needs_key=needs_key)
        )
        place = f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
        daemon.dashboard_link = partial(dashboard.auth.link, place)
        daemon.port_settled.fire()
        try:
            yield
        finally:
            daemon.dashboard_link = None
            stop.set()
            with suppress(ConfigError):
                await serving
