"""Reverse the changes in one journal, and write what that did into the next.

Undo and redo are both this. Nothing is destroyed: a file that is in the way moves to the trash.
After a crash half way, running it again finishes the work.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from crabtalk.guard.exact import open_folder
from crabtalk.guard.undo.journal import Change, Journal
from crabtalk.guard.undo.versions import (
    MAX_HASHED_BYTES,
    Version,
    git_folder_of,
    is_at,
    move_file,
    version_at,
    versions_below,
    with_digest,
)

Edits = Literal["refuse", "keep", "overwrite"]
"""What to do about files that somebody has changed since."""


class CannotUndo(Exception):
    """Nothing was changed. The message says why, and how to go on."""


@dataclass
class Reverted:
    """The files that an undo or a redo changed, and those that it could not."""

    turn: int
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)


def revert(source: Journal, target: Journal, turn: int, edits: Edits) -> Reverted:
    changes = {
        change.path: change
        for change in source.effective_changes()
        if not _is_new_git_object(change, source)
    }
    edited: set[str] = set()
    if edits != "overwrite":
        edited = _edited_since(changes, is_resumed=target.path.exists())
    if edited and edits == "refuse":
        raise CannotUndo(_refusal([changes[path] for path in edited]))

    lost = {path for path, change in changes.items() if _is_lost(change, source)}
    left = _with_dependents(edited | lost, changes, whole_repositories=edited)
    chosen = sorted((c for c in changes.values() if c.path not in left), key=lambda c: c.path)
    left |= _Reversal(source, target).apply(chosen)

    files = [c for c in chosen if c.path not in left and _has_file(c)]
    restored = _for_display(change.path for change in files if change.before)
    removed = _for_display(change.path for change in files if not change.before)
    removed = [path for path in removed if path not in restored and not os.path.lexists(path)]
    return Reverted(turn, restored, removed, _for_display(left))


class _Reversal:
    """The steps of one undo or redo, each written down before it is taken."""

    def __init__(self, source: Journal, target: Journal) -> None:
        self._source = source
        self._target = target

    def apply(self, changes: list[Change]) -> set[str]:
        """`changes` has folders before their contents. Returns the paths that were out of reach."""
        self._target.create()
        for change in changes:
            self._open_up(Path(change.path))
        # Renamed files pass through the trash, so that two which swapped names need no care.
        for change in changes:
            was_collected = change.kept and (self._is_kept(change) or _is_back(change))
            if change.moved_to and not was_collected:
                self._collect(change)
        waiting = [self._source.changes[c.path] for c in changes if not _is_back(c)]
        for change in reversed(waiting):
            self._clear(Path(change.path), change.before)
        unreachable = set()
        for change in waiting:
            try:
                self._put_back(change)
            except (
                NotADirectoryError,
                FileExistsError,
            ):  # Somebody's file is in its folder's place.
                unreachable.add(change.path)
        for change in reversed(changes):
            self._close_up(change)
        self._settle()
        return unreachable

    def _open_up(self, path: Path) -> None:
        """A folder that the turn made read-only could be neither emptied nor filled."""
        current = version_at(path)
        if current and current.is_folder:
            self._note(path, current)
            if current.mode & stat.S_IRWXU != stat.S_IRWXU:
                _set_mode(path, current.mode | stat.S_IRWXU)

    def _close_up(self, change: Change) -> None:
        current = version_at(Path(change.path))
        if change.before and change.before.is_folder and current and current.is_folder:
            _set_mode(Path(change.path), change.before.mode)

    def _collect(self, change: Change) -> None:
        place = Path(change.moved_to)
        if current := version_at(place):
            kept = self._source.new_kept_path()
            self._target.write(
                Change(str(place), before=with_digest(current, place), moved_to=change.path)
            )
            self._source.write(replace(change, kept=kept.name))
            move_file(place, kept)

    def _clear(self, path: Path, wanted: Version | None) -> None:
        current = version_at(path)
        if current is None or not current.is_folder:
            self._take_away(path, current)
        elif wanted is None:
            with suppress(OSError):  # It stays if somebody else has put something in it.
                _remove(path, current)
        elif not wanted.is_folder:
            for inner, version in sorted(versions_below(path), key=lambda x: x[0], reverse=True):
                self._take_away(inner, version)
            self._take_away(path, current)

    def _take_away(self, path: Path, current: Version | None) -> None:
        if current and current.is_file:
            kept = self._target.new_kept_path()
            self._target.write(Change(str(path), before=with_digest(current, path), kept=kept.name))
            move_file(path, kept)
            return
        self._note(path, current)
        if current:
            _remove(path, current)

    def _put_back(self, change: Change) -> None:
        path, before = Path(change.path), change.before
        if before is None:
            return
        with open_folder(path.parent, create=True) as folder:
            if before.is_folder:
                with suppress(FileExistsError):
                    os.mkdir(path.name, dir_fd=folder)
            elif not before.is_file:
                os.symlink(before.target, path.name, dir_fd=folder)
            else:
                kept = self._source.folder / change.kept
                kept.chmod(stat.S_IMODE(before.mode))
                # Build tools go by the time of change, and would take old content for unchanged.
                was_edited = change.after and not change.moved_to and before.digest
                if was_edited and (before.size or 0) <= MAX_HASHED_BYTES:
                    os.utime(kept)
                move_file(kept, path)

    def _note(self, path: Path, current: Version | None) -> None:
        if str(path) not in self._target.changes:
            self._target.write(Change(str(path), before=current))

    def _is_kept(self, change: Change) -> bool:
        return bool(change.kept) and (self._source.folder / change.kept).exists()

    def _settle(self) -> None:
        settled = []
        for change in self._target.changes.values():
            path = Path(change.path)
            after = version_at(path)
            settled.append(replace(change, after=after and with_digest(after, path), settled=True))
        self._target.write(*settled)


def _is_back(change: Change) -> bool:
    return is_at(change.before, Path(change.path))


def _has_file(change: Change) -> bool:
    return any(version and not version.is_folder for version in (change.before, change.after))


def _is_lost(change: Change, journal: Journal) -> bool:
    """Whether the earlier content is neither in the trash nor where it was moved to."""
    if not (change.before and change.before.is_file):
        return False
    if change.kept and (journal.folder / change.kept).exists():
        return False
    moved = version_at(Path(change.moved_to)) if change.moved_to else None
    return not (moved and moved.is_file) and not _is_back(change)


def _is_new_git_object(change: Change, journal: Journal) -> bool:
    """These stay, unless the repository goes too: a later commit may have come to need them."""
    path = Path(change.path)
    repository = git_folder_of(path)
    if change.before or repository is None:
        return False
    stores = (p for p in path.parents if p.name == "objects" and repository in p.parents)
    store = next((p for p in stores if "refs" not in p.relative_to(repository).parts), None)
    if store is None:
        return False
    made = journal.changes.get(str(store))
    return made is None or made.before is not None


def _edited_since(changes: dict[str, Change], is_resumed: bool) -> set[str]:
    """The paths that are now neither as the turn left them nor as it found them."""
    edited = set()
    for key, change in changes.items():
        path = Path(key)
        try:
            if _is_back(change) or (is_resumed and version_at(path) is None):
                continue
            if change.interrupted or not is_at(change.after, path):
                edited.add(key)
        except PermissionError:  # The turn closed its folder, which is opened again first.
            continue
    # A file cannot be put back where a folder is that holds somebody else's work.
    for key, change in changes.items():
        if (
            change.before
            and not change.before.is_folder
            and change.after
            and change.after.is_folder
        ):
            inside = (str(path) for path, _ in versions_below(Path(key)))
            if any(path in edited or path not in changes for path in inside):
                edited.add(key)
    return edited


def _with_dependents(
    left: set[str], changes: dict[str, Change], whole_repositories: set[str]
) -> set[str]:
    """Half a rename would lose a file, and half a commit would damage a repository."""
    repositories = {git_folder_of(Path(path)) for path in whole_repositories} - {None}
    if repositories:
        left = left | {path for path in changes if git_folder_of(Path(path)) in repositories}
    partners: dict[str, list[str]] = {}
    for change in changes.values():
        if change.moved_to in changes:
            partners.setdefault(change.path, []).append(change.moved_to)
            partners.setdefault(change.moved_to, []).append(change.path)
    left, waiting = set(left), list(left)
    while waiting:
        new = set(partners.get(waiting.pop(), ())) - left
        left |= new
        waiting += new
    return left


def _refusal(edited: list[Change]) -> str:
    if any(change.interrupted for change in edited):
        return (
            "That turn was cut short, so its changes cannot be told from later ones. "
            "To go back to how things were before it all the same, add --force."
        )
    paths = ", ".join(_for_display(change.path for change in edited)[:20])
    return (
        f"Nothing was changed, because these have been edited since: {paths}. Add --keep-edited "
        "to leave them and do the rest, or --force to move them to the trash."
    )


def _for_display(paths: Iterable[str]) -> list[str]:
    """A repository's own files count as one."""
    return sorted({str(git_folder_of(Path(path)) or path) for path in paths})


def _remove(path: Path, version: Version) -> None:
    with open_folder(path.parent) as folder:
        if version.is_folder:
            os.rmdir(path.name, dir_fd=folder)
        else:
            os.unlink(path.name, dir_fd=folder)


def _set_mode(path: Path, mode: int) -> None:
    with open_folder(path.parent) as folder:
        if stat.S_IMODE(os.lstat(path.name, dir_fd=folder).st_mode) != stat.S_IMODE(mode):
            os.chmod(path.name, stat.S_IMODE(mode), dir_fd=folder)
