"""What of a home goes into a backup, and how it is read while the daemon writes to it.

A backup takes everything that is not named here, so a new store needs no entry of its own.
"""

import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from crabllm.sqlite import LOCK_TIMEOUT_S

LEFT_OUT = ("backups", "cache", "llama.cpp", "logs", "models", "run", "services", "tmp")
"""The entries of a home that can be made again, or that only make sense on this machine."""
HOLDS_OTHERS_FILES = (".cache", "hub", "output", "quarantine", "trash")
"""These can be large, and their files are never rewritten. A link in them is never followed."""
MAX_PASSES = 5
SQLITE_HEADER = b"SQLite format 3\0"
SQLITE_COMPANIONS = ("-wal", "-shm", "-journal")


class Snapshot:
    """Copies the stores that change into a folder, and again until a pass finds nothing changed.

    The copy is then the home as it was at one instant. If the daemon never pauses for that long,
    each file is still whole, and is at most one pass older than the others.
    """

    def __init__(self, root: Path, copies: Path, leave_out: Collection[str] = ()) -> None:
        self._root = root
        self._copies = copies
        self._leave_out = {*LEFT_OUT, *leave_out}
        self._stamps: dict[str, object] = {}
        self.warnings: set[str] = set()

    def take(self) -> None:
        for _ in range(MAX_PASSES):
            if not self._copy_changed():
                return

    def copies(self) -> Iterator[tuple[str, Path]]:
        """The name and the copy of each file of the stores that change."""
        for name in self._stamps:
            yield name, self._copies / name

    def files(self) -> Iterator[tuple[str, Path]]:
        """Each name in the archive, with the file or link that holds its content."""
        yield from self.copies()
        for top in HOLDS_OTHERS_FILES:
            if top not in self._leave_out and (self._root / top).is_dir():
                yield from self._walk_as_it_is(top)

    def _copy_changed(self) -> bool:
        seen = set()
        has_changed = False
        for name in self._changing_files():
            try:
                stamp = _stamp(self._root / name)
                if self._stamps.get(name) != stamp:
                    has_changed = True
                    self._copy(name)
                    self._stamps[name] = stamp
                seen.add(name)
            except FileNotFoundError:  # A session's file is renamed when it gets its title.
                has_changed = True
                if name in self._stamps:
                    seen.add(name)
        for name in self._stamps.keys() - seen:
            del self._stamps[name]
            has_changed = True
        return has_changed

    def _changing_files(self) -> Iterator[str]:
        for top in sorted(path.name for path in self._root.iterdir()):
            if top not in self._leave_out and top not in HOLDS_OTHERS_FILES:
                yield from self._walk_following_links(top, (self._root,))

    def _walk_following_links(self, name: str, parents: tuple[Path, ...]) -> Iterator[str]:
        """People link their settings and skills from elsewhere, and expect them to be saved."""
        path = self._root / name
        if path.is_file():
            if not _is_companion(path):
                yield name
        elif path.is_dir():
            real = path.resolve()
            if any(parent.is_relative_to(real) for parent in parents):
                self.warnings.add(f"{name} is left out: it links to a folder that holds it.")
                return
            for child in _names_in(path):
                yield from self._walk_following_links(f"{name}/{child}", (*parents, real))
        elif path.is_symlink():
            self.warnings.add(f"{name} is left out: it is a link that leads nowhere.")

    def _walk_as_it_is(self, folder: str) -> Iterator[tuple[str, Path]]:
        yield folder, (self._root / folder).resolve()
        for child in _names_in(self._root / folder):
            name = f"{folder}/{child}"
            path = self._root / name
            if path.is_symlink():
                if stays_inside(path, self._root / name.partition("/")[0]):
                    yield name, path
                else:
                    self.warnings.add(f"{name} is left out: it links to a place outside.")
            elif path.is_dir():
                yield from self._walk_as_it_is(name)
            elif path.is_file():
                yield name, path

    def _copy(self, name: str) -> None:
        source, copy = self._root / name, self._copies / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        draft = self._copies / ".draft"
        draft.unlink(missing_ok=True)
        if not _is_database(source):
            shutil.copy2(source, draft)
        elif problem := _copy_database(source, draft):
            self.warnings.add(f"{name} is saved as it is, and may be damaged: {problem}.")
            shutil.copy2(source, draft)
        draft.replace(copy)


def stays_inside(link: Path, folder: Path) -> bool:
    """Whether a link would still lead into `folder` if that were moved or renamed."""
    target = link.readlink()
    written = Path(os.path.normpath(link.parent.relative_to(folder) / target))
    if target.is_absolute() or written.parts[:1] == ("..",):
        return False
    return Path(os.path.realpath(link)).is_relative_to(folder.resolve())


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(path.name for path in folder.iterdir())
    except FileNotFoundError:
        return []


def _stamp(path: Path) -> object:
    """Changes whenever the content does. A database's newest rows are in its write-ahead log."""
    statuses = [path.stat()]
    with suppress(OSError):
        log = Path(f"{path}-wal").stat()
        if log.st_size:
            statuses.append(log)
    return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]


def _is_database(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


def _is_companion(path: Path) -> bool:
    if not path.name.endswith(SQLITE_COMPANIONS):
        return False
    database = Path(str(path).rpartition("-")[0])
    return database.is_file() and _is_database(database)


def _copy_database(source: Path, copy: Path) -> str:
    """As of one transaction. Returns what is wrong with a file that SQLite cannot read."""
    uri = f"{source.as_uri()}?mode=rw"  # A read-only connection would leave -wal and -shm files.
    try:
        with (
            closing(sqlite3.connect(uri, LOCK_TIMEOUT_S, uri=True)) as original,
            closing(sqlite3.connect(copy)) as target,
        ):
            # `backup` waits for a lock for ever, and a query only until its timeout.
            original.execute("BEGIN")
            original.execute("SELECT count(*) FROM sqlite_master").fetchone()
            original.backup(target)
    except sqlite3.DatabaseError as error:
        return str(error)
    return ""
