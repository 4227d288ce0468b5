"""Find what a command changed by comparing its folder before and after.

This serves where a command's system calls cannot be followed: outside the sandbox, and on macOS.
Copies of the files are kept from one command to the next, so only new versions are copied.
"""

import json
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from crabtalk.guard.sandbox.inside.rebuildable import is_rebuildable_folder
from crabtalk.guard.undo.journal import Change, Journal
from crabtalk.guard.undo.recorder import settle
from crabtalk.guard.undo.versions import (
    Version,
    are_same,
    clone_file,
    copy_file,
    digest_of,
    link_file,
    versions_below,
)

MAX_ENTRIES = 500_000
MAX_FILE_COPY_BYTES = 16 << 20
MAX_COPY_BYTES = 1 << 30
"""Beyond these two, a file that cannot be cloned is held by a hard link."""
LISTING_NAME = "snapshot.json"
LINK_SUFFIX = ".link"


class Snapshot(Struct):
    """What some folders held before a command."""

    roots: list[str]
    closed: list[str]
    """Folders inside them that are not looked at."""
    versions: dict[str, Version] = {}
    is_whole: bool = True
    """False if there were too many files to list."""
    unprotected: str = ""
    """A file that could not be brought back from every change, if there is one."""


class Snapshots:
    """The copies that snapshots rely on, in one folder for each set of working folders."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._users: Counter[Path] = Counter()

    def take(self, journal: Journal, roots: Collection[Path], closed: Collection[Path]) -> Snapshot:
        """`compare` must follow. The listing is saved beside the journal, in case of a crash."""
        snapshot = Snapshot(sorted(map(str, roots)), sorted(map(str, closed)))
        copies = self._copies_for(snapshot)
        with self._lock:
            self._users[copies] += 1
            is_alone = self._users[copies] == 1
        copies.mkdir(parents=True, exist_ok=True)
        os.utime(copies)
        snapshot.versions = _scan(snapshot)
        if snapshot.is_whole:
            _hold_files(snapshot, copies, remove_unused=is_alone)
        else:
            snapshot.versions, snapshot.unprotected = {}, snapshot.roots[0]
        journal.create()
        (journal.folder / LISTING_NAME).write_text(json.dumps(msgspec.to_builtins(snapshot)))
        return snapshot

    def compare(self, journal: Journal, snapshot: Snapshot, interrupted: bool = False) -> None:
        """Write what has changed since the snapshot into the journal."""
        copies, before = self._copies_for(snapshot), snapshot.versions
        try:
            after = _scan(snapshot) if snapshot.is_whole else {}
            changed = [path for path in before | after if before.get(path) != after.get(path)]
            with journal.lock:
                for path in changed if snapshot.is_whole else ():
                    _record(journal, path, before.get(path), copies)
                settle(journal, changed, interrupted)
            (journal.folder / LISTING_NAME).unlink(missing_ok=True)
        finally:
            self._release(copies)

    def recover(self, journal: Journal) -> None:
        """Finish the comparison that a crash interrupted, if there was one."""
        with suppress(FileNotFoundError, ValueError):
            listing = json.loads((journal.folder / LISTING_NAME).read_bytes())
            snapshot = msgspec.convert(listing, Snapshot)
            with self._lock:
                self._users[self._copies_for(snapshot)] += 1
            self.compare(journal, snapshot, interrupted=True)

    def remove(self, unused_since: float | None = None) -> None:
        """The next command outside the sandbox makes the copies again."""
        with self._lock:
            for copies in self._root.glob("*"):
                is_old = copies.stat().st_mtime <= (unused_since or time.time())
                if is_old and not self._users[copies]:
                    shutil.rmtree(copies, ignore_errors=True)

    def _copies_for(self, snapshot: Snapshot) -> Path:
        return self._root / digest_of(os.fsencode("\0".join(snapshot.roots)))[:16]

    def _release(self, copies: Path) -> None:
        with self._lock:
            self._users[copies] -= 1
            if not self._users[copies]:
                del self._users[copies]
                for link in copies.glob(f"*{LINK_SUFFIX}"):
                    link.unlink(missing_ok=True)


def _scan(snapshot: Snapshot) -> dict[str, Version]:
    versions, skip = {}, set(map(Path, snapshot.closed))
    for root in snapshot.roots:
        for path, version in versions_below(Path(root), skip):
            if version.is_folder and is_rebuildable_folder(str(path)):
                skip.add(path)
            if path not in skip:
                versions[str(path)] = version
            if len(versions) > MAX_ENTRIES:
                snapshot.is_whole = False
                return {}
    return versions


def _copy_name(version: Version) -> str:
    device, inode = version.identity
    return f"{device}-{inode}-{version.size}-{version.modified_ns}"


def _hold_files(snapshot: Snapshot, copies: Path, remove_unused: bool) -> None:
    files = {
        _copy_name(v): (Path(p), v.size or 0) for p, v in snapshot.versions.items() if v.is_file
    }
    present = {entry.name for entry in copies.iterdir()}
    for name in present - files.keys() if remove_unused else ():
        (copies / name).unlink(missing_ok=True)
    room = MAX_COPY_BYTES
    # The smallest first: those are the files that programs rewrite in place.
    for name, (path, size) in sorted(files.items(), key=lambda item: item[1][1]):
        room -= size
        try:
            if name in present or clone_file(path, copies / name):
                continue
            if size <= MAX_FILE_COPY_BYTES and room >= 0:
                copy_file(path, copies / name)
                continue
            # A link saves the file from being deleted or replaced, but not from a write into it.
            snapshot.unprotected = str(path)
            link_file(path, copies / f"{name}{LINK_SUFFIX}")
        except (FileNotFoundError, FileExistsError):
            continue
        except OSError:
            snapshot.unprotected = str(path)


def _record(journal: Journal, path: str, before: Version | None, copies: Path) -> None:
    earlier = journal.changes.get(path)
    if earlier and (not earlier.settled or are_same(earlier.after, before)):
        # The turn had changed it before, and undo goes back to the start of the turn.
        origins = journal.origins.pop(before.identity, ()) if before else ()
        unsafe = [journal.changes[key] for key in origins if key in journal.changes]
        unsafe = [change for change in unsafe if not change.kept]
    else:
        unsafe = [Change(path, before=before)]
    for change in unsafe:
        kept = _keep(journal, before, copies) if before and before.is_file else ""
        journal.write(Change(change.path, change.before, change.after, change.settled, kept=kept))


def _keep(journal: Journal, version: Version, copies: Path) -> str:
    """The name of the earlier content in the trash. Empty if it is lost."""
    kept, copy = journal.new_kept_path(), copies / _copy_name(version)
    link = copy.with_name(copy.name + LINK_SUFFIX)
    try:
        if copy.exists():
            copy_file(copy, kept)
        elif link.stat().st_mtime_ns != version.modified_ns:
            return ""
        elif link.stat().st_nlink == 1:
            link.rename(kept)
        else:
            copy_file(link, kept)
    except OSError:
        return ""
    journal.kept_bytes += version.size or 0
    return kept.name
