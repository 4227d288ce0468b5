"""Let the user reach the servers in a sandbox that has a network of its own, at the same ports."""

import asyncio
import json
import socket
import threading
from contextlib import closing, suppress

from crabtalk.guard.sandbox.inside.loopback import (
    IS_AS_NEW,
    LIST_SERVERS,
    NEW_IPV4_SOCKET,
    NEW_IPV6_SOCKET,
    YES,
)
from crabtalk.guard.sandbox.network.streams import Clients, Stream, relay

LOOK_INTERVAL_S = 0.25
REPLY_TIMEOUT_S = 30
LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class PortForwarder:
    """Listens on this machine's loopback for as long as a server in the sandbox does."""

    def __init__(self, supervisor: socket.socket) -> None:
        supervisor.settimeout(REPLY_TIMEOUT_S)
        self._supervisor = supervisor
        self._asking = threading.Lock()
        self._updating = asyncio.Lock()
        self._hosts: dict[int, str] = {}
        """By port, where each server listens in the sandbox."""
        self._servers: dict[int, list[asyncio.Server]] = {}
        self._clients = Clients(self._serve)
        self._watching = asyncio.create_task(self._keep_up())

    def __contains__(self, port: object) -> bool:
        return port in self._servers

    @property
    def taken_ports(self) -> list[int]:
        """Those that cannot be passed on, since the machine has them in use or reserves them."""
        return [port for port in self._hosts if port not in self._servers]

    async def update(self) -> None:
        async with self._updating:
            try:
                listed = await asyncio.to_thread(self._list_servers)
            except (OSError, ValueError):
                listed = []  # The sandbox has ended.
            self._hosts = {port: LOOPBACK_OF.get(host, host) for host, port in listed}
            for port in self._servers.keys() - self._hosts.keys():
                self._stop_listening(port)
            for port in self.taken_ports:
                await self._listen(port)

    def is_sandbox_as_new(self) -> bool:
        """False also if it does not answer. It blocks."""
        with self._asking, suppress(OSError):
            self._supervisor.sendall(IS_AS_NEW)
            return self._supervisor.recv(1) == YES
        return False

    async def aclose(self) -> None:
        async with self._updating:
            self._watching.cancel()
            for port in list(self._servers):
                self._stop_listening(port)
        await self._clients.aclose()

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(LOOK_INTERVAL_S)
            await self.update()

    async def _listen(self, port: int) -> None:
        """Both addresses or neither, so that `localhost` never leads to two different servers."""
        self._servers[port] = []
        for host in ("127.0.0.1", "::1") if _has_ipv6() else ("127.0.0.1",):
            try:
                server = await asyncio.start_server(self._clients.accept, host, port)
            except OSError:
                self._stop_listening(port)
                return
            self._servers[port].append(server)

    def _stop_listening(self, port: int) -> None:
        for server in self._servers.pop(port):
            server.close()

    async def _serve(self, client: Stream) -> None:
        port = client.writer.get_extra_info("sockname")[1]
        host = self._hosts.get(port, "127.0.0.1")
        with await asyncio.to_thread(self._connect_inside, host, port) as inside:
            server = Stream(*await asyncio.open_connection(sock=inside.dup()))
        with closing(server.writer):
            await relay(client, server)

    def _list_servers(self) -> list[tuple[str, int]]:
        with self._asking, self._supervisor.makefile("rb") as replies:
            self._supervisor.sendall(LIST_SERVERS)
            return [(host, port) for host, port in json.loads(replies.readline())]

    def _connect_inside(self, host: str, port: int) -> socket.socket:
        with self._asking:
            self._supervisor.sendall(NEW_IPV6_SOCKET if ":" in host else NEW_IPV4_SOCKET)
            (descriptor,) = socket.recv_fds(self._supervisor, 1, 1)[1]
        with socket.socket(fileno=descriptor) as inside:
            inside.settimeout(REPLY_TIMEOUT_S)
            inside.connect((host, port))
            return inside.dup()


def _has_ipv6() -> bool:
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False
