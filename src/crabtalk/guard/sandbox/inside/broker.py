"""Make the system calls that a command may make only for some addresses or files.

The broker copies the arguments, judges the copy, and makes the call itself, so the command cannot
change them after the check. A call that changes a file is reported to the daemon, and then goes on.
"""

import errno
import fcntl
import ipaddress
import os
import select
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from crabtalk.guard.sandbox.inside.answers import DONE
from crabtalk.guard.sandbox.inside.caller import AT_FDCWD, Caller, mount_of, signed
from crabtalk.guard.sandbox.inside.files import FileChange, FileReporter
from crabtalk.guard.sandbox.inside.linux import LIBC, checked
from crabtalk.guard.sandbox.inside.loopback import DNS_PORT, OwnServers, listeners
from crabtalk.guard.sandbox.inside.seccomp import CALLS
from crabtalk.guard.sandbox.inside.tunnel import connect_through_proxy

RECEIVE, SEND, SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
NOTIFICATION_BYTES = 80
WAKE_ON_SAME_CORE = 1
CONTINUE = 1
"""In a reply: the kernel goes on with the call as the command made it."""
MADE_HERE_UNDER_LANDLOCK = {"connect", "listen", "chmod", "fchmod", "fchmodat"}
NAMES = {number: name for name, number in CALLS.items()}


class SystemCall(NamedTuple):
    """A call in which one of a command's threads waits for an answer."""

    id: int
    thread: int
    name: str
    arguments: list[int]
    changes: list[FileChange]


class Broker:
    """Answers the system calls that seccomp hands over."""

    def __init__(self, notifications: int, plan: dict[str, Any], files: FileReporter) -> None:
        self._notifications = notifications
        self._files = files
        self._own_namespaces = plan["backend"] == "bubblewrap"
        self._own_tmp: bool = plan.get("own_tmp", False)
        self._scratch: str = plan["scratch"]
        self._writable: list[str] = [self._scratch, *plan.get("write", ())]
        self._proxy_port: int = plan["proxy_port"]
        self._listeners: set[int] = set()
        """Under Landlock, the inodes of the sockets on which commands listen."""
        self.own_servers = OwnServers(self._proxy_port)
        self._changing_files: SimpleQueue[SystemCall] = SimpleQueue()
        self._made_here = {"connect"} if self._own_namespaces else MADE_HERE_UNDER_LANDLOCK

    def serve(self) -> None:
        """Until a call has been received, a signal interrupts it, so this loop never waits."""
        threading.Thread(target=self._answer_in_order, daemon=True).start()
        with suppress(OSError):  # It needs Linux 6.6.
            fcntl.ioctl(self._notifications, SET_FLAGS, WAKE_ON_SAME_CORE)
        while True:
            notification = bytearray(NOTIFICATION_BYTES)
            try:
                fcntl.ioctl(self._notifications, RECEIVE, notification)
            except FileNotFoundError:  # The caller was interrupted first, or it died.
                if self._has_no_callers():
                    return
                continue
            call_id, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notification)
            name = NAMES[number]
            try:
                with Caller(thread) as caller:
                    changes = self._files.changes_by(caller, name, arguments)
                    if name == "connect":
                        _fail_if_absent(caller, arguments[1], arguments[2])
            except (OSError, ValueError, OverflowError, struct.error) as error:
                self._reply(call_id, _code_of(error))
                continue
            if name == "listen":
                self.own_servers.note_listen()
            call = SystemCall(call_id, thread, name, arguments, changes)
            if changes:
                self._changing_files.put(call)
            elif name in self._made_here:
                self._answer_in_thread(call)
            else:
                self._reply(call_id, 0, CONTINUE)

    def _has_no_callers(self) -> bool:
        poller = select.poll()
        poller.register(self._notifications, select.POLLHUP)
        return bool(poller.poll(0))

    def _answer_in_order(self) -> None:
        """The daemon takes one report at a time, and may stop to ask the user about it."""
        while True:
            self._answer(self._changing_files.get())

    def _answer_in_thread(self, call: SystemCall) -> None:
        """For a call that can block, as `connect` does."""
        try:
            threading.Thread(target=self._answer, args=(call,), daemon=True).start()
        except RuntimeError:
            self._reply(call.id, errno.EAGAIN)

    def _answer(self, call: SystemCall) -> None:
        code, flags = errno.EPERM, 0
        try:
            if self._files.report(call.changes) == DONE:
                flags = 0
            elif call.name in self._made_here:
                with Caller(call.thread) as caller:
                    getattr(self, f"_{call.name}")(caller, *call.arguments)
            else:
                flags = CONTINUE
            code = 0
        except (OSError, ValueError, OverflowError, IndexError, struct.error) as error:
            code = _code_of(error)
        finally:
            self._reply(call.id, code, flags)

    def _reply(self, call_id: int, code: int, flags: int = 0) -> None:
        with suppress(OSError):
            fcntl.ioctl(self._notifications, SEND, struct.pack("QqiI", call_id, 0, -code, flags))

    def _connect(self, caller: Caller, number: int, pointer: int, size: int, *_: int) -> None:
        family, address = _address_at(caller, pointer, size)
        if family == socket.AF_UNIX and address[2:3] != b"\0":
            file = caller.file(address[2:])
            private = self._own_tmp and mount_of(file) == mount_of("/tmp")
            _require(private or _is_under(file, [self._scratch]))
            address = address[:2] + os.fsencode(file) + b"\0"
        elif family in (socket.AF_INET, socket.AF_INET6):
            if self._connect_if_outside(caller.descriptor(number), family, address):
                return
        else:
            _require(self._own_namespaces)
        checked(LIBC.connect(caller.descriptor(number), address, len(address)))

    def _connect_if_outside(self, descriptor: int, family: int, address: bytes) -> bool:
        """Whatever is not one of the sandbox's own servers is reached through the proxy."""
        host = ipaddress.ip_address(address[4:8] if family == socket.AF_INET else address[8:24])
        host = getattr(host, "ipv4_mapped", None) or host
        port = int.from_bytes(address[2:4], "big")
        with socket.socket(fileno=os.dup(descriptor)) as client:
            if self._own_namespaces and client.type != socket.SOCK_STREAM:
                return False
            if host.is_unspecified:
                host = ipaddress.ip_address("127.0.0.1" if host.version == 4 else "::1")
            if host.is_loopback and self._is_inside(str(host), port):
                return False
            connect_through_proxy(client, str(host), port, self._proxy_port)
        return True

    def _is_inside(self, host: str, port: int) -> bool:
        if self._own_namespaces:
            return self.own_servers.has_had(port)
        if (host, port) == ("127.0.0.1", self._proxy_port):
            return True
        owners = {each.inode for each in listeners() if each.port == port}
        if not owners and port != DNS_PORT:
            raise OSError(errno.ECONNREFUSED, "")
        return bool(owners) and owners <= self._listeners

    def _listen(self, caller: Caller, number: int, backlog: int, *_: int) -> None:
        with socket.socket(fileno=os.dup(caller.descriptor(number))) as server:
            inode = os.fstat(server.fileno()).st_ino
            if server.family != socket.AF_UNIX and inode not in self._listeners:
                # Even a server on 0.0.0.0 must not be a door to the network.
                server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                self._listeners.add(inode)
            server.listen(signed(backlog))

    # Landlock does not cover a file's mode.
    def _chmod(self, caller: Caller, pointer: int, mode: int, *_: int) -> None:
        self._fchmodat(caller, AT_FDCWD, pointer, mode)

    def _fchmodat(self, caller: Caller, folder: int, pointer: int, mode: int, *_: int) -> None:
        self._set_mode(caller.file(caller.text(pointer), folder), mode)

    def _fchmod(self, caller: Caller, number: int, mode: int, *_: int) -> None:
        self._set_mode(f"/proc/self/fd/{caller.descriptor(number)}", mode)

    def _set_mode(self, file: str, mode: int) -> None:
        _require(_is_under(file, self._writable))
        Path(file).chmod(mode & 0o1777)


def _address_at(caller: Caller, pointer: int, size: int) -> tuple[int, bytes]:
    """The family of a socket's address, and the whole address."""
    address = caller.memory(pointer, min(size & 0xFFFFFFFF, 128))
    return struct.unpack_from("H", address)[0], address


def _fail_if_absent(caller: Caller, pointer: int, size: int) -> None:
    """Every look-up of a user first tries a socket that is seldom there. That needs no thread."""
    family, address = _address_at(caller, pointer, size)
    if family == socket.AF_UNIX and address[2:3] != b"\0":
        caller.file(address[2:])


def _code_of(error: Exception) -> int:
    if isinstance(error, OSError):
        return error.errno or errno.EPERM
    return errno.EINVAL


def _is_under(file: str, folders: list[str]) -> bool:
    real = Path(file).readlink()
    return any(map(real.is_relative_to, folders))


def _require(condition: bool) -> None:
    if not condition:
        raise OSError(errno.EPERM, "")
