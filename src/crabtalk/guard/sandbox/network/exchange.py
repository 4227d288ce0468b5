"""One HTTP request to a connection's host, with the secret put in and taken out of the reply."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from http import HTTPStatus

import h11

from crabllm.transport.tls import shared_tls_context
from crabtalk.guard.connections import Connection, SecretSwap
from crabtalk.guard.hosts import Address
from crabtalk.guard.sandbox.network.gate import ConnectionRequest, NetworkGate, NotAllowed
from crabtalk.guard.sandbox.network.reading_requests import (
    is_graphql_query,
    may_be_graphql_query,
    only_reads,
)
from crabtalk.guard.sandbox.network.registries import is_registry_url
from crabtalk.guard.sandbox.network.streams import PIECE_BYTES, Stream, refuse, send
from crabtalk.guard.sandbox.network.upstream import open_tunnel

OF_ONE_HOP = (b"connection", b"keep-alive", b"upgrade", b"te", b"proxy-authorization", b"alt-svc")
NOT_SENT = (*OF_ONE_HOP, b"expect", b"accept-encoding")
MAX_HEAD_BYTES = 1 << 18
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


class Peer:
    """One end of an HTTP exchange, as events."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(role, MAX_HEAD_BYTES)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.reader.read(PIECE_BYTES))
        return event

    async def body(self) -> AsyncIterator[bytes]:
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def send(self, event: h11.Event) -> None:
        send(self.stream, self.http.send(event) or b"")
        await self.stream.writer.drain()


class Exchange:
    """The client is told to close afterwards, so each request is judged by itself."""

    def __init__(
        self,
        client: Stream,
        address: Address,
        connections: list[Connection],
        is_tls: bool,
        proxy: str,
    ) -> None:
        self._client = Peer(client, h11.SERVER)
        self._address = address
        self._connections = connections
        self._scheme = "https" if is_tls else "http"
        self._proxy = proxy
        self._swap = SecretSwap(connections)
        self._body: bytes | None = None
        """The request's body, if it had to be read to judge the request."""

    async def run(self, gate: NetworkGate, received: bytes) -> None:
        """`received` is what has already been read from the client."""
        if received:
            self._client.http.receive_data(received)
        try:
            request = await self._client.receive()
            if isinstance(request, h11.Request):
                await self._judge_and_send(gate, request)
        except NotAllowed as refusal:
            await self._fail(HTTPStatus.FORBIDDEN, str(refusal))
        except OSError as error:
            await self._fail(HTTPStatus.BAD_GATEWAY, f"{self._address} cannot be reached: {error}")
        except (h11.ProtocolError, zlib.error):
            # Their messages quote what they could not read, which may hold the secret.
            await self._fail(HTTPStatus.BAD_GATEWAY, "the request or its reply is not valid HTTP.")

    async def _judge_and_send(self, gate: NetworkGate, request: h11.Request) -> None:
        host = dict(request.headers).get(b"host", b"").decode("latin-1")
        named = Address.of_url(f"{self._scheme}://{host}")
        # One server may answer for many sites, and the secret is for this one only.
        if named.canonical != self._address.canonical or not request.target.startswith(b"/"):
            raise NotAllowed(f"this request is not for {self._address}.")
        headers = [
            (name, self._swap.in_header(value))
            for name, value in request.headers.raw_items()
            if name.lower() not in NOT_SENT
        ]
        headers += [(b"Accept-Encoding", b"identity"), (b"Connection", b"close")]
        target = self._swap.in_target(request.target)
        swapped = h11.Request(method=request.method, target=target, headers=headers)
        authority = str(named.canonical).removesuffix(":443")
        url = f"{self._scheme}://{authority}{request.target.partition(b'?')[0].decode()}"
        if len(self._swap.used) > 1:
            raise NotAllowed("one request may use only one connection.")
        name = self._swap.used[0] if self._swap.used else self._connections[0].name
        is_to_registry = is_registry_url(url, gate.package_managers)
        judged = ConnectionRequest(
            connection=next(each for each in self._connections if each.name == name),
            method=request.method.decode(),
            url=url,
            changes_something=not await self._only_reads(request, is_to_registry),
            is_to_registry=is_to_registry,
        )
        await gate.send_request(judged, lambda: self._send(swapped, named.host))

    async def _only_reads(self, request: h11.Request, is_to_registry: bool) -> bool:
        if may_be_graphql_query(request):
            self._body = b"".join([piece async for piece in self._request_body()])
            return is_graphql_query(self._body)
        return only_reads(request, self._address.host, is_to_registry)

    async def _request_body(self) -> AsyncIterator[bytes]:
        if self._body is not None:
            yield self._body
            return
        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        async for piece in self._client.body():
            yield piece

    async def _send(self, request: h11.Request, server_name: str) -> int:
        server = Peer(await open_tunnel(self._address, self._proxy), h11.CLIENT)
        with closing(server.stream.writer):
            if self._scheme == "https":
                context = await asyncio.to_thread(shared_tls_context)
                await server.stream.writer.start_tls(context, server_hostname=server_name)
            await server.send(request)
            with suppress(ConnectionError):  # A server may answer before it has read it all.
                async for piece in self._request_body():
                    await server.send(h11.Data(piece))
                await server.send(h11.EndOfMessage())
            while not isinstance(reply := await server.receive(), h11.Response):
                if not isinstance(reply, h11.InformationalResponse):
                    raise ConnectionResetError("it closed the connection")
            await self._pass_back(reply, server)
        return reply.status_code

    async def _pass_back(self, reply: h11.Response, server: Peer) -> None:
        """A server may compress though it was asked not to, and that would hide a secret."""
        encoding = dict(reply.headers).get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"deflate"):
            raise OSError("its reply is compressed in a way that cannot be checked for the secret")
        inflater, dropped = None, list(OF_ONE_HOP)
        if encoding != b"identity":
            inflater = zlib.decompressobj(GZIP_OR_ZLIB)
            dropped += [b"content-encoding", b"content-length"]
        mask = self._swap.out_of_header
        headers = [
            (mask(name), mask(value))
            for name, value in reply.headers.raw_items()
            if name.lower() not in dropped
        ]
        headers.append((b"Connection", b"close"))
        await self._client.send(
            h11.Response(status_code=reply.status_code, reason=mask(reply.reason), headers=headers)
        )
        async for received in server.body():
            for piece in _inflated(inflater, received) if inflater else [received]:
                await self._send_data(self._swap.out_of_body(piece))
        await self._send_data(self._swap.rest())
        await self._client.send(h11.EndOfMessage())

    async def _send_data(self, data: bytes) -> None:
        if data:
            await self._client.send(h11.Data(data))

    async def _fail(self, status: HTTPStatus, text: str) -> None:
        """A reply that has begun is only cut short."""
        http = self._client.http
        if http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        # A client that is still sending would see a broken connection, and not the reason.
        if http.their_state is h11.SEND_BODY and not http.they_are_waiting_for_100_continue:
            with suppress(h11.ProtocolError):
                async for _ in self._client.body():
                    pass
        refuse(self._client.stream, status, text)


def _inflated(inflater: "zlib._Decompress", data: bytes) -> Iterator[bytes]:
    while piece := inflater.decompress(data, PIECE_BYTES):
        yield piece
        data = inflater.unconsumed_tail
