"""Processes on macOS. `/bin/ps` is setuid there, and Seatbelt refuses to run such a program."""

import ctypes
import os
import struct
from functools import cache

PROC_PIDTASKINFO, PROC_PIDT_SHORTBSDINFO = 4, 13
TASK_INFO = struct.Struct("=8xQ80x")
"""Of `proc_taskinfo`, the resident size."""
SHORT_BSD_INFO = struct.Struct("=4I48x")
"""Of `proc_bsdshortinfo`, the process, its parent, its group and its state."""
ZOMBIE = 5
MAX_PROCESSES = 100_000


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("/usr/lib/libproc.dylib")


def list_processes() -> list[tuple[int, int, int]]:
    """Each living process that may be looked at, with its parent and its group."""
    pids = (ctypes.c_int * MAX_PROCESSES)()
    count = _library().proc_listallpids(pids, ctypes.sizeof(pids))
    rows = []
    for pid in pids[: max(count, 0)]:
        info = _info(pid, PROC_PIDT_SHORTBSDINFO, SHORT_BSD_INFO)
        if info and info[3] != ZOMBIE:
            rows.append((info[0], info[1], info[2]))
    if not any(pid == os.getpid() for pid, _, _ in rows):
        raise OSError("the processes cannot be listed")
    return rows


def resident_bytes(pid: int) -> int:
    info = _info(pid, PROC_PIDTASKINFO, TASK_INFO)
    return info[0] if info else 0


def _info(pid: int, flavor: int, layout: struct.Struct) -> tuple[int, ...] | None:
    """None for a process that has gone, or that is outside the sandbox."""
    buffer = ctypes.create_string_buffer(layout.size)
    size = _library().proc_pidinfo(pid, flavor, ctypes.c_uint64(0), buffer, layout.size)
    return layout.unpack(buffer.raw) if size == layout.size else None
