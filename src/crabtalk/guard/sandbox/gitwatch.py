"""Take out of a repository whatever a command put there for the user's own git to run.

Mounts prevent most of this under bubblewrap. They cannot cover what does not exist yet, such as
a new repository or submodule, and Landlock cannot protect part of a writable folder at all.
"""

# Unlike pathlib's, these tests of a path raise nothing, whatever a command has made of it.
# ruff: noqa: PTH110, PTH112, PTH114

import os
import re
import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from os.path import exists, isdir, islink, realpath
from pathlib import Path

from crabtalk.config.home import pointed_to
from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.repository import NO_COMMON_DIR
from crabtalk.guard.sandbox.git_changes import ReportedChanges
from crabtalk.guard.sandbox.git_fingerprint import Fingerprint, Stamp, fingerprint, stamp_of
from crabtalk.guard.sandbox.gitconfig import HARMLESS, added_to, submodules_in, written

# What a rebase or a cherry-pick that is under way will go on with.
RUNS_A_COMMAND = {
    "rebase-merge/git-rebase-todo": re.compile(rb"^\s*(x|exec)\s", re.MULTILINE),
    "rebase-merge/strategy": re.compile(rb"/"),
    "sequencer/opts": re.compile(rb"/"),
}
LINK_PREFIX = b"\0link "
PLAIN_FILE_MODE = 0o100644


class GitWatch:
    """Watches git's config and hooks. What it finds before any command runs is the user's own."""

    def __init__(
        self,
        boundary: Boundary,
        pinned: set[Path],
        quarantine: Path,
        reports: ReportedChanges | None = None,
        locked: Sequence[Path] = (),
    ) -> None:
        """`pinned` are mounted read-only, and `locked` are closed to commands in another way."""
        self._reports = reports
        self._locked = locked
        self._boundary = boundary
        self._top = boundary.repository.top if boundary.repository else boundary.cwd
        self._pinned = {path: _identity(path) for path in pinned}
        self._came_off = False
        self._quarantine = quarantine
        self._links: dict[Path, tuple[Stamp, list[Path]]] = {}
        self._nested: list[Path] = []
        self._lock = threading.Lock()
        self._fingerprint: Fingerprint | None = None
        """From when the files were last trusted, if it covers all that is watched."""
        self.renew()

    def renew(self) -> None:
        with self._lock:
            self._fingerprint, before = None, self._take_fingerprint()
            self._identity = _identity(self._top / ".git")
            self._seen: dict[Path, Stamp] = {}
            self._trusted: dict[Path, bytes] = {}
            self._modes: dict[Path, int] = {}
            self._trust(self._watched())
            has_submodules = any(links for _, links in self._links.values())
            is_covered = before and not has_submodules and set(map(str, self._seen)) <= set(before)
            if is_covered and before == self._take_fingerprint():
                self._fingerprint = before

    def is_untouched(self) -> bool:
        """If so, neither `check` nor `renew` has anything to do. Unlike them, it is quick."""
        if self._fingerprint is None or (self._reports and self._reports.any_pending):
            return False
        return self._fingerprint == self._take_fingerprint()

    def _take_fingerprint(self) -> Fingerprint | None:
        return fingerprint({self._top, self._boundary.cwd, *self._nested})

    def before_change(self, path: Path) -> None:
        """A repository inside the working folder is watched from a command's first change to it."""
        if self._reports and self._reports.concerns(path):
            with self._lock:
                self._reports.note(path)
        if ".git" in path.parts:
            checkout = Path(*path.parts[: path.parts.index(".git")])
            if checkout != self._top and checkout not in self._nested:
                with self._lock:
                    watched_before = set(self._watched())
                    self._nested.append(checkout)
                    if self._reports:
                        self._reports.follow(checkout / ".git")
                    self._trust(path for path in self._watched() if path not in watched_before)

    def _trust(self, paths: Iterable[Path]) -> None:
        for path in paths:
            stamp = self._seen[path] = stamp_of(path)
            if self._reports:
                self._reports.note_if_linked(path)
            if stamp:
                self._trusted[path] = _content(path)
                self._modes[path] = stamp[-1]

    @property
    def pins_hold(self) -> bool:
        """A mount comes off when its file is replaced from outside."""
        same = (_identity(path) == identity for path, identity in self._pinned.items())
        return not self._came_off and all(same)

    def check(self) -> list[str]:
        """Mend what has changed, and name it."""
        with self._lock, self._reports.checking() if self._reports else nullcontext():
            return self._check()

    def _check(self) -> list[str]:
        self._fingerprint = None
        _open_up(self._top)
        mended = self._restore_git_folder()
        for path in self._watched():
            stamp = stamp_of(path)
            if self._reports:
                self._reports.note_if_linked(path)
            if stamp == self._seen.get(path):
                continue
            if self._only_the_user_can_have_changed(path):
                self._trusted[path] = _content(path)
                self._modes[path] = stamp[-1] if stamp else PLAIN_FILE_MODE
                if path in self._pinned and _identity(path) != self._pinned[path]:
                    del self._pinned[path]
                    self._came_off = True
            elif stamp and self._mend(path):
                mended.append(str(path))
                stamp = None  # What is there now is looked at again.
            self._seen[path] = stamp
        return mended

    def _only_the_user_can_have_changed(self, path: Path) -> bool:
        is_locked = any(map(path.is_relative_to, self._locked))
        if is_locked and f"{path.parent.name}/{path.name}" not in RUNS_A_COMMAND:
            return True
        return self._is_pinned(path) or bool(self._reports and self._reports.rules_out(path))

    def _is_pinned(self, path: Path) -> bool:
        mounts = (
            p for p in (path, *path.parents) if p in self._pinned or p in self._boundary.levels
        )
        return next(mounts) in self._pinned

    def _restore_git_folder(self) -> list[str]:
        git = self._top / ".git"
        if self._identity is None or _identity(git) == self._identity:
            return []
        moved = [entry for entry in self._top.iterdir() if _identity(entry) == self._identity]
        if not moved or not moved[0].is_dir() or self._boundary.level(git) is not Level.WRITE:
            self._identity = None
            return []
        self._set_aside(git)
        self._top.chmod(self._top.stat().st_mode | 0o700)
        moved[0].rename(git)
        return [f"{git} (moved back)"]

    def _mend(self, path: Path) -> bool:
        content, trusted = _content(path), self._trusted.get(path)
        mode = self._modes.get(path, PLAIN_FILE_MODE)
        if content == trusted and mode == (stamp_of(path) or (0,))[-1]:
            return False
        if path.name in ("config", "config.worktree") and path.parent.name != "hooks":
            added = added_to(trusted or b"", content)
            added = {setting for setting in added if not self._is_own_checkout(path, setting)}
            if all(map(HARMLESS.fullmatch, added)) and not content.startswith(b"\0"):
                self._trusted[path] = content
                return False
            harmless = written(sorted(added))
            if harmless and not (trusted or b"").startswith(b"\0"):
                trusted = self._trusted[path] = (trusted or b"") + b"\n" + harmless
        elif self._is_harmless(path, content):
            return False
        self._set_aside(path)
        if trusted and trusted.startswith(LINK_PREFIX):
            path.symlink_to(os.fsdecode(trusted.removeprefix(LINK_PREFIX)))
        elif trusted and not trusted.startswith(b"\0"):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
                file.write(trusted)
                os.fchmod(file.fileno(), mode & 0o7777)
        return True

    def _is_own_checkout(self, config: Path, setting: str) -> bool:
        """A submodule's config names its folder in the project."""
        key, _, value = setting.partition("\n")
        if key != "core.worktree" or self._boundary.git_folder / "modules" not in config.parents:
            return False
        checkout = _real(config.parent / value)
        return self._top in checkout.parents and ".git" not in checkout.relative_to(self._top).parts

    def _is_harmless(self, path: Path, content: bytes) -> bool:
        if not content and path.name in (".git", "commondir") and not self._trusted.get(path):
            return True  # Git has made the file, and is about to fill it.
        if content.startswith(b"\0"):
            return not islink(path) and isdir(path) and path.name in (".git", "hooks")
        if runs := RUNS_A_COMMAND.get(f"{path.parent.name}/{path.name}"):
            return not runs.search(content)
        if path.name == "commondir":
            in_worktrees = path.parent.parent.name == "worktrees"
            return content == NO_COMMON_DIR or (in_worktrees and content == b"../..\n")
        # A submodule's or a worktree's pointer to a git directory that is watched in its turn.
        target = pointed_to(path) if path.name == ".git" and path.parent != self._top else None
        repository = self._boundary.repository
        common = repository.common if repository else self._top / ".git"
        return target is not None and target.is_relative_to(common)

    def _set_aside(self, path: Path) -> None:
        if os.path.lexists(path):
            with suppress(OSError):
                path.parent.chmod(path.parent.stat().st_mode | 0o700)
            kept = self._quarantine / f"{time.time_ns()}-{path.name[:50]}"
            # Renamed first: that is instant, and a copy to another disk is not.
            aside = path.rename(path.with_name(f"{kept.name}.sample"))
            with suppress(OSError):
                self._quarantine.mkdir(parents=True, exist_ok=True)
                shutil.move(aside, kept)

    def _watched(self) -> Iterator[Path]:
        """Lazy, so that a pointer is mended before it is followed."""
        repository, seen = self._boundary.repository, set()
        checkouts = [self._top, self._boundary.cwd, *self._nested]
        if repository and repository.common.name == ".git":
            checkouts.append(repository.common.parent)
        checkouts = list(dict.fromkeys(checkouts))
        for checkout in checkouts:
            git = checkout / ".git"
            if self._is_writable(git):
                yield git
            own = pointed_to(git) or _real(git)
            folders = [own, *([repository.common] if repository else [])]
            # If `.git` is spoilt, git takes a folder that looks like a repository for one.
            if _is_git_folder(checkout):
                folders.append(checkout)
            for folder in folders:
                if folder not in seen and self._is_writable(folder) and isdir(folder):
                    seen.add(folder)
                    yield from _runnable_in(folder)
                    folders += filter(None, [pointed_to(folder / "commondir")])
                    for inner in (*_inner(folder / "worktrees"), *_inner(folder / "modules")):
                        if islink(inner):
                            yield inner
                        else:
                            folders.append(inner)
            linked = (link for link in self._submodules(checkout, own) if exists(link / ".git"))
            checkouts += [link for link in linked if link not in checkouts]

    def _is_writable(self, path: Path) -> bool:
        return self._boundary.level(_real(path.parent) / path.name) is Level.WRITE

    def _submodules(self, checkout: Path, git_folder: Path) -> list[Path]:
        """`git status` runs git in each of them."""
        index = git_folder / "index"
        stamp = stamp_of(index)
        if self._links.get(checkout, (None,))[0] != stamp:
            names = submodules_in(git_folder) if stamp else []
            self._links[checkout] = stamp, [_real(checkout / name) for name in names]
        return self._links.get(checkout, (None, []))[1]


def _runnable_in(folder: Path) -> Iterator[Path]:
    _open_up(folder)
    for name in ("commondir", "config", "config.worktree", *RUNS_A_COMMAND, "hooks"):
        yield folder / name if not islink((folder / name).parent) else (folder / name).parent
    yield from (hook for hook in _entries(folder / "hooks") if hook.suffix != ".sample")


def _inner(folder: Path) -> Iterator[Path]:
    """The git directories and the links at or below a path. A submodule's name may hold slashes."""
    waiting = [folder]
    for path in waiting:
        if islink(path) or _is_git_folder(path):
            yield path
        else:
            waiting += _entries(path)


def _is_git_folder(path: Path) -> bool:
    stores = exists(path / "commondir") or (exists(path / "objects") and exists(path / "refs"))
    return stores and os.path.lexists(path / "HEAD")


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        if isdir(folder) and not islink(folder):
            _open_up(folder)
            return list(folder.iterdir())
    return []


def _open_up(folder: Path) -> None:
    """Git can run a hook from a folder that cannot be listed."""
    with suppress(OSError):
        mode = folder.stat().st_mode
        if mode & 0o500 != 0o500:
            folder.chmod(mode | 0o700)


def _real(path: Path) -> Path:
    return Path(realpath(path))


def _content(path: Path) -> bytes:
    """What is no small plain file is described instead, after a NUL."""
    with suppress(OSError):
        if path.is_symlink():
            return LINK_PREFIX + bytes(path.readlink())
        if path.is_file() and path.stat().st_size <= 1 << 20:
            return path.read_bytes()
    return b"\0%r" % (_identity(path) if path.is_dir() else stamp_of(path),)


def _identity(path: Path) -> Stamp:
    stamp = stamp_of(path)
    return stamp and stamp[:2]
