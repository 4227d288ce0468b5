"""Find the program behind `crabtalk NAME`."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from crabllm.programs import search_folders
from crabtalk.config.home import Home
from crabtalk.config.names import COMMAND, SERVICES
from crabtalk.config.written_folders import avoid_written_folders
from crabtalk.services.control import CRABTALK_COMMAND


def find_command(home: Home, name: str) -> str | None:
    if not COMMAND.fullmatch(name):
        return None
    found = (shutil.which(folder / f"crabtalk-{name}") for folder in _folders(home, name))
    return next(map(str, filter(None, found)), None)


def service_command(home: Home, name: str) -> list[str] | None:
    """What takes `start` and `stop` for this service."""
    from crabtalk.config.channel_plugins import installed_channels

    if name in SERVICES or name in installed_channels():
        return [*CRABTALK_COMMAND, name]
    program = find_command(home, name)
    return [program] if program else None


def _folders(home: Home, name: str) -> Iterator[Path]:
    yield Path(sys.executable).parent
    avoid_written_folders(home)
    yield from search_folders()
    yield Path.home() / ".cargo" / "bin"

    from crabtalk.config.packages import installed

    for package in installed(home, {})[0]:
        if name in package.manifest.commands and (folder := package.manifest.package.folder):
            yield home.checkouts / folder / "bin"
