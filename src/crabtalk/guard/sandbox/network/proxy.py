"""The only way out of the sandbox: an HTTP proxy that reaches the hosts that its gate admits."""

import asyncio
import re
import socket
import sys
from collections.abc import Container
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import urlsplit

from crabtalk.guard.connections import Connection
from crabtalk.guard.hosts import Address
from crabtalk.guard.sandbox.inside.loopback import DNS_PORT, VIA_BROKER, listeners
from crabtalk.guard.sandbox.network.gate import NetworkGate, NotAllowed
from crabtalk.guard.sandbox.network.names import NameServer
from crabtalk.guard.sandbox.network.streams import Clients, Stream, refuse, relay, send
from crabtalk.guard.sandbox.network.upstream import (
    CONNECT_TIMEOUT_S,
    open_proxy,
    open_tunnel,
)

CONNECTED = b"HTTP/1.1 200 Connected\r\n\r\n"
TLS_HANDSHAKE = b"\x16"
STARTS_WEB_REQUEST = re.compile(rb"\x16\x03|(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|PRI) [/*h]")
"""The first bytes of TLS or of HTTP."""
FIRST_BYTE_TIMEOUT_S = 10
HTTPS_PORT = 443


class Proxy:
    """Serves one sandbox. Without a gate it refuses everything."""

    def __init__(self, own_ports: Container[int]) -> None:
        """`own_ports` are those of this machine that lead back into the sandbox."""
        self.gate: NetworkGate | None = None
        self._own_ports = own_ports
        self._names = NameServer()
        self._clients = Clients(self._serve)

    async def listen(self, listener: socket.socket) -> None:
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = await asyncio.start_server(self._clients.accept, sock=listener)

    async def aclose(self) -> None:
        self._server.close()
        await self._clients.aclose()

    async def _serve(self, client: Stream) -> None:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            head = await client.reader.readuntil(b"\r\n\r\n")
        request, *headers = head.decode("latin-1").split("\r\n")[:-2]
        method, target, _ = request.split(" ")
        try:
            if method == "CONNECT":
                await self._tunnel(client, Address.of_url(f"//{target}"), VIA_BROKER in headers)
            elif target.startswith("http://"):
                await self._pass_on_request(client, Address.of_url(target), request, headers)
        except NotAllowed as refusal:
            refuse(client, HTTPStatus.FORBIDDEN, str(refusal))

    async def _tunnel(self, client: Stream, address: Address, is_plain_tcp: bool) -> None:
        """`is_plain_tcp` is for a program that did not ask for a proxy."""
        if is_plain_tcp and address.port == DNS_PORT:
            send(client, CONNECTED)
            await self._names.serve(client)
            return
        address = Address(self._names.name_of(address.host), address.port)
        # A database's client would not use the user's proxy either.
        uses_proxy = not is_plain_tcp or address.port == HTTPS_PORT
        proxy = self._proxy_for(address, "https") if uses_proxy else ""
        if connections := self._connections_to(address):
            await self._tunnel_to_connection(client, address, connections, proxy)
            return
        try:
            await self._admit(address)
            server = await open_tunnel(address, proxy)
        except OSError as error:
            refuse(client, HTTPStatus.BAD_GATEWAY, f"{address} cannot be reached: {error}")
            return
        with closing(server.writer):
            send(client, CONNECTED)
            await self._relay(client, server, address)

    async def _tunnel_to_connection(
        self, client: Stream, address: Address, connections: list[Connection], proxy: str
    ) -> None:
        first_byte = await _accept_and_peek(client)
        is_tls = first_byte == TLS_HANDSHAKE
        if is_tls:
            authority = self.gate.authority if self.gate else None
            if authority is None:  # The connections have been removed meanwhile.
                return
            context = await asyncio.to_thread(authority.context_for, address.canonical.host)
            await client.writer.start_tls(context)
        else:
            _reading_side(client).resume_reading()
        if is_tls or (address.is_loopback and first_byte.isupper()):
            await self._use_connection(client, address, connections, is_tls, b"")
            return
        # It is not HTTPS, as SSH is not. So it gets no secret, and the host is like any other.
        await self._admit(address)
        server = await open_tunnel(address, proxy)
        with closing(server.writer):
            await self._relay(client, server, address)

    async def _relay(self, client: Stream, server: Stream, address: Address) -> None:
        """On this machine, a web server counts as something read, and a database does not."""

        def note_if_web(first_piece: bytes) -> None:
            if STARTS_WEB_REQUEST.match(first_piece):
                self._note_reading(address)

        if not address.is_loopback:
            self._note_reading(address)
        await relay(client, server, note_if_web)

    def _note_reading(self, address: Address) -> None:
        if self.gate:
            self.gate.note_reading(address.canonical)

    async def _pass_on_request(
        self, client: Stream, address: Address, request: str, headers: list[str]
    ) -> None:
        """One request a connection, or the next could be for another host."""
        method, target, version = request.split(" ")
        url = urlsplit(target)
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        kept = [h for h in headers if not h.lower().startswith(("proxy-", "connection:"))]

        def head(written_target: str, *more: str) -> bytes:
            lines = [f"{method} {written_target} {version}", *kept, *more, "Connection: close"]
            return "\r\n".join([*lines, "", ""]).encode("latin-1")

        if address.is_loopback and (connections := self._connections_to(address)):
            await self._use_connection(client, address, connections, False, head(path))
            return
        try:
            await self._admit(address)
            self._note_reading(address)
            if proxy := self._proxy_for(address, "http"):
                # A proxy may keep its end open, so it must get this request and nothing more.
                length = _body_length(kept)
                server, login = await open_proxy(proxy)
                send(server, head(f"http://{address}{path}", *login))
                await _relay_one_request(client, server, length)
                return
            server = await open_tunnel(address, "")
        except OSError as error:
            refuse(client, HTTPStatus.BAD_GATEWAY, f"{address} cannot be reached: {error}")
            return
        with closing(server.writer):
            send(server, head(path))
            await relay(client, server)

    async def _use_connection(
        self,
        client: Stream,
        address: Address,
        connections: list[Connection],
        is_tls: bool,
        received: bytes,
    ) -> None:
        from crabtalk.guard.sandbox.network.exchange import Exchange

        assert self.gate
        proxy = self._proxy_for(address, "https")
        await Exchange(client, address, connections, is_tls, proxy).run(self.gate, received)

    async def _admit(self, address: Address) -> None:
        """Raises `NotAllowed`, or `OSError` if there is nothing to ask about."""
        if self.gate is None:
            raise NotAllowed("there is no network here.")
        # A command that waits for its own server to start must not bring up a question.
        if address.is_loopback and not await self._is_served_outside(address.port):
            raise ConnectionRefusedError("nothing listens there")
        await self.gate.admit_host(address.canonical)

    async def _is_served_outside(self, port: int) -> bool:
        if sys.platform != "linux":
            return True
        found = await asyncio.to_thread(listeners)
        return port not in self._own_ports and any(each.port == port for each in found)

    def _connections_to(self, address: Address) -> list[Connection]:
        connections = self.gate.connections if self.gate else ()
        return [each for each in connections if address.is_listed(each.hosts)]

    def _proxy_for(self, address: Address, scheme: str) -> str:
        if self.gate is None or address.leads_home:
            return ""
        return self.gate.proxy_for(address, scheme)


def _reading_side(client: Stream) -> asyncio.Transport:
    return client.writer.transport  # type: ignore[return-value]


async def _accept_and_peek(client: Stream) -> bytes:
    """The first byte that the client sends. It stays unread, so that TLS can still begin."""
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    _reading_side(client).pause_reading()
    send(client, CONNECTED)
    with socket.socket(fileno=socket.dup(client.writer.get_extra_info("socket").fileno())) as copy:
        loop.add_reader(copy.fileno(), is_readable.set)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(FIRST_BYTE_TIMEOUT_S):
                    await is_readable.wait()
                return copy.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        finally:
            loop.remove_reader(copy.fileno())
    return b""


def _body_length(headers: list[str]) -> int:
    fields = [[part.strip() for part in line.lower().split(":", 1)] for line in headers]
    lengths = [int(value) for name, value in fields if name == "content-length"]
    if len(lengths) > 1 or any(name == "transfer-encoding" for name, _ in fields):
        raise NotAllowed("a plain HTTP request through your proxy must state its length.")
    return lengths[0] if lengths else 0


async def _relay_one_request(client: Stream, server: Stream, body_length: int) -> None:
    with closing(server.writer):
        while body_length > 0:
            piece = await client.reader.readexactly(min(body_length, 1 << 16))
            body_length -= len(piece)
            send(server, piece)
            await server.writer.drain()
        while piece := await server.reader.read(1 << 16):
            send(client, piece)
            await client.writer.drain()
