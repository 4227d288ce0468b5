"""AWS's event-stream framing: two lengths, a checksum, headers, a payload, a checksum."""

import struct
from collections.abc import Iterator
from zlib import crc32

from crabllm.errors import Fault, GatewayError

PRELUDE = struct.Struct(">III")
CHECKSUM_BYTES = 4
MAX_FRAME_BYTES = 32 << 20
STRING = 7
# By type: true, false, byte, short, integer, long, timestamp, UUID. The others state their size.
FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class FrameSplitter:
    """Splits AWS's event stream into frames, and checks their checksums."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def midway(self) -> bool:
        return bool(self._buffer)

    def feed(self, chunk: bytes) -> Iterator[tuple[dict[str, str], bytes]]:
        """Each whole frame's text headers and payload."""
        self._buffer += chunk
        while len(self._buffer) >= PRELUDE.size:
            size, header_size, checksum = PRELUDE.unpack_from(self._buffer)
            payload_at = PRELUDE.size + header_size
            fits = payload_at + CHECKSUM_BYTES <= size <= MAX_FRAME_BYTES
            if checksum != crc32(self._buffer[:8]) or not fits:
                raise _damaged()
            if len(self._buffer) < size:
                return
            frame = bytes(self._buffer[: size - CHECKSUM_BYTES])
            if crc32(frame) != int.from_bytes(self._buffer[len(frame) : size]):
                raise _damaged()
            del self._buffer[:size]
            yield _headers(frame[PRELUDE.size : payload_at]), frame[payload_at:]


def _headers(data: bytes) -> dict[str, str]:
    headers, at = {}, 0
    while at < len(data):
        name = data[at + 1 : at + 1 + data[at]]
        at += 1 + data[at]
        if at >= len(data):
            raise _damaged()
        kind, at = data[at], at + 1
        if (size := FIXED_SIZES.get(kind)) is None:
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        if kind == STRING:
            headers[name.decode(errors="replace")] = data[at : at + size].decode(errors="replace")
        at += size
    return headers


def _damaged() -> GatewayError:
    return GatewayError(Fault.BROKEN_STREAM, "a frame of the reply is damaged")
