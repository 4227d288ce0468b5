"""Hear which files a sandbox's commands are about to change, and say whether they may."""

import json
import logging
import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from crabtalk.guard.sandbox.git_config_update import apply_update, harmless_update
from crabtalk.guard.sandbox.inside.answers import DONE, GRANTED, REFUSED

TICK_S = 1
TICKS_AFTER_A_CHANGE = 2
log = logging.getLogger(__name__)

OpenFiles = Callable[[], set[str]]
"""Lists the paths that one sandbox's processes hold open for writing."""


class ChangeObserver(Protocol):
    """Whoever answers for the changes. Its methods block, and are called in threads."""

    def review(self, kind: str, path: Path, destination: Path | None = None) -> bool: ...

    def tick(self) -> None:
        """Called every second while files are being changed, and twice more afterwards."""

    def follow(self, open_files: OpenFiles) -> None:
        """From now on it answers for this sandbox, and for the files that are already open."""

    def unfollow(self, open_files: OpenFiles) -> None:
        """The sandbox has closed, or another observer answers for it."""


class ChangeListener:
    """A thread for one sandbox, so that copying a large file holds up nothing but its command."""

    def __init__(
        self,
        connection: socket.socket,
        open_files: OpenFiles,
        on_path: Callable[[Path], None],
        git_config: Path,
    ) -> None:
        self._git_config = git_config
        self._git_config_lock = git_config.with_suffix(".lock")
        self._connection = connection
        self._open_files = open_files
        self._on_path = on_path
        self._observer: ChangeObserver | None = None
        self._handing_over = threading.Lock()
        threading.Thread(target=self._listen, name="file changes", daemon=True).start()

    def hand_over(self, observer: ChangeObserver | None) -> None:
        """Make another observer answer for every change from now on. It blocks."""
        with self._handing_over:
            previous, self._observer = self._observer, observer
            if previous is observer:
                return
            if previous:
                previous.unfollow(self._open_files)
            if observer:
                observer.follow(self._open_files)

    def _listen(self) -> None:
        """Ends when the sandbox does."""
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        ticks_left, next_tick = 0, 0.0
        with self._connection, self._connection.makefile("rb") as reports, suppress(OSError):
            while True:
                wait_ms = max(next_tick - time.monotonic(), 0) * 1000 if ticks_left else None
                if poller.poll(wait_ms):
                    line = reports.readline()
                    if not line:
                        return
                    self._connection.sendall(self._answer(line))
                    ticks_left = TICKS_AFTER_A_CHANGE
                if time.monotonic() >= next_tick:
                    self._tick()
                    ticks_left -= 1
                    next_tick = time.monotonic() + TICK_S

    def _answer(self, line: bytes) -> bytes:
        observer = self._observer
        try:
            changes = json.loads(line)
            replaces_config = [["move", str(self._git_config_lock), str(self._git_config)]]
            if changes == replaces_config and self._update_git_config(observer):
                return DONE
            for kind, *names in changes:
                paths = [Path(name) for name in names]
                if observer and not observer.review(kind, *paths):
                    return REFUSED
                for path in paths:
                    self._on_path(path)
        except Exception:
            log.exception("a change to a file could not be checked")
            return REFUSED
        return GRANTED

    def _update_git_config(self, observer: ChangeObserver | None) -> bool:
        lock, config = self._git_config_lock, self._git_config
        text = harmless_update(lock, config)
        if text is None:
            return False
        if observer and not (observer.review("write", config) and observer.review("remove", lock)):
            return False
        try:
            apply_update(lock, config, text)
        except OSError:
            return False
        return True

    def _tick(self) -> None:
        """A failure must not end the thread, or every later change would wait for ever."""
        observer = self._observer
        try:
            if observer:
                observer.tick()
        except Exception as error:
            log.warning("the undo journal could not be brought up to date: %s", error)
