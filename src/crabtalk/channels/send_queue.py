"""Everything that goes out: one queue for each chat, paced, and resumed where it stopped."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

from crabtalk.channels.adapter import (
    TRANSIENT_ERRORS,
    Adapter,
    Address,
    AwaitingUser,
    Button,
    MessagePart,
    Rejected,
    Throttled,
    Unusable,
)
from crabtalk.channels.store import RecordTable, Store
from crabtalk.channels.text.markdown import literal
from crabtalk.channels.text.splitting import Piece, split

MAX_BACKOFF_S = 30
T = TypeVar("T")
log = logging.getLogger(__name__)


class OutgoingMessage(Struct, frozen=True):
    """A whole message for a chat, in Markdown, before it is split for the platform."""

    id: str
    to: Address
    markdown: str
    files: tuple[str, ...] = ()
    buttons: tuple[Button, ...] = ()


def backoff_delays() -> Iterator[float]:
    """An endless series of delays in seconds, doubling up to a cap."""
    pause = 0.25
    while True:
        yield pause
        pause = min(pause * 2, MAX_BACKOFF_S)


class ChatLock(asyncio.Lock):
    """Held by whoever sends to a chat, so that messages go out in the order they were queued."""

    def __init__(self) -> None:
        super().__init__()
        self.user_wrote = asyncio.Event()


class SendQueue:
    """Sends messages at the platform's pace, retries them, and never repeats a sent piece."""

    def __init__(self, adapter: Adapter, store: Store) -> None:
        self._adapter = adapter
        self._sent = RecordTable(store, "sent", int)
        """How many of each message's pieces and files have been sent."""
        self._locks: WeakValueDictionary[str, ChatLock] = WeakValueDictionary()
        self._free_at: dict[str, float] = {}
        self._next_slot = 0.0

    def lock(self, to: Address) -> ChatLock:
        return self._locks.setdefault(to.chat, ChatLock())

    def delay_s(self, to: Address) -> float:
        return max(self._free_at.get(to.chat, 0) - time.monotonic(), 0)

    def pause(self, to: Address, seconds: float) -> None:
        now = time.monotonic()
        wait = max(seconds, self.delay_s(to))
        self._free_at = {chat: at for chat, at in self._free_at.items() if at > now}
        self._free_at[to.chat] = now + wait

    async def wait_until_ready(self, to: Address) -> None:
        while wait := self.delay_s(to):
            await asyncio.sleep(wait)

    async def call_once(self, to: Address, call: Callable[[], Awaitable[T]]) -> T:
        await self.wait_until_ready(to)
        slot = max(self._next_slot, time.monotonic())
        self._next_slot = slot + self._adapter.global_send_interval_s
        await asyncio.sleep(slot - time.monotonic())
        try:
            return await call()
        except Throttled as error:
            self.pause(to, error.seconds)
            raise
        finally:
            self.pause(to, self._adapter.send_interval_s(to))

    async def call_with_retries(self, to: Address, call: Callable[[], Awaitable[T]]) -> T:
        """Retry until the call works. Raises `Rejected`."""
        lock = self.lock(to)
        waits = backoff_delays()
        while True:
            lock.user_wrote.clear()
            try:
                return await self.call_once(to, call)
            except Throttled as error:
                log.info("chat %s: %s", to, error)
            except AwaitingUser as error:
                log.info("chat %s: waiting until somebody writes there: %s", to, error)
                await lock.user_wrote.wait()
            except (*TRANSIENT_ERRORS, Unusable) as error:
                log.warning("chat %s: sending failed, and will be tried again: %s", to, error)
                self.pause(to, next(waits))

    async def deliver(self, outgoing: OutgoingMessage) -> None:
        """Send the parts not yet sent. The caller holds the chat's lock. Raises `Rejected`."""
        pieces = await asyncio.to_thread(split, outgoing.markdown, self._adapter.text_format)
        if not self._sent.get(outgoing.id, 0) and await self._send_as_markdown(outgoing):
            self._sent.put(outgoing.id, len(pieces))
        parts: list[Piece | str] = [*pieces, *outgoing.files]
        for number in range(self._sent.get(outgoing.id, 0), len(parts)):
            key = f"{outgoing.id}-{number}"
            part = parts[number]
            if isinstance(part, Piece):
                buttons = outgoing.buttons if part is pieces[-1] else ()
                await self._send(outgoing.to, part, key, buttons)
            elif problem := await self._upload(outgoing.to, Path(part)):
                note = literal(f"{Path(part).name} could not be sent: {problem}.")
                await self._send(outgoing.to, split(note, self._adapter.text_format)[0], key, ())
            self._sent.put(outgoing.id, number + 1)

    async def _send_as_markdown(self, outgoing: OutgoingMessage) -> bool:
        if outgoing.buttons or not self._adapter.prefers_markdown(outgoing.markdown):
            return False
        try:
            await self.call_with_retries(
                outgoing.to, partial(self._adapter.send_markdown, outgoing.to, outgoing.markdown)
            )
        except Rejected as error:
            log.info("chat %s: sending in pieces: %s", outgoing.to, error)
            return False
        return True

    async def _send(self, to: Address, piece: Piece, key: str, buttons: tuple[Button, ...]) -> None:
        send = partial(self._adapter.send, to)
        if not self._adapter.has_buttons:
            buttons = ()
        try:
            await self.call_with_retries(
                to, partial(send, MessagePart(piece.text, key, False, buttons))
            )
        except Rejected as error:
            log.info("chat %s: sending as plain text: %s", to, error)
            # The buttons may be what was refused, and the text says how to do without them.
            await self.call_with_retries(to, partial(send, MessagePart(piece.plain, key, True)))

    async def _upload(self, to: Address, path: Path) -> str:
        """Returns why the upload failed, or an empty string."""

        async def upload() -> None:
            # Checked here, or the OSError of an unreadable file would be retried for ever.
            try:
                path.open("rb").close()
            except OSError as error:
                raise Rejected(f"it cannot be read ({error.strerror})") from None
            limit = self._adapter.max_upload_bytes
            if path.stat().st_size > limit:
                raise Rejected(f"it is over this chat's limit of {limit >> 20} MB")
            await self._adapter.upload(to, path)

        try:
            await self.call_with_retries(to, upload)
        except Rejected as error:
            return str(error)
        return ""
