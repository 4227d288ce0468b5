"""The folders that the agent has been let write in. No program is ever looked up in one."""

import os
from collections.abc import Iterable
from pathlib import Path

from crabllm import programs
from crabtalk.config.home import Home


def avoid_written_folders(home: Home) -> None:
    """When a process starts."""
    programs.avoid(_listed(home))


def note_written_folders(home: Home, folders: Iterable[Path]) -> None:
    """Before the agent may write there. Raises `OSError`."""
    new = set(folders) - _listed(home)
    programs.avoid(new)
    if new:
        with home.written_folders.open("ab") as file:
            # The first end mark closes whatever a crash cut short.
            file.write(b"\0" + b"\0".join(map(bytes, sorted(new))) + b"\0")


def _listed(home: Home) -> set[Path]:
    try:
        *whole, _cut_short = home.written_folders.read_bytes().split(b"\0")
    except (FileNotFoundError, NotADirectoryError):
        return set()
    return {Path(os.fsdecode(name)) for name in whole if name.strip(b"/")}
