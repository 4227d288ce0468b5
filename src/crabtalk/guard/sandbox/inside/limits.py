"""Measure what one command and all that it started are using, against the sandbox's limits.

Control groups are seldom open to an ordinary user, and a limit on address space stops the JVM, Go
and the sanitizers from starting. So the processes are measured a few times a second.
"""

# ruff: noqa: PTH123

import os
import resource
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from crabtalk.guard.sandbox.inside.processes import descendants

SHORTEST_PAUSE_S = 0.2
PAUSE_PER_COST = 20
"""A pause is this many times as long as the look before it, so that looking costs little."""
THREADS_PER_PROCESS = 8
FILE_TOO_LARGE = (-signal.SIGXFSZ, 128 + signal.SIGXFSZ)
BLOCK_BYTES = 512


class Meter:
    """`limits` has `memory`, `processes`, `written` and `temp`, each 0 for none, and `folders`."""

    def __init__(self, limits: dict[str, Any] | None) -> None:
        self._limits = limits or {}
        self._next_look = time.monotonic() + SHORTEST_PAUSE_S
        self._next_folder_look = self._next_look
        self._folder_bytes: int | None = None

    def set_hard_limits(self) -> None:
        """The kernel's own, for what can run away between two looks. Children inherit them."""
        if written := self._limits.get("written"):
            _lower(resource.RLIMIT_FSIZE, written)
        processes = self._limits.get("processes")
        if processes and sys.platform == "linux":
            # This one counts threads, and those of the user's other programs too.
            with open("/proc/loadavg") as file:
                running = int(file.read().split()[3].partition("/")[2])
            _lower(resource.RLIMIT_NPROC, 2 * running + processes * THREADS_PER_PROCESS)

    def seconds_to_next_look(self) -> float | None:
        if self._limits:
            return max(self._next_look - time.monotonic(), 0)
        return None if sys.platform == "linux" else 1  # Elsewhere no signal tells of orphans.

    def limit_reached(self, group: int) -> str:
        """The name of a limit that the command is over, if it is time to look."""
        began = time.monotonic()
        if not self._limits or began < self._next_look:
            return ""
        processes: set[int] = set()
        with suppress(OSError):  # The other limits can still be measured.
            processes = descendants(group)
        used = {
            "processes": len(processes),
            "memory": _memory_bytes(processes),
            "written": _written_bytes(processes),
        }
        self._next_look = _after_pause(began)
        used["temp"] = self._grown_folder_bytes()
        return next((name for name in used if 0 < self._limits[name] < used[name]), "")

    def limit_behind(self, exit_code: int) -> str:
        """The name of the limit that made the command fail, if one did."""
        written = self._limits.get("written")
        if (
            written
            and exit_code
            and (exit_code in FILE_TOO_LARGE or _written_bytes(set()) >= written)
        ):
            return "written"
        return ""

    def _grown_folder_bytes(self) -> int:
        """0 unless they have grown, so that a command which clears them out is never stopped."""
        began = time.monotonic()
        if began < self._next_folder_look or not self._limits["temp"]:
            return 0
        earlier, self._folder_bytes = self._folder_bytes, _size_of(self._limits["folders"])
        self._next_folder_look = _after_pause(began)
        return self._folder_bytes if earlier is not None and self._folder_bytes > earlier else 0


def _memory_bytes(processes: set[int]) -> int:
    """Their own memory, without the files and libraries that they have mapped."""
    if sys.platform == "darwin":
        from crabtalk.guard.sandbox.inside.libproc import resident_bytes

        return sum(map(resident_bytes, processes))
    counted = (b"RssAnon", b"VmSwap")
    return 1024 * sum(_sum_of(f"/proc/{pid}/status", counted) for pid in processes)


def _written_bytes(processes: set[int]) -> int:
    """A process's count includes the children that it has waited for."""
    finished = resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock * BLOCK_BYTES
    return finished + sum(_sum_of(f"/proc/{pid}/io", (b"write_bytes",)) for pid in processes)


def _sum_of(path: str, names: tuple[bytes, ...]) -> int:
    with suppress(OSError), open(path, "rb") as file:
        fields = (line.partition(b":") for line in file)
        return sum(int(value.split()[0]) for name, _, value in fields if name in names)
    return 0


def _size_of(folders: list[str]) -> int:
    """What the folders hold, without whatever else is mounted in them."""
    mounts: set[str] = set()
    with suppress(OSError), open("/proc/self/mounts", errors="surrogateescape") as file:
        mounts = {line.split()[1].replace("\\040", " ") for line in file}
    total, waiting = 0, list(folders)
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in (entry for entry in entries if entry.path not in mounts):
                with suppress(OSError):
                    total += entry.stat(follow_symlinks=False).st_blocks * BLOCK_BYTES
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
    return total


def _after_pause(began: float) -> float:
    now = time.monotonic()
    return now + max((now - began) * PAUSE_PER_COST, SHORTEST_PAUSE_S)


def _lower(kind: int, wanted: int) -> None:
    soft, _ = resource.getrlimit(kind)
    limit = wanted if soft == resource.RLIM_INFINITY else min(soft, wanted)
    resource.setrlimit(kind, (limit, limit))
