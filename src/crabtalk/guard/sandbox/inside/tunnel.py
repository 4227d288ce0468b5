"""Connect a command's own socket to the proxy, and ask there for the address that it wanted."""

import errno
import os
import select
import socket

from crabtalk.guard.sandbox.inside.loopback import VIA_BROKER


def connect_through_proxy(client: socket.socket, host: str, port: int, proxy_port: int) -> None:
    """It waits, also while the user is asked. The socket may be one that does not block."""
    proxy = "127.0.0.1"
    if client.family == socket.AF_INET6:
        client.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        proxy = f"::ffff:{proxy}"
    code = client.connect_ex((proxy, proxy_port))
    if code == errno.EINPROGRESS:
        _wait(client, select.POLLOUT)
        code = client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    if code:
        raise OSError(code, "")
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    client.sendall(f"CONNECT {target} HTTP/1.1\r\n{VIA_BROKER}\r\n\r\n".encode())
    reply = b""
    # Byte by byte, since what follows belongs to the command.
    while not reply.endswith(b"\r\n\r\n"):
        _wait(client, select.POLLIN)
        byte = os.read(client.fileno(), 1)
        if not byte:
            break
        reply += byte
    if not reply.startswith(b"HTTP/1.1 200 "):
        raise OSError(errno.ECONNREFUSED, "")


def _wait(client: socket.socket, event: int) -> None:
    poller = select.poll()
    poller.register(client, event)
    poller.poll()
