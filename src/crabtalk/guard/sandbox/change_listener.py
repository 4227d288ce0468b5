"""Hear which files a sandbox's commands are about to change, and say whether they may."""

import json
import logging
import select
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

IDLE_S = 1
GRANTED, REFUSED = b"y", b"n"
log = logging.getLogger(__name__)


class ChangeObserver(Protocol):
    """Whoever answers for the changes. Its methods are called on the listener's thread."""

    def review(self, kind: str, path: Path, destination: Path | None = None) -> bool: ...

    def catch_up(self) -> None:
        """The commands have changed nothing for a moment."""


class ChangeListener:
    """A thread for one sandbox, so that copying a large file holds up nothing but its command."""

    def __init__(self, connection: socket.socket, on_path: Callable[[Path], None]) -> None:
        self._connection = connection
        self._on_path = on_path
        self.observer: ChangeObserver | None = None
        threading.Thread(target=self._listen, name="file changes", daemon=True).start()

    def _listen(self) -> None:
        """Ends when the sandbox does."""
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        with self._connection, self._connection.makefile("rb") as reports:
            try:
                while line := reports.readline():
                    self._connection.sendall(GRANTED if self._review(line) else REFUSED)
                    if not poller.poll(IDLE_S * 1000):
                        self._catch_up()
            except OSError:
                pass
        self._catch_up()

    def _review(self, line: bytes) -> bool:
        try:
            for kind, *names in json.loads(line):
                paths = [Path(name) for name in names]
                if self.observer and not self.observer.review(kind, *paths):
                    return False
                self._on_path(paths[-1])
        except Exception:
            log.exception("a change to a file could not be checked")
            return False
        return True

    def _catch_up(self) -> None:
        if self.observer:
            self.observer.catch_up()
