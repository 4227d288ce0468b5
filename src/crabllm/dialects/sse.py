"""Server-sent events."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import msgspec

from crabllm.chat import Event, Finish, Stop, Usage
from crabllm.dialects import Target
from crabllm.dialects.encoding import unfinished, with_whole_pairs
from crabllm.errors import Fault, GatewayError

MAX_EVENT_BYTES = 64 << 20
CARRIAGE_RETURN = ord("\r")
"""`in` finds a number in bytes several times as fast as it finds bytes."""
SIMPLE_EVENT = re.compile(rb"(?:event: .*+\n)?data: (.++)\n\n")
# JSON may hold these raw, but some clients take them for the end of a line.
LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def escaped(data: bytes) -> bytes:
    if not data.isascii():
        data = data.decode(errors="replace").encode()  # An SDK gives up at one broken character.
        for character, escape in LINE_BREAKS:
            data = data.replace(character, escape)
    return data


def frame(payload: dict[str, Any], *, named: bool = False) -> bytes:
    name = b"event: %b\n" % payload["type"].encode() if named else b""
    return b"%bdata: %b\n\n" % (name, escaped(msgspec.json.encode(payload)))


def event_too_long() -> GatewayError:
    return GatewayError(Fault.BROKEN_STREAM, "a stream event is over 64 MiB")


class EventSplitter:
    """Gives each event's data, the same however the bytes were chunked.

    It splits bytes, not text: `str.splitlines` also breaks at U+2028, which JSON may hold raw.
    """

    def __init__(self) -> None:
        self._partial = bytearray()
        self._data: list[bytes] = []
        self._bare: list[bytes] = []
        self._size = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        events: list[bytes] = []
        at = 0
        if not (self._size or self._after_cr or CARRIAGE_RETURN in chunk):
            if only := SIMPLE_EVENT.fullmatch(chunk):
                return [only[1]]
            while usual := SIMPLE_EVENT.match(chunk, at):
                events.append(usual[1])
                at = usual.end()
        if at == len(chunk):
            return events
        if self._after_cr and chunk.startswith(b"\n"):
            at += 1  # The second half of a CRLF that was split between chunks.
        self._after_cr = chunk.endswith(b"\r")
        for piece in chunk[at:].splitlines(keepends=True):
            self._size += len(piece)
            if self._size > MAX_EVENT_BYTES:
                raise event_too_long()
            if not piece.endswith((b"\n", b"\r")):
                self._partial += piece
                break
            if self._partial:
                piece = bytes(self._partial) + piece
                self._partial.clear()
            if line := piece.rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf"):
                if line.startswith(b"data:"):
                    self._data.append(line[5:].removeprefix(b" "))
                elif self._bare or line.startswith(b"{"):
                    self._bare.append(line)  # Gemini reports a late failure with no `data:`.
                continue
            events += filter(None, (b"\n".join(self._data), b"\n".join(self._bare)))
            self._data, self._bare, self._size = [], [], 0
        return events

    def close(self) -> list[bytes]:
        """What is left when the last event has no blank line after it."""
        return self.feed(b"\r\n\r\n") if self._size else []


class Framer:
    """Cuts a stream after its last whole event, without looking inside. Lines come out with LF."""

    def __init__(self) -> None:
        self._rest = bytearray()
        self._after_cr = False

    def leaves_alone(self, chunk: bytes) -> bool:
        """Whether `feed` would give `chunk` back as it is, and keep nothing."""
        if self._rest or self._after_cr or CARRIAGE_RETURN in chunk or chunk[-2:] != b"\n\n":
            return False
        return escaped(with_whole_pairs(chunk)) == chunk

    def feed(self, chunk: bytes) -> bytes:
        if self._after_cr or CARRIAGE_RETURN in chunk:
            split_crlf = self._after_cr and chunk.startswith(b"\n")
            self._after_cr = chunk.endswith(b"\r")
            if split_crlf:
                chunk = chunk[1:]
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if not self._rest and chunk.endswith(b"\n\n"):
            return escaped(with_whole_pairs(chunk))
        searched = max(len(self._rest) - 1, 0)
        self._rest += chunk
        if (end := self._rest.rfind(b"\n\n", searched)) < 0:
            if len(self._rest) > MAX_EVENT_BYTES:
                raise event_too_long()
            return b""
        whole = bytes(self._rest[: end + 2])
        del self._rest[: end + 2]
        return escaped(with_whole_pairs(whole))

    def close(self) -> bytes:
        return self.feed(b"\r\n\r\n") if self._rest.strip() else b""


class EventDecoder(ABC):
    """A `Decoder` for a dialect that streams server-sent events."""

    def __init__(self, target: Target) -> None:
        self.issuer = target.issuer
        self.usage = Usage()
        self.stop: Stop | None = None
        self.calls = 0
        self.refused = False
        self._splitter = EventSplitter()

    @abstractmethod
    def read(self, data: bytes) -> Iterator[Event]:
        """What one event's data says."""

    def feed(self, data: bytes) -> Iterator[Event]:
        for event in self._splitter.feed(data):
            yield from self.read(event)

    def close(self) -> Iterator[Event]:
        for event in self._splitter.close():
            yield from self.read(event)
        if (stop := self.stop) is None:
            raise unfinished()
        if stop in ("end", "tool_calls"):
            if self.calls:
                stop = "tool_calls"
            elif self.refused:
                stop = "refusal"
            else:
                stop = "end"
        yield Finish(stop, self.usage)
