"""Reverse the changes in one journal, and write what that did into the next.

Undo and redo are both this. Nothing is destroyed: a file that is in the way moves to the trash.
After a crash half way, running it again finishes the work.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from crabtalk.guard.exact import open_folder
from crabtalk.guard.sandbox import placeholders
from crabtalk.guard.sandbox.inside.rebuildable import is_rebuildable_folder
from crabtalk.guard.undo.journal import Change, Journal
from crabtalk.guard.undo.versions import (
    MAX_HASHED_BYTES,
    Version,
    git_folder_of,
    is_at,
    move_file,
    rename_file,
    version_at,
    versions_below,
    with_digest,
)

Edits = Literal["refuse", "keep", "overwrite"]
"""What to do about files that somebody has changed since."""


class CannotUndo(Exception):
    """Nothing was changed. The message says why, and how to go on."""


class Reverted(Struct):
    """The files that an undo or a redo changed, and those that it could not."""

    turn: int
    restored: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    left: list[str] = field(default_factory=list)


def changes_to_revert(journal: Journal) -> list[Change]:
    changes = _without_new_caches(journal.effective_changes())
    return [change for change in changes if not _is_new_git_object(change, journal)]


def revert(source: Journal, target: Journal, turn: int, edits: Edits) -> Reverted:
    changes = {change.path: change for change in changes_to_revert(source)}
    edited: set[str] = set()
    if edits != "overwrite":
        edited = _edited_since(changes, is_resumed=target.path.exists())
    if edited and edits == "refuse":
        raise CannotUndo(_refusal([changes[path] for path in edited]))

    lost = {path for path, change in changes.items() if _is_lost(change, source)}
    left = _with_dependents(edited | lost, changes, whole_repositories=edited)
    chosen = sorted((c for c in changes.values() if c.path not in left), key=lambda c: c.path)
    left |= _Reversal(source, target).apply(chosen)

    done = [change for change in chosen if change.path not in left]
    # A folder is named only if nothing in it is.
    parents = {Path(change.path).parent for change in done}
    named = [change for change in done if _has_file(change) or Path(change.path) not in parents]
    restored = _for_display(change.path for change in named if change.before)
    removed = _for_display(change.path for change in named if not change.before)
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
            self._prepare_folder(change)
        remaining = []
        for change in changes:
            if change.moved_to and not self._was_collected(change):
                if self._was_moved_back(change) or self._move_back(change):
                    continue
                self._collect(change)
            remaining.append(self._source.changes[change.path])
        waiting = [change for change in remaining if not _is_back(change)]
        for change in reversed(waiting):
            self._clear(Path(change.path), change.before)
        unreachable = set()
        for change in waiting:
            try:
                self._put_back(change)
            except (NotADirectoryError, FileExistsError):
                unreachable.add(change.path)  # Somebody's file is in its folder's place.
        # A folder that gets its mode back may shut us out, so its contents are looked at first.
        self._settle(list(self._target.changes))
        folders = [c for c in reversed(changes) if c.before and c.before.is_folder]
        for change in folders:
            self._restore_folder_mode(change)
        return unreachable

    def _prepare_folder(self, change: Change) -> None:
        """Make one that is missing, and unlock one that the turn made read-only."""
        path = Path(change.path)
        if not _has_folder(change):
            return
        current = version_at(path)
        if current and current.is_folder:
            self._note(path, current)
            if current.mode & stat.S_IRWXU != stat.S_IRWXU:
                _set_mode(path, current.mode | stat.S_IRWXU)
        elif current is None and change.before and change.before.is_folder:
            # If a file is in the way further up, the folder is made once that has been cleared.
            with suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
                self._note(path, None)
                with open_folder(path.parent) as parent:
                    os.mkdir(path.name, stat.S_IRWXU, dir_fd=parent)

    def _restore_folder_mode(self, change: Change) -> None:
        assert change.before
        path = Path(change.path)
        current = version_at(path)
        if current and current.is_folder and current.mode != change.before.mode:
            _set_mode(path, change.before.mode)
            self._settle([change.path])

    def _was_collected(self, change: Change) -> bool:
        """By an earlier try, which a crash cut short."""
        return bool(change.kept) and (self._is_kept(change) or _is_back(change))

    def _was_moved_back(self, change: Change) -> bool:
        """By an earlier try, which a crash cut short."""
        noted = self._target.changes.get(change.moved_to)
        if change.moved_to == change.path or not (noted and noted.before):
            return False
        current = version_at(Path(change.path))
        return bool(current and current.identity == noted.before.identity)

    def _move_back(self, change: Change) -> bool:
        """Give a file its old name and mode without a copy. False if that name is not free."""
        assert change.before
        path, place = Path(change.path), Path(change.moved_to)
        current = version_at(place)
        if not (current and current.is_file) or (path != place and os.path.lexists(path)):
            return False
        self._note_departure(place, current, change)
        try:
            if path != place:
                self._note(path, None)
                rename_file(place, path)
        except OSError:
            return False
        _set_mode(path, change.before.mode)
        return True

    def _collect(self, change: Change) -> None:
        """A renamed file waits in the trash until its old name has been cleared."""
        place = Path(change.moved_to)
        if current := version_at(place):
            kept = self._source.new_kept_path()
            self._note_departure(place, current, change)
            self._source.write(replace(change, kept=kept.name))
            move_file(place, kept)

    def _note_departure(self, place: Path, current: Version, change: Change) -> None:
        before = with_digest(current, place)
        self._target.write(Change(str(place), before=before, moved_to=change.path))

    def _clear(self, path: Path, wanted: Version | None) -> None:
        current = version_at(path)
        if current is None or not current.is_folder:
            self._take_away(path, current)
        elif wanted is None:
            self._note(path, current)
            with suppress(OSError):  # It stays if somebody else has put something in it.
                if path.name == ".git":
                    placeholders.remove_if_alone(path)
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

    def _settle(self, paths: list[str]) -> None:
        settled = []
        for key in paths:
            if change := self._target.changes.get(key):
                path = Path(key)
                after = version_at(path)
                if after:
                    after = with_digest(after, path)
                settled.append(replace(change, after=after, settled=True))
        self._target.write(*settled)


def _is_back(change: Change) -> bool:
    try:
        return is_at(change.before, Path(change.path))
    except PermissionError:  # Its folder has been locked, and is unlocked before it is changed.
        return False


def _has_folder(change: Change) -> bool:
    return any(version and version.is_folder for version in (change.before, change.after))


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


def _without_new_caches(changes: list[Change]) -> list[Change]:
    """A new `venv` or `target` is reported until its marker is written. Half of one is useless."""
    made = [c.path for c in changes if c.before is None and c.after and c.after.is_folder]
    caches = tuple(f"{folder}/" for folder in made if is_rebuildable_folder(folder))
    # One that holds a renamed file was moved there, and goes back as a whole.
    arrivals = [change.moved_to for change in changes if change.moved_to.startswith(caches)]
    caches = tuple(cache for cache in caches if not any(a.startswith(cache) for a in arrivals))
    return [change for change in changes if not f"{change.path}/".startswith(caches)]


def _is_new_git_object(change: Change, journal: Journal) -> bool:
    """These stay, unless the repository goes too: a later commit may have come to need them."""
    if change.before or "/objects/" not in change.path:
        return False
    path = Path(change.path)
    repository = git_folder_of(path)
    if repository is None:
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
