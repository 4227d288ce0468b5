"""Remember that a turn is over when its session's file has no room to say so."""

import logging
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)


class EndMarkers:
    """One empty file for each such turn, since a full disk still has room for a name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, session: int, turn: int) -> None:
        try:
            self._path(session, turn).touch(mode=0o600)
        except OSError as error:
            log.warning("turn %d of session %d cannot be marked as over: %s", turn, session, error)

    def has(self, session: int, turn: int) -> bool:
        return self._path(session, turn).exists()

    def remove(self, session: int, turn: int) -> None:
        with suppress(OSError):
            self._path(session, turn).unlink()

    def keep_only(self, sessions: Container[int]) -> None:
        """Remove the markers of all other sessions."""
        for path in self._folder.glob("*.ended"):
            session = path.stem.partition("-")[0]
            if session.isdecimal() and int(session) not in sessions:
                with suppress(OSError):
                    path.unlink()

    def _path(self, session: int, turn: int) -> Path:
        return self._folder / f"{session}-{turn}.ended"
