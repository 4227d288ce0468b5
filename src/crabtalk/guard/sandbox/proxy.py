"""The only way out of the sandbox: an HTTP proxy that reaches the configured hosts."""

import asyncio
import ipaddress
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import urlsplit

MAX_CONNECTIONS = 128
CONNECT_TIMEOUT_S = 30
LOOPBACK = ("localhost", "127.0.0.1", "::1")


def is_listed(host: str, port: int, hosts: Sequence[str]) -> bool:
    for entry in hosts:
        listed = urlsplit(f"//{entry}")
        name = listed.hostname or ""
        same = host.endswith(name[1:]) if name.startswith("*.") else name in (host, "*")
        if same and listed.port in (None, port):
            return True
    return False


class Proxy:
    """Serves one sandbox's connections to the listed hosts, and remembers those it blocked."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self._hosts = hosts
        self._connections: set[asyncio.Task[None]] = set()
        self.blocked: deque[str] = deque(maxlen=20)

    async def listen(self, listener: socket.socket) -> dict[str, str]:
        """Returns the variables that point programs here."""
        self._server = await asyncio.start_server(self._serve, sock=listener)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # Loopback is the sandbox's own, unless the owner has listed the host's.
        named = {urlsplit(f"//{entry}").hostname for entry in self._hosts}
        direct = ",".join(name for name in LOOPBACK if name not in named)
        variables = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": direct}
        return variables | {name.upper(): value for name, value in variables.items()}

    async def aclose(self) -> None:
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        self._connections.add(task)
        expected = (
            OSError,
            ValueError,
            EOFError,
            asyncio.LimitOverrunError,
            asyncio.CancelledError,
        )
        with closing(writer), suppress(*expected):
            if len(self._connections) <= MAX_CONNECTIONS:
                await self._relay(reader, writer)
        self._connections.discard(task)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            head = await reader.readuntil(b"\r\n\r\n")
        request, *headers = head.decode("latin-1").split("\r\n")[:-2]
        method, target, version = request.split(" ")
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        host, port = (url.hostname or "").rstrip("."), url.port or 80
        if not is_listed(host, port, self._hosts):
            self.blocked.append(ascii(f"{host[:100]}:{port}")[1:-1])
            return _refuse(writer, 403, "This host is not in crabtalk's [sandbox] hosts.")
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                far_reader, far_writer = await _connect(host, port)
        except OSError as error:
            return _refuse(writer, 502, f"The host cannot be reached: {error}")
        with closing(far_writer):
            if method == "CONNECT":
                writer.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                # One request a connection, or the next could be for another host.
                kept = (h for h in headers if not h.lower().startswith(("proxy-", "connection:")))
                path = (url.path or "/") + (f"?{url.query}" if url.query else "")
                lines = [f"{method} {path} {version}", *kept, "Connection: close", "", ""]
                far_writer.write("\r\n".join(lines).encode("latin-1"))
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(_copy(reader, far_writer))
                await _copy(far_reader, writer)
                sending.cancel()
        return None


async def _connect(host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    failure = OSError("its name leads to this machine or its link; list the address itself")
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for address in (str(entry[4][0]) for entry in found):
        if host in (address, "localhost") or not leads_home(address):
            try:
                return await asyncio.open_connection(address, port)
            except OSError as error:
                failure = error
    raise failure


def leads_home(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return ip.is_loopback or ip.is_link_local or ip.is_unspecified


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
        writer.write_eof()


def _refuse(writer: asyncio.StreamWriter, status: int, text: str) -> None:
    body = f"{text}\n".encode()
    writer.write(b"HTTP/1.1 %d Refused\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))
