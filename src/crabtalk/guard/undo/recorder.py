"""Note each path just before the agent changes it, and keep whatever the change would destroy."""

import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from crabtalk.guard.undo.journal import Change, Journal
from crabtalk.guard.undo.versions import (
    Identity,
    Version,
    clone_file,
    copy_file,
    is_at,
    link_file,
    version_at,
    with_digest,
)

SPARE_BYTES = 100 << 20
"""A large copy leaves this much of the disk free."""
LARGE_COPY_BYTES = 1 << 20


class Recorder:
    """Writes one turn's changes into its journal. Its methods block, and raise `OSError`."""

    def __init__(self, journal: Journal, max_copy_bytes: int) -> None:
        self._journal = journal
        self._max_copy_bytes = max_copy_bytes
        self._touched: set[str] = set()
        """The paths that have been noted since the journal was last tidied."""
        self._unsettled: set[str] = set()
        """Those of them whose outcome is not in the journal yet."""
        self._recent: set[str] = set()
        """Those that have been noted since the last `settle_earlier`."""

    def before_touch(self, path: Path) -> Version | None:
        """For a change that destroys no content: a new entry, a rename, or another mode."""
        journal, key = self._journal, str(path)
        with journal.lock:
            current = version_at(path)
            change = journal.changes.get(key)
            if change and change.settled and not is_at(change.after, path):
                # Somebody else has changed it since the turn did. Undo must go back to their
                # version, and no further.
                self._lose_track_of(change.after)
                change = None
            if change is None:
                journal.write(Change(key, before=current))
                if current and current.is_file:
                    journal.origins.setdefault(current.identity, []).append(key)
            elif change.settled:
                journal.write(replace(change, settled=False))
            self._touched.add(key)
            self._unsettled.add(key)
            self._recent.add(key)
            return current

    def before_write(self, path: Path) -> None:
        """For a change to the content of a file."""
        with self._journal.lock:
            if current := self.before_touch(path):
                self._keep(path, current, may_link=False)

    def before_remove(self, path: Path) -> None:
        """For a file that is deleted, or replaced by another."""
        with self._journal.lock:
            if current := self.before_touch(path):
                self._keep(path, current, may_link=True)

    @property
    def is_settled(self) -> bool:
        return not (self._unsettled or self._touched)

    def settle(self, still_open: Callable[[], set[str]]) -> None:
        """Note what the touched paths hold now, but for those that a process can still write."""
        with self._journal.lock:
            if self._unsettled:
                self._settle(self._unsettled - still_open())

    def settle_earlier(self, still_open: Callable[[], set[str]]) -> None:
        """The same for those untouched since the last call, whose change has been made by now."""
        with self._journal.lock:
            earlier, self._recent = self._unsettled - self._recent, set()
            if earlier:
                self._settle(earlier - still_open())

    def settle_and_tidy(self) -> None:
        """Once no process is left. Drops the copies of files that have not changed after all."""
        with self._journal.lock:
            self._settle(set(self._unsettled))
            touched, self._touched = self._touched, set()
            if touched:
                changed = {change.path for change in self._journal.effective_changes()}
                for path in (touched - changed) & self._journal.changes.keys():
                    self._journal.forget(self._journal.changes[path])

    def _settle(self, paths: set[str]) -> None:
        settle(self._journal, paths)
        self._unsettled -= paths

    def _keep(self, path: Path, current: Version, may_link: bool) -> None:
        journal, is_safe = self._journal, True
        for change in _found_as(journal, current.identity):
            assert change.before
            if change.before.modified_ns != current.modified_ns:
                journal.write(replace(change, moved_to=""))
                continue
            kept = journal.folder / change.kept if change.kept else journal.new_kept_path()
            # A link shares its content with the file, so a later write must still make a copy.
            if may_link and (change.kept or _try_link(path, kept)):
                is_safe = False
            else:
                self._copy(path, kept, current.size or 0)
            journal.write(replace(change, kept=kept.name, moved_to=""))
            journal.kept_bytes += current.size or 0
        if is_safe:
            journal.origins.pop(current.identity, None)

    def _copy(self, path: Path, kept: Path, size: int) -> None:
        if size > LARGE_COPY_BYTES:
            if not kept.exists() and clone_file(path, kept):
                return
            if size > self._max_copy_bytes:
                raise OSError("it is larger than the whole trash, [retention] trash_gb")
            if size + SPARE_BYTES > shutil.disk_usage(kept.parent).free:
                raise OSError(f"the disk that holds {kept.parent.parent} has no room for a copy")
        copy_file(path, kept)

    def _lose_track_of(self, version: Version | None) -> None:
        """What the turn had moved here is no longer as the turn found it."""
        if version:
            for change in _found_as(self._journal, version.identity):
                self._journal.write(replace(change, moved_to=""))
            self._journal.origins.pop(version.identity, None)


def settle(journal: Journal, paths: Collection[str], interrupted: bool = False) -> None:
    """Record what these paths hold now, and where the files that were renamed have got to."""
    settled: list[Change] = []
    places: dict[Identity, list[str]] = {}
    for key in paths:
        if change := journal.changes.get(key):
            change = _with_outcome(journal, change, interrupted)
            settled.append(change)
            if change.after and change.after.is_file:
                places.setdefault(change.after.identity, []).append(key)
    if settled:
        journal.write(*settled)

    moved: list[Change] = []
    for identity, keys in places.items():
        # With hard links, one file has several names. Each origin takes one, its own if it can.
        origins = sorted(_found_as(journal, identity), key=lambda change: change.path not in keys)
        for change in origins[: len(keys)]:
            place = change.path if change.path in keys else keys[0]
            keys.remove(place)
            if change.kept:  # Its removal failed, so the link is not needed.
                (journal.folder / change.kept).unlink(missing_ok=True)
            moved.append(replace(change, kept="", moved_to=place))
    if moved:
        journal.write(*moved)


def _with_outcome(journal: Journal, change: Change, interrupted: bool) -> Change:
    path, before, after = Path(change.path), change.before, None
    with suppress(OSError):
        after = version_at(path)
    if after:
        after = with_digest(after, path)
    if before and after and change.kept:
        before = with_digest(before, path, journal.folder / change.kept)
    interrupted = interrupted or change.interrupted
    return replace(change, before=before, after=after, settled=True, interrupted=interrupted)


def _found_as(journal: Journal, identity: Identity) -> list[Change]:
    """The changes whose earlier content is that file."""
    paths = dict.fromkeys(journal.origins.get(identity, ()))
    changes = (journal.changes.get(path) for path in paths)
    return [c for c in changes if c and c.before and c.before.identity == identity]


def _try_link(path: Path, kept: Path) -> bool:
    """A file with a second name could still be changed through that one, so it needs a copy."""
    try:
        if path.lstat().st_nlink > 1:
            return False
        link_file(path, kept)
    except OSError:
        return False
    return True
