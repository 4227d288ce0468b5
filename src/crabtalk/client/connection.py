"""One connection to the daemon."""

import asyncio

from google.protobuf.message import DecodeError

from crabtalk.config.home import Home
from crabtalk.protocol import FrameError, frame, pb, read_frame


class DaemonError(Exception):
    """A request that failed. `code` follows HTTP: 4xx for a wrong request, 5xx for a failure."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    """An open socket to the daemon, which carries one request and its replies."""

    def __init__(
        self, home: Home, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._home = home
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, home: Home) -> "Connection | None":
        """None if no daemon is listening."""
        try:
            return cls(home, *await asyncio.open_unix_connection(home.socket))
        except (FileNotFoundError, ConnectionError):
            return None
        except OSError as error:
            raise DaemonError(500, f"Cannot use {home.root}: {error}.") from None

    def send(self, request: pb.ClientMessage) -> None:
        try:
            self._writer.write(frame(request))
        except FrameError as error:
            self.close()
            raise DaemonError(413, f"The request is too large: {error}.") from None

    async def receive(self) -> pb.ServerMessage:
        try:
            payload = await read_frame(self._reader)
            reply = None if payload is None else pb.ServerMessage.FromString(payload)
        except (FrameError, DecodeError):
            reply = None
        if reply is None:
            raise DaemonError(502, f"The daemon went away. Its log is {self._home.log}.")
        if reply.HasField("error"):
            raise DaemonError(reply.error.code, reply.error.message)
        return reply

    def close(self) -> None:
        self._writer.close()
