"""List the living processes, and find those that a command started."""

# ruff: noqa: PTH123, PTH208

import os
import sys
from contextlib import suppress
from typing import NamedTuple


class ProcessRow(NamedTuple):
    """One living process."""

    pid: int
    parent: int
    group: int


def descendants(group: int | None, ancestor: int | None = None) -> set[int]:
    """The living processes below `ancestor` or else this one, and those of a process group.

    Raises `OSError` if the processes cannot be listed.
    """
    ancestor = ancestor or os.getpid()
    children: dict[int, list[int]] = {}
    for pid, parent, process_group in _list_processes():
        children.setdefault(ancestor if process_group == group else parent, []).append(pid)
    found = list(children.get(ancestor, []))
    for pid in found:
        found += children.pop(pid, [])
    return set(found)


def is_group_alive(group: int) -> bool:
    with suppress(OSError):
        os.killpg(group, 0)
        return True
    return False


def _list_processes() -> list[ProcessRow]:
    if sys.platform == "darwin":
        from crabtalk.guard.sandbox.inside import libproc

        return [ProcessRow(*row) for row in libproc.list_processes()]
    rows = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            state, parent, group = file.read().rpartition(b")")[2].split()[:3]
            if not state.startswith(b"Z"):
                rows.append(ProcessRow(int(name), int(parent), int(group)))
    return rows
