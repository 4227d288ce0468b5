"""The sockets, and the reading and answering of one connection."""

import asyncio
import hmac
import logging
import secrets
from contextlib import aclosing, suppress
from functools import partial

from google.protobuf.message import DecodeError

from crabllm import ConfigError, GatewayError
from crabllm.sqlite import explain_os_error
from crabtalk.agent.errors import Refused
from crabtalk.config.atomic import replace_file
from crabtalk.config.text import utf8
from crabtalk.daemon.handlers import handle
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import MAX_FRAME, FrameError, frame, pb, read_frame

HELLO_SECONDS = 10
HELLO_BYTES = 1024
log = logging.getLogger(__name__)


class Listener:
    """Accepts the daemon's clients, and serves their requests."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._home = daemon.home
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._streaming: set[asyncio.Task[None]] = set()

    async def bind(self, tcp: bool) -> None:
        home = self._home
        self._remove_files()  # We hold the lock, so they are a dead daemon's.
        serve = partial(self._serve, None)
        self._servers.append(
            await asyncio.start_unix_server(serve, home.socket, backlog=1024, start_serving=False)
        )
        home.socket.chmod(0o600)
        if home.socket != home.named_socket:
            home.named_socket.symlink_to(home.socket)
        if tcp:
            token = secrets.token_urlsafe(32)
            serve = partial(self._serve, token)
            server = await asyncio.start_server(serve, "127.0.0.1", 0, start_serving=False)
            self._servers.append(server)
            self._daemon.tcp_port = server.sockets[0].getsockname()[1]
            replace_file(home.token, token.encode(), 0o600)
            replace_file(home.port, str(self._daemon.tcp_port).encode(), 0o600)

    async def serve(self) -> None:
        for server in self._servers:
            await server.start_serving()

    async def aclose(self) -> None:
        for server in self._servers:
            server.close()
        self._remove_files()
        if self._streaming:  # Let clients hear how their turns ended.
            await asyncio.wait(self._streaming, timeout=2)
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _remove_files(self) -> None:
        for path in (self._home.socket, self._home.named_socket, self._home.port, self._home.token):
            path.unlink(missing_ok=True)

    async def _serve(
        self, token: str | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task = asyncio.current_task()
        assert task
        self._connections.add(task)
        try:
            if token:
                async with asyncio.timeout(HELLO_SECONDS):
                    hello = await _read(reader, HELLO_BYTES)
                if not hello or not hmac.compare_digest(hello.hello.token.encode(), token.encode()):
                    writer.write(_error(401, "Send `hello` first, with run/crabtalk.token."))
                    return None
                await self._answer(hello, writer)
            while (request := await _read(reader, MAX_FRAME)) is not None:
                if request.WhichOneof("msg") in ("watch_outbox", "reserve_spending"):
                    return await self._answer_until_left(request, reader, writer)
                if request.WhichOneof("msg") in ("send", "stream", "attach"):
                    self._streaming.add(task)
                await self._answer(request, writer)
                self._streaming.discard(task)
        except (FrameError, DecodeError) as error:
            writer.write(_error(400, f"Closing this connection: {error}."))
        except (ConnectionError, TimeoutError, asyncio.CancelledError):
            pass  # Its turn, if it has one, goes on without it.
        finally:
            self._streaming.discard(task)
            self._connections.discard(task)
            with suppress(OSError):
                writer.close()

    async def _answer_until_left(
        self, request: pb.ClientMessage, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """With nothing to write while it waits, only reading tells that the client has gone."""
        both = (
            asyncio.create_task(self._answer(request, writer)),
            asyncio.create_task(reader.read(1)),
        )
        try:
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in both:
                task.cancel()
            await asyncio.gather(*both, return_exceptions=True)

    async def _answer(self, request: pb.ClientMessage, writer: asyncio.StreamWriter) -> None:
        try:
            async with aclosing(handle(self._daemon, request)) as replies:
                async for reply in replies:
                    writer.write(frame(reply))
                    await writer.drain()
        except Refused as error:
            writer.write(_error(error.code, str(error)))
        except ConfigError as error:
            writer.write(_error(422, str(error)))
        except GatewayError as error:
            writer.write(_error(500, str(error)))
        except ConnectionError:
            raise
        except OSError as error:
            writer.write(_error(500, explain_os_error(error, self._home.root)))
        except FrameError as error:
            writer.write(_error(500, f"The daemon could not do that: {error}."))
        except Exception as error:
            log.exception("the request %s failed", request.WhichOneof("msg"))
            writer.write(_error(500, f"The daemon failed ({error!r}). See {self._home.log}."))
        await writer.drain()


async def _read(reader: asyncio.StreamReader, limit: int) -> pb.ClientMessage | None:
    payload = await read_frame(reader, limit)
    return None if payload is None else pb.ClientMessage.FromString(payload)


def _error(code: int, message: str) -> bytes:
    return frame(pb.ServerMessage(error=pb.ErrorMsg(code=code, message=utf8(message))))
