"""Small things that the proxy and the port forwarder do with streams."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from http import HTTPStatus
from typing import NamedTuple

MAX_CONNECTIONS = 512
PIECE_BYTES = 1 << 16


class Stream(NamedTuple):
    """Both directions of one TCP connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class Clients:
    """Serves a listener's connections, and ends them all when it closes."""

    def __init__(self, serve: Callable[[Stream], Awaitable[None]]) -> None:
        self._serve = serve
        self._tasks: set[asyncio.Task[None]] = set()

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self._tasks.add(task)
        broken = (OSError, ValueError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
        try:
            with closing(writer), suppress(*broken):
                if len(self._tasks) <= MAX_CONNECTIONS:
                    await self._serve(Stream(reader, writer))
        finally:
            self._tasks.discard(task)

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def relay(
    client: Stream, server: Stream, on_first_piece: Callable[[bytes], None] | None = None
) -> None:
    """Copy in both directions, until the server has said all. The first piece is the client's."""
    async with asyncio.TaskGroup() as tasks:
        sending = tasks.create_task(_copy(client.reader, server.writer, on_first_piece))
        await _copy(server.reader, client.writer)
        sending.cancel()


async def _copy(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    on_first_piece: Callable[[bytes], None] | None = None,
) -> None:
    with suppress(OSError, RuntimeError):  # uvloop raises the second for a closed connection.
        while data := await reader.read(PIECE_BYTES):
            if on_first_piece:
                on_first_piece(data)
                on_first_piece = None
            writer.write(data)
            await writer.drain()
    with suppress(OSError, RuntimeError):
        writer.write_eof()


def send(stream: Stream, data: bytes) -> None:
    """Raises `OSError` if the other end has gone."""
    if stream.writer.is_closing():
        raise ConnectionResetError("the connection has closed")
    stream.writer.write(data)


def refuse(client: Stream, status: HTTPStatus, text: str) -> None:
    body = f"crabtalk's sandbox: {text}\n"
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body.encode())}\r\nConnection: close\r\n\r\n"
    )
    send(client, (head + body).encode())
