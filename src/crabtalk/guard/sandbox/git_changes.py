"""Tell a sandbox's changes in a repository's git folder from the user's."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

CHANGE_TAKES_S = 1
"""A change is reported before it is made, and is taken to be complete after this long."""


class ReportedChanges:
    """The paths in git folders that a sandbox's commands may be changing now."""

    def __init__(self, git_folder: Path, open_files: Callable[[], set[str]]) -> None:
        self._git_folders = {git_folder}
        self._open_files = open_files
        self._reported_at: dict[Path, float] = {}

    def follow(self, git_folder: Path) -> None:
        """A nested one. Once the sandbox has reported a change in it, it reports them all."""
        if git_folder not in self._git_folders:
            self._git_folders.add(git_folder)
            self.note(git_folder)

    @property
    def any_pending(self) -> bool:
        """Whether any report waits for a check, after which it can be forgotten."""
        return bool(self._reported_at)

    def concerns(self, path: Path) -> bool:
        return self._is_in_git_folder(path) or any(
            folder.is_relative_to(path) for folder in self._git_folders
        )

    def _is_in_git_folder(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._git_folders))

    def note(self, path: Path) -> None:
        self._reported_at[path] = time.monotonic()

    def note_if_linked(self, path: Path) -> None:
        """A change through a file's other name is reported under that name."""
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                self.note(path)

    def rules_out(self, path: Path) -> bool:
        """Whether a change to this path cannot have come from the sandbox."""
        is_reported = any(each in self._reported_at for each in (path, *path.parents))
        return self._is_in_git_folder(path) and not is_reported

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Around a check. What was complete before it is forgotten afterwards."""
        complete_before = time.monotonic() - CHANGE_TAKES_S
        if any(at < complete_before for at in self._reported_at.values()):
            for path in filter(self.concerns, map(Path, self._open_files())):
                self.note(path)
        yield
        reports = self._reported_at.items()
        self._reported_at = {path: at for path, at in reports if at >= complete_before}
