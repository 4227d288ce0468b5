"""The journal of one turn, of one undo or of one redo: a file of JSON lines that only grows."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from crabtalk.guard.undo.versions import Identity, Version, are_same

FORMAT = 1


class Change(Struct, frozen=True, omit_defaults=True, gc=False):
    """What became of one path. In a journal, the last line about a path is the one that counts."""

    path: str
    before: Version | None = None
    after: Version | None = None
    settled: bool = False
    """Whether `after` is known. It is not while the command that touched the path still runs."""
    interrupted: bool = False
    """Whether `after` was read only after a crash, so that it may hold somebody else's work."""
    kept: str = ""
    """The name of the file, beside the journal, that holds the earlier content."""
    moved_to: str = ""
    """Where the earlier content still is, if it was only renamed or given another mode."""


class NewerJournal(OSError):
    """A journal that a later release wrote."""


class Journal:
    """The changes in one journal file. Whoever changes it holds `lock`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.parent
        self.lock = threading.RLock()
        self.changes: dict[str, Change] = {}
        self.origins: dict[Identity, list[str]] = {}
        """For each file whose content may not be safe yet, the paths where the turn found it."""
        self.kept_bytes = 0
        """How much it has put in the trash since it was opened."""
        for change in read_changes(path):
            self._apply(change)
        for change in self.changes.values():
            if change.before and change.before.is_file and not change.kept:
                self.origins.setdefault(change.before.identity, []).append(change.path)

    def create(self) -> None:
        if not self.path.exists():
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
            self.folder.mkdir(exist_ok=True)
            self.path.write_text(json.dumps({"format": FORMAT}))

    def write(self, *changes: Change) -> None:
        # Each line begins with the line break, so that one cut short by a crash spoils no other.
        lines = "".join(f"\n{json.dumps(msgspec.to_builtins(change))}" for change in changes)
        try:
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        except FileNotFoundError:
            self.create()
            descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        with os.fdopen(descriptor, "wb") as file:
            file.write(lines.encode())
        for change in changes:
            self._apply(change)

    def forget(self, change: Change) -> None:
        """Take out a path that turned out not to have changed."""
        self.write(Change(change.path, settled=True))
        if change.kept:
            (self.folder / change.kept).unlink(missing_ok=True)

    def effective_changes(self) -> list[Change]:
        """Without the paths that were touched and are as they were."""
        changes = self.changes.values()
        arrivals = {change.moved_to for change in changes if change.moved_to != change.path}
        return [
            change
            for change in changes
            if change.path in arrivals or not are_same(change.before, change.after)
        ]

    def new_kept_path(self) -> Path:
        """Its name is the id by which `crabtalk trash` knows the file."""
        self.create()
        return self.folder / os.urandom(6).hex()

    def _apply(self, change: Change) -> None:
        if change.settled and change.before is None and change.after is None:
            self.changes.pop(change.path, None)
        else:
            self.changes[change.path] = change


def differences(earlier: Mapping[str, Change], later: Mapping[str, Change]) -> dict[Path, str]:
    """What was `created`, `changed` or `removed` between two states of one journal."""
    found = {}
    for path in sorted(earlier.keys() | later.keys()):
        old = earlier[path].after if path in earlier else later[path].before
        if path in later:
            new = later[path].after if later[path].settled else old
        else:  # A path that is as it was at first leaves the journal.
            new = earlier[path].before
        if are_same(old, new):
            continue
        if old is None:
            found[Path(path)] = "created"
        elif new is None:
            found[Path(path)] = "removed"
        else:
            found[Path(path)] = "changed"
    return found


def is_damaged(path: Path) -> bool:
    """A line that a crash cut short is no damage, and it still begins as a line should."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        return any(not line.startswith(b"{") for line in file if line.strip())
    return False


def read_changes(path: Path) -> Iterator[Change]:
    """Every line of a journal, those that later ones outdate included. Raises `NewerJournal`."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            with suppress(ValueError, TypeError, AttributeError):
                fields = json.loads(line)
                if fields.get("format", FORMAT) > FORMAT:
                    raise NewerJournal(f"{path} was written by a newer crabtalk. Upgrade")
                if "path" in fields:
                    yield msgspec.convert(fields, Change)
