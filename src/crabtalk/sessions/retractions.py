"""What has been forgotten so far, for the sessions that were not loaded at the time."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from crabtalk.sessions.records import Retracted


class Retractions:
    """An append-only file of retractions, each with its time."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, retracted: Retracted) -> None:
        with self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.encode((time.time(), retracted)))

    def since(self, moment: float) -> list[Retracted]:
        found = []
        if self._path.exists() and self._path.stat().st_mtime >= moment:
            for line in self._path.read_bytes().split(b"\n"):
                with suppress(msgspec.DecodeError):
                    found.append(msgspec.json.decode(line, type=tuple[float, Retracted]))
        return [retracted for at, retracted in found if at >= moment]
