"""A name server for programs that use no proxy, such as `psql` or Node's `fetch`.

It looks nothing up, since a name can carry data out. Each name gets a stand-in address, and a
connection to that address is judged as one to the name.
"""

import struct
from ipaddress import IPv4Network

from crabtalk.guard.sandbox.network.streams import Stream, send

RESOLVER_OPTIONS = "use-vc ndots:0"
"""Makes the C library ask over TCP, which the broker hands to the proxy, and for the plain name."""
STAND_IN_ADDRESSES = IPv4Network("198.18.0.0/15")
"""Set aside for benchmarks, so no real host has one."""
MAX_NAMES = 10_000
HEADER = struct.Struct("!6H")
ANSWER = struct.Struct("!HHHIH4s")
IPV4_ON_THE_INTERNET = b"\0\1\0\1"
FOUND, NO_SUCH_NAME = 0x8180, 0x8183
THE_QUESTIONS_NAME = 0xC000 + HEADER.size


class NameServer:
    """Answers one sandbox's DNS queries, and remembers which address stands for which name."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._names: dict[str, str] = {}

    def name_of(self, host: str) -> str:
        return self._names.get(host, host)

    async def serve(self, client: Stream) -> None:
        """Until the client closes, which raises `EOFError`."""
        while True:
            size = int.from_bytes(await client.reader.readexactly(2))
            reply = self._reply_to(await client.reader.readexactly(size))
            send(client, len(reply).to_bytes(2) + reply)
            await client.writer.drain()

    def _reply_to(self, query: bytes) -> bytes:
        """Raises `ValueError` if it is no query."""
        end = query.index(0, HEADER.size)
        labels, at = [], HEADER.size
        while at < end:
            labels.append(query[at + 1 : at + 1 + query[at]].decode("latin-1").lower())
            at += 1 + query[at]
        name, question = ".".join(labels), query[HEADER.size : end + 5]
        has_room = name in self._numbers or len(self._numbers) < MAX_NAMES
        exists = has_room and end < 300 and not name.endswith((".arpa", ".invalid"))
        answer = b""
        if exists and question.endswith(IPV4_ON_THE_INTERNET):
            address = STAND_IN_ADDRESSES[self._numbers.setdefault(name, len(self._numbers) + 1)]
            self._names[str(address)] = name
            answer = ANSWER.pack(THE_QUESTIONS_NAME, 1, 1, 0, 4, address.packed)
        flags = FOUND if exists else NO_SUCH_NAME
        header = HEADER.pack(int.from_bytes(query[:2]), flags, 1, 1 if answer else 0, 0, 0)
        return header + question + answer
