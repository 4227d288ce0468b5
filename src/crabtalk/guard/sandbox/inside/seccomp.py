"""The system-call filter. It closes what neither namespaces nor Landlock close."""

import ctypes
import errno
import os
import socket
import struct

from crabtalk.guard.sandbox.inside.linux import syscall

MACHINES = ("x86_64", "aarch64")
COLUMN = MACHINES.index(os.uname().machine)
ARCHITECTURE = (0xC000003E, 0xC00000B7)[COLUMN]
CALLS = {
    name: numbers[COLUMN]
    for name, numbers in {
        "seccomp": (317, 277),
        "socket": (41, 198),
        "socketpair": (53, 199),
        "connect": (42, 203),
        "listen": (50, 201),
        "sendto": (44, 206),
        "sendmsg": (46, 211),
        "sendmmsg": (307, 269),
        "fchmod": (91, 52),
        "fchmodat": (268, 53),
        "fchmodat2": (452, 452),
        "openat": (257, 56),
        "openat2": (437, 437),
        "truncate": (76, 45),
        "unlinkat": (263, 35),
        "renameat": (264, 38),
        "renameat2": (316, 276),
        "mkdirat": (258, 34),
        "symlinkat": (266, 36),
        "linkat": (265, 37),
        # Arm has none of the next calls, so they get numbers that are never used.
        "chmod": (90, 90_000),
        "open": (2, 90_001),
        "creat": (85, 90_002),
        "unlink": (87, 90_003),
        "rmdir": (84, 90_004),
        "rename": (82, 90_005),
        "mkdir": (83, 90_006),
        "symlink": (88, 90_007),
        "link": (86, 90_008),
        "prctl": (157, 167),
        "add_key": (248, 217),
        "request_key": (249, 218),
        "keyctl": (250, 219),
        "io_uring_setup": (425, 425),
    }.items()
}
LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_SET, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 8, 32
X32_CALLS = 0x40000000
PR_SET_DUMPABLE = 4
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
ALWAYS_CHANGE_FILES = (
    *("creat", "truncate", "unlink", "unlinkat", "rmdir", "rename", "renameat", "renameat2"),
    *("mkdir", "mkdirat", "symlink", "symlinkat", "link", "linkat", "chmod", "fchmod", "fchmodat"),
)

Program = list[tuple[int, int, int, int]]
ALLOW: Program = [(RETURN, 0, 0, 0x7FFF0000)]
ASK_BROKER: Program = [(RETURN, 0, 0, 0x7FC00000)]
REFUSE: Program = [(RETURN, 0, 0, 0x50000 | errno.EPERM)]
PRETEND_DONE: Program = [(RETURN, 0, 0, 0x50000)]
UNKNOWN: Program = [(RETURN, 0, 0, 0x50000 | errno.ENOSYS)]


def install(own_namespaces: bool) -> int:
    """Returns the descriptor on which the broker hears of the calls that it must make."""
    program = _program(own_namespaces)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    try:
        return syscall(CALLS["seccomp"], SET_MODE_FILTER, NEW_LISTENER | WAIT_KILLABLE, header)
    except OSError:  # Before Linux 5.19.
        return syscall(CALLS["seccomp"], SET_MODE_FILTER, NEW_LISTENER, header)


def _program(own_namespaces: bool) -> Program:
    # A datagram can be sent to any address without `connect`, so only streams are allowed.
    streams = _by_type({socket.SOCK_STREAM: ALLOW, socket.SOCK_SEQPACKET: ALLOW})
    tcp = _by_type({socket.SOCK_STREAM: _by(_argument(2), {0: ALLOW, socket.IPPROTO_TCP: ALLOW})})
    internet = ALLOW if own_namespaces else tcp
    families = {
        socket.AF_UNIX: streams,
        socket.AF_INET: internet,
        socket.AF_INET6: internet,
        socket.AF_NETLINK: _by(_argument(2), {socket.NETLINK_ROUTE: ALLOW}),
    }
    calls = {
        "socket": _by(_argument(0), {int(family): then for family, then in families.items()}),
        "socketpair": streams,
        "connect": ASK_BROKER,
        "listen": ASK_BROKER,
        "io_uring_setup": UNKNOWN,  # Its operations would pass by this filter.
        **dict.fromkeys(("add_key", "request_key", "keyctl"), REFUSE),
        # For undo. `openat2` has its flags in memory, where a filter cannot see them.
        **dict.fromkeys((*ALWAYS_CHANGE_FILES, "openat2"), ASK_BROKER),
        "open": [*_argument(1), (IF_SET, 0, 1, WRITING_FLAGS), *ASK_BROKER, *ALLOW],
        "openat": [*_argument(2), (IF_SET, 0, 1, WRITING_FLAGS), *ASK_BROKER, *ALLOW],
        "fchmodat2": UNKNOWN,  # The C library then uses `fchmodat`.
        # A program that closed its memory to the broker, as `ssh-agent` does, could write no file.
        "prctl": _by(_argument(0), {PR_SET_DUMPABLE: PRETEND_DONE}, ALLOW),
    }
    if not own_namespaces:
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            calls[name] = [*_argument(flags), (IF_SET, 0, 1, socket.MSG_FASTOPEN), *REFUSE, *ALLOW]
    number = [(LOAD, 0, 0, 0), (IF_AT_LEAST, 0, 1, X32_CALLS), *UNKNOWN]
    native = _by(number, {CALLS[name]: then for name, then in calls.items()}, ALLOW)
    return _by([(LOAD, 0, 0, 4)], {ARCHITECTURE: native}, UNKNOWN)


def _argument(index: int) -> Program:
    return [(LOAD, 0, 0, 16 + 8 * index)]


def _by_type(cases: dict[int, Program]) -> Program:
    return _by([*_argument(1), (AND, 0, 0, 0xF)], cases)


def _by(load: Program, cases: dict[int, Program], otherwise: Program = REFUSE) -> Program:
    """A switch. Every case ends by returning."""
    program = list(load)
    for value, then in cases.items():
        program += [(IF_EQUAL, 0, len(then), value), *then]
    return program + otherwise
