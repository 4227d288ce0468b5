"""Unpacks the reply of a server that compresses though it was asked not to."""

import zlib

from crabllm.transport import HttpResponse, PieceTaker, failures

COMPRESSED = ("gzip", "deflate")
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
MAX_PIECE_BYTES = 64 << 10


def decompressed(response: HttpResponse) -> HttpResponse:
    encoding = response.headers.get("content-encoding")
    return (
        DecompressedResponse(response) if encoding and encoding.lower() in COMPRESSED else response
    )


class DecompressedResponse:
    """An `HttpResponse` that decompresses another's body as it is read."""

    def __init__(self, response: HttpResponse) -> None:
        self.status, self.headers, self.close = response.status, response.headers, response.close
        self._response = response
        self._member: zlib._Decompress | None = None
        """The one that has begun and not ended. A gzip body may hold several."""
        self._packed = b""

    @property
    def arrived(self) -> bool:
        return self._response.arrived

    async def read(self, take: PieceTaker | None = None) -> bytes:
        while not (piece := self._unpack()):
            if self._packed:
                continue
            self._packed = await self._response.read()
            if not self._packed:
                if self._member:
                    raise failures.broken()
                break
        return piece

    def _unpack(self) -> bytes:
        if not (self._member or self._packed):
            return b""
        member = self._member or zlib.decompressobj(GZIP_OR_ZLIB)
        try:
            piece = member.decompress(self._packed, MAX_PIECE_BYTES)
        except zlib.error:
            raise failures.broken() from None
        self._member = None if member.eof else member
        self._packed = member.unused_data if member.eof else member.unconsumed_tail
        return piece
