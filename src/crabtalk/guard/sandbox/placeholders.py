"""A mount needs a file to stand on, so a repository with no `commondir` is lent an empty one."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crabtalk.config.atomic import replace_file
from crabtalk.guard.repository import NO_COMMON_DIR


class Placeholders:
    """Each goes with the last sandbox that uses it or, after a crash, at the next start."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._users: Counter[Path] = Counter()
        with suppress(OSError):
            for line in record.read_bytes().split(b"\0"):
                _remove(Path(os.fsdecode(line)))
            record.unlink()

    @contextmanager
    def held(self, git: Path) -> Iterator[None]:
        path = git / "commondir"
        self._users[path] += 1
        try:
            replace_file(self._record, b"\0".join(map(bytes, +self._users)))
            with suppress(OSError), path.open("xb") as file:
                file.write(NO_COMMON_DIR)
            yield
        finally:
            self._users[path] -= 1
            if not self._users[path]:
                del self._users[path]
                _remove(path)


def remove_if_alone(git: Path) -> None:
    """So that a sandbox that is still open does not keep an emptied git folder from going."""
    if list(git.iterdir()) == [git / "commondir"]:
        _remove(git / "commondir")


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_file() and path.read_bytes() == NO_COMMON_DIR:
            path.unlink()
