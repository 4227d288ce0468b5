"""The files that a sandbox's processes hold open, and so can change without a further report."""

# ruff: noqa: PTH115, PTH123, PTH208

import os
import stat
from contextlib import suppress

from crabtalk.guard.sandbox.inside.processes import descendants

SHARED_AND_WRITABLE = "rw-s"


def files_open_for_writing(supervisor: int) -> set[str]:
    """The paths that the processes below this one have opened or mapped. For Linux only."""
    paths: set[str] = set()
    for process in descendants(None, ancestor=supervisor):
        with suppress(OSError):
            paths |= _opened_by(process)
            paths |= _mapped_by(process)
    return {path for path in paths if path.startswith("/")}


def _opened_by(process: int) -> set[str]:
    paths = set()
    for number in os.listdir(f"/proc/{process}/fd"):
        link = f"/proc/{process}/fd/{number}"
        with suppress(OSError):
            # The link's own mode says how the file was opened.
            if os.lstat(link).st_mode & stat.S_IWUSR:
                paths.add(os.readlink(link))
    return paths


def _mapped_by(process: int) -> set[str]:
    with open(f"/proc/{process}/maps", "rb") as file:
        rows = (os.fsdecode(line).rstrip("\n").split(maxsplit=5) for line in file)
        return {row[-1] for row in rows if row[1] == SHARED_AND_WRITABLE}
