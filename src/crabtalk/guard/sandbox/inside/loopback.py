"""The servers that listen in this process's network, and a way for the daemon to reach them."""

# ruff: noqa: PTH123

import json
import math
import os
import socket
import struct
import time
from contextlib import suppress
from typing import NamedTuple

VIA_BROKER = "Via: 1.1 broker"
"""Tells the proxy that the program knows nothing of it, and made a plain connection."""
DNS_PORT = 53
"""The proxy answers on it, whatever the address."""
LISTENING = "0A"
LIST_SERVERS, NEW_IPV4_SOCKET, NEW_IPV6_SOCKET = b"l", b"4", b"6"
IS_AS_NEW, YES, NO = b"?", b"y", b"n"
"""Asks whether no server has run, no mount has come off, and nothing is left in `/dev/shm`."""
MAX_SERVERS = 100
LISTEN_TAKES_S = 1
LIST_AGAIN_S = 2


class Listener(NamedTuple):
    """A TCP socket that listens."""

    host: str
    port: int
    inode: int


def listeners() -> list[Listener]:
    """For Linux only."""
    found = []
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as file:
            for row in map(str.split, file.readlines()[1:]):
                if row[3] == LISTENING:
                    address, _, port = row[1].partition(":")
                    words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
                    host = socket.inet_ntop(family, struct.pack(f"={len(words)}I", *words))
                    found.append(Listener(host, int(port, 16), int(row[9])))
    return found


class OwnServers:
    """The commands' servers, in a sandbox that has a network of its own.

    Listing them takes the kernel several milliseconds, so it is done often only after a `listen`.
    """

    def __init__(self, proxy_port: int) -> None:
        self._proxy_port = proxy_port
        self._seen_ports = {proxy_port}
        self._found: list[Listener] = []
        self._listed_at = self._listen_called_at = -math.inf

    def note_listen(self) -> None:
        self._listen_called_at = time.monotonic()

    @property
    def has_listened(self) -> bool:
        return self._listen_called_at > -math.inf

    def current(self) -> list[Listener]:
        now = time.monotonic()
        may_have_come = self._listed_at < self._listen_called_at + LISTEN_TAKES_S
        if may_have_come or now > self._listed_at + LIST_AGAIN_S:
            self._found = [each for each in listeners() if each.port != self._proxy_port]
            self._seen_ports.update(each.port for each in self._found)
            self._listed_at = now
        return self._found

    def has_had(self, port: int) -> bool:
        """A port stays the sandbox's own while its server restarts."""
        if port not in self._seen_ports:
            self.current()
        return port in self._seen_ports


def _mounts() -> bytes:
    with open("/proc/self/mountinfo", "rb") as file:
        return file.read()


def serve_daemon(channel: socket.socket, own: OwnServers) -> None:
    """A socket stays in the network in which it was made, whoever then holds it."""
    with channel, suppress(OSError):
        first_mounts = _mounts()
        while request := channel.recv(1):
            if request == LIST_SERVERS:
                servers = [(each.host, each.port) for each in own.current()[:MAX_SERVERS]]
                channel.sendall(json.dumps(servers).encode() + b"\n")
            elif request == IS_AS_NEW:
                has_leftovers = own.has_listened or os.listdir("/dev/shm")  # noqa: PTH208
                channel.sendall(NO if has_leftovers or _mounts() != first_mounts else YES)
            else:
                family = socket.AF_INET6 if request == NEW_IPV6_SOCKET else socket.AF_INET
                with socket.socket(family) as made:
                    socket.send_fds(channel, [b"."], [made.fileno()])
