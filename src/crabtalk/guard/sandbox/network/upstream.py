"""Connect to a host on a command's behalf, directly or through the user's own proxy."""

import asyncio
import base64
import socket
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from crabllm.transport.tls import shared_tls_context
from crabtalk.guard.hosts import Address
from crabtalk.guard.sandbox.network.streams import Stream

if TYPE_CHECKING:
    from crabtalk.guard.sandbox.package_settings import PackageManager

CONNECT_TIMEOUT_S = 30


def proxy_for(
    address: Address, scheme: str, environ: Mapping[str, str], managers: Iterable["PackageManager"]
) -> str:
    """From a package manager's settings, or else from `https_proxy` and the related variables."""
    for manager in managers:
        if manager.proxy and address in manager.hosts:
            return manager.proxy

    def variable(prefix: str) -> str:
        name = f"{prefix}_proxy"
        return environ.get(name) or environ.get(name.upper(), "")

    proxy = variable(scheme) or variable("all")
    if not proxy:
        return ""
    import urllib.request

    bypasses = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return "" if bypasses(str(address), {"no": variable("no")}) else proxy


async def open_tunnel(address: Address, proxy: str) -> Stream:
    """Raises `OSError`."""
    async with asyncio.timeout(CONNECT_TIMEOUT_S):
        if not proxy:
            return await _connect_directly(address)
        stream, headers = await open_proxy(proxy)
        try:
            lines = [f"CONNECT {address} HTTP/1.1", f"Host: {address}", *headers, "", ""]
            stream.writer.write("\r\n".join(lines).encode())
            reply = await stream.reader.readuntil(b"\r\n\r\n")
            status = reply.split(maxsplit=2)[1].decode("latin-1")
            if status != "200":
                raise OSError(f"your proxy answered {status}")
        except (EOFError, IndexError, asyncio.LimitOverrunError):
            stream.writer.close()
            raise OSError("your proxy gave no answer") from None
        except BaseException:
            stream.writer.close()
            raise
        return stream


async def open_proxy(proxy: str) -> tuple[Stream, list[str]]:
    """A connection to the user's proxy, and the headers that it needs. Raises `OSError`."""
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if url.scheme not in ("http", "https"):
        raise OSError(f"your proxy is of the kind {url.scheme}, and only HTTP proxies are used")
    host, port = Address.of_url(url.geturl())
    tls = shared_tls_context() if url.scheme == "https" else None
    async with asyncio.timeout(CONNECT_TIMEOUT_S):
        stream = Stream(*await asyncio.open_connection(host, port, ssl=tls))
    if url.username is None:
        return stream, []
    login = unquote(f"{url.username}:{url.password or ''}").encode()
    return stream, [f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}"]


async def _connect_directly(address: Address) -> Stream:
    host, port = address
    failure = OSError("its name leads to this machine or its link; list the address itself")
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for ip in (str(entry[4][0]) for entry in found):
        if host in (ip, "localhost") or not Address(ip, port).leads_home:
            try:
                return Stream(*await asyncio.open_connection(ip, port))
            except OSError as error:
                failure = error
    raise failure
