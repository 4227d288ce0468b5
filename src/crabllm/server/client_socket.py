"""The socket to one client, with flow control in both directions."""

import asyncio

MAX_UNSENT_BYTES = 16 << 10


class ClientSocket:
    """What the requests of one connection share: the transport, and waiting for the client."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.loop = asyncio.get_running_loop()
        self.is_lost = False
        self.is_reading = True
        self.is_congested = False
        """Whether the client has stopped reading what is written to it."""
        self._input: asyncio.Future[None] | None = None
        self._drained = asyncio.Event()
        self._unsent = b""

    def write(self, data: bytes = b"") -> None:
        """Send `data` now, after whatever `write_soon` has kept."""
        data, self._unsent = self._unsent + data, b""
        if data and not self.is_lost:
            self.transport.write(data)

    def write_soon(self, data: bytes) -> None:
        """Send `data` once the caller waits for something, with all else that it writes until then.

        A stream's head and first events then take one system call, as do its last and its end.
        """
        if len(self._unsent) + len(data) > MAX_UNSENT_BYTES:
            self.write(data)
            return
        if not self._unsent:
            self.loop.call_soon(self.write)
        self._unsent += data

    def close(self) -> None:
        self.write()
        self.transport.close()

    def more_input(self) -> "asyncio.Future[None]":
        """Done when more of a request has come, or the client has gone."""
        if not self.is_reading and not self.is_lost:
            self.is_reading = True
            self.transport.resume_reading()
        self._input = self.loop.create_future()
        return self._input

    def notify_input(self) -> None:
        if self._input is not None and not self._input.done():
            self._input.set_result(None)

    def stop_reading(self) -> None:
        """Until somebody waits for `more_input`."""
        if self.is_reading and not self.transport.is_closing():
            self.is_reading = False
            self.transport.pause_reading()

    async def drain(self) -> None:
        await self._drained.wait()

    def set_congested(self, is_congested: bool) -> None:
        self.is_congested = is_congested
        if is_congested:
            self._drained.clear()
        else:
            self._drained.set()

    def lose(self) -> None:
        self.is_lost = True
        self.set_congested(False)
        self.notify_input()
