"""Listen, serve, and drain."""

import asyncio
import logging
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.utils import formatdate

import uvicorn
from uvicorn.server import ServerState

from crabllm.errors import ConfigError, StorageDown
from crabllm.gateway import Gateway
from crabllm.server.app import App
from crabllm.server.body_limit import BodyPool
from crabllm.server.dash import Dashboard
from crabllm.server.deadlines import DeadlineProtocol
from crabllm.server.exchange import Application, with_body_limit
from crabllm.server.metrics import Metrics
from crabllm.transport import is_loopback

log = logging.getLogger(__name__)
BACKLOG = 2048
IDLE_CONNECTION_TIMEOUT_S = 75
"""Longer than clients and load balancers keep one, so that they are the ones to close it."""


class DateHeaderState(ServerState):
    """Makes the `Date` header on demand. uvicorn would wake ten times a second for it."""

    _second, _headers = 0, list[tuple[bytes, bytes]]()

    @property
    def default_headers(self) -> list[tuple[bytes, bytes]]:
        if (second := int(time.time())) != self._second:
            self._second = second
            self._headers = [(b"date", formatdate(second, usegmt=True).encode())]
        return self._headers

    @default_headers.setter
    def default_headers(self, _: object) -> None:
        pass


class EmbeddedServer(uvicorn.Server):
    """Serves until `stop` is set, and sleeps while nobody calls."""

    def __init__(self, config: uvicorn.Config, stop: asyncio.Event) -> None:
        super().__init__(config)
        self.server_state, self._stop = DateHeaderState(), stop

    async def main_loop(self) -> None:
        await self._stop.wait()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Signals belong to the program that we run in.


def bind(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not host or not (port.isascii() and port.isdigit()) or int(port) > 65_535:
        raise ConfigError(f'cannot listen on {address!r}: write HOST:PORT, as in "127.0.0.1:5632".')
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host.strip("[]"), int(port)), family=family, backlog=BACKLOG
        )
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise ConfigError(
            f"cannot listen on {address}: {reason}. Choose another address."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def prepare(gateway: Gateway) -> None:
    """Until its storage is read, a gateway cannot know whether it has keys."""
    try:
        await gateway.storage.open()
        await gateway.remember_keys()
    except StorageDown as error:
        raise ConfigError(error.message) from None


async def serve(
    gateway: Gateway,
    listener: socket.socket,
    stop: asyncio.Event,
    *,
    worker: int | None = None,
    front: Callable[[Application], Application] = lambda app: app,
    dashboard: Dashboard | None = None,
    needs_key: bool = False,
) -> None:
    """Serve until `stop` is set, then give the calls under way `shutdown_timeout` to finish.

    `front` lets the program that we run in put routes of its own before ours. With
    `needs_key`, a port on loopback is as strict as any other.
    """
    await prepare(gateway)
    metrics, dashboard = Metrics(gateway, worker), dashboard or Dashboard(gateway)
    host = listener.getsockname()[0]
    loopback = is_loopback(host)
    trusted_port = dashboard.trusted_port = loopback and not needs_key
    if not (worker or needs_key):
        _warn_about_access(gateway, host)
    app = App(gateway, metrics, dashboard, loopback=loopback, trusted_port=trusted_port)
    config = uvicorn.Config(
        with_body_limit(front(app), BodyPool(gateway.config.max_total_body_mb)),
        http=DeadlineProtocol.with_timeout(gateway.config.client_timeout),
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_keep_alive=IDLE_CONNECTION_TIMEOUT_S,
        timeout_graceful_shutdown=gateway.config.shutdown_timeout,  # type: ignore[arg-type]
    )
    server = EmbeddedServer(config, stop)
    gateway.ledger.readers.append(metrics.count)
    try:
        await server.serve([listener])
    finally:
        gateway.ledger.readers.remove(metrics.count)
        await dashboard.aclose()
    if cut_short := server.server_state.tasks:
        await asyncio.wait(cut_short, timeout=1)  # They tell their clients so.


def _warn_about_access(gateway: Gateway, host: str) -> None:
    keys, loopback = gateway.registry.keys, is_loopback(host)
    if gateway.config.open and not loopback:
        log.warning(
            "THIS GATEWAY IS OPEN: it listens on %s with `open = true`, so anyone who can reach it "
            "can spend your providers' credit.",
            host,
        )
    elif keys.required(trusted_port=loopback) and not any(key.name for key in keys.all):
        reason = "it has had a key" if keys.locked else f"it listens on {host}"
        log.warning(
            "every model call will be refused: this gateway has no keys, and needs one because %s. "
            "Add a key, or set `open = true` to serve anyone who can reach it.",
            reason,
        )
