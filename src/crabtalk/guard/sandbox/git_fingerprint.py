"""Tell quickly that nothing which `GitWatch` guards has changed, in a repository of the usual kind.

The watch's own walk follows every pointer, and is needed before and after each command. Where there
are no pointers, a few fixed names say the same in a tenth of the time.
"""

# ruff: noqa: PTH208

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from crabtalk.guard.repository import NO_COMMON_DIR

Stamp = tuple[int, ...] | None
Fingerprint = dict[str, Stamp]

POINTS_ELSEWHERE = ("HEAD", ".git/modules", ".git/worktrees")
"""With `HEAD`, git may take the folder itself for a repository."""
FOLDERS = (".git", ".git/hooks", ".git/rebase-merge", ".git/sequencer")
FILES = (
    *(".git/commondir", ".git/config", ".git/config.worktree", ".git/index"),
    *(".git/rebase-merge/git-rebase-todo", ".git/rebase-merge/strategy", ".git/sequencer/opts"),
)


def fingerprint(checkouts: Iterable[Path]) -> Fingerprint | None:
    """The stamp of each path that matters in these folders. None if that would not be enough."""
    found: Fingerprint = {}
    for checkout in checkouts:
        stamps = {name: stamp_of(f"{checkout}/{name}") for name in (".", *FOLDERS, *FILES)}
        folders = filter(None, (stamps[name] for name in FOLDERS))
        if not all(stat.S_ISDIR(folder[-1]) for folder in folders):
            return None
        if any(stamp_of(f"{checkout}/{name}") for name in POINTS_ELSEWHERE):
            return None
        try:
            if stamps[".git/commondir"] and not _is_placeholder(f"{checkout}/.git/commondir"):
                return None
            hooks = os.listdir(f"{checkout}/.git/hooks") if stamps[".git/hooks"] else []
        except OSError:
            return None
        for hook in hooks:
            if not hook.endswith(".sample"):
                stamps[f".git/hooks/{hook}"] = stamp_of(f"{checkout}/.git/hooks/{hook}")
        found |= {f"{checkout}/{name}": value for name, value in stamps.items()}
    return found


def stamp_of(path: Path | str) -> Stamp:
    """What changes when a file does. Its mode comes last. None if there is no such file."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_size, status.st_mode


def _is_placeholder(path: str) -> bool:
    """A command may have made it a pipe, which must not be waited for."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return os.read(descriptor, len(NO_COMMON_DIR) + 1) == NO_COMMON_DIR
    finally:
        os.close(descriptor)
