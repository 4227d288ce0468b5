"""A boundary, in the terms of bubblewrap and of Landlock."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from crabtalk.guard.boundary import TOOLCHAINS, Boundary, Level
from crabtalk.guard.sandbox.private_tmp import TMP, PrivateTmp

MAX_SHOWN_TMP_ENTRIES = 100
MADE_ANEW = (Path("/proc"), Path("/dev"))
ON_THE_WAY_TO_TOOLCHAINS = {
    str(place) for name in TOOLCHAINS for place in (Path(name), *Path(name).parents)
}


def bubblewrap_arguments(boundary: Boundary) -> list[str]:
    mounts: dict[Path, list[str]] = {}

    def bind(path: Path, level: Level) -> None:
        option = "--bind-try" if level is Level.WRITE else "--ro-bind-try"
        mounts[path] = [option, str(path), str(path)]

    # A /tmp of its own, in which what the host has there can still be read.
    own_tmp = PrivateTmp(boundary.private_tmp) if boundary.private_tmp else None
    if has_own_tmp(boundary):
        mounts[TMP] = ["--bind", str(own_tmp.folder), "/tmp"] if own_tmp else ["--tmpfs", "/tmp"]
        for path in map(Path, _newest_in(TMP)):
            if not (own_tmp and own_tmp.holds(path.name)):
                bind(path, Level.READ)
    emptied = []
    for path, level in (dict(boundary.levels) | pins(boundary)).items():
        if level is not Level.HIDDEN:
            bind(path, level)
        elif path.exists() and not path.is_dir():
            mounts[path] = ["--ro-bind", "/dev/null", str(path)]
        elif path.exists() and _is_in_a_project(path, boundary):
            # If it looked empty, git would take its files for deleted, and could commit that.
            mounts[path] = ["--ro-bind", str(_locked_folder(boundary)), str(path)]
        elif path not in MADE_ANEW and path.exists():
            mounts[path] = ["--tmpfs", str(path)]
            emptied += ["--remount-ro", str(path)]
    for place, target in _links_in_home(boundary).items():
        mounts[place] = ["--symlink", str(target), str(place)]
    mounts |= {Path("/proc"): ["--proc", "/proc"], Path("/dev"): ["--dev", "/dev"]}
    # Root needs no capability to change these.
    mounts |= {
        p: ["--ro-bind-try", str(p), str(p)]
        for p in map(Path, ("/proc/sys", "/proc/sysrq-trigger"))
    }
    if own_tmp and has_own_tmp(boundary):
        own_tmp.prepare(mounts)
    ordered = [word for path in sorted(mounts, key=lambda p: p.parts) for word in mounts[path]]
    isolation = ["--unshare-all", "--cap-drop", "ALL", "--new-session", "--chdir", "/"]
    return [*isolation, *ordered, *emptied]


def mounted_files(boundary: Boundary) -> dict[str, object]:
    """What bubblewrap would mount now. A mount stays with its file, whatever takes the name."""
    runnable = boundary.repository.runnable if boundary.repository else []
    paths = [str(path) for path in (*boundary.levels, *runnable)]
    if has_own_tmp(boundary):
        paths += _newest_in(TMP)
    found: dict[str, object] = {}
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            found[path] = status.st_dev, status.st_ino
    return found | {str(place): target for place, target in _links_in_home(boundary).items()}


def has_own_tmp(boundary: Boundary) -> bool:
    return boundary.level(TMP) is Level.READ and TMP not in boundary.levels


def pins(boundary: Boundary) -> dict[Path, Level]:
    """Mounts that hold things in place inside writable folders: a mount point cannot be renamed."""
    repository, pinned = boundary.repository, {}
    for path in repository.runnable if repository else ():
        # Git must write in these to add a worktree or a submodule. `GitWatch` guards them.
        if path.name in ("modules", "worktrees"):
            continue
        if path.exists() and not path.is_symlink() and boundary.level(path) is Level.WRITE:
            pinned[path] = Level.READ
    guarded = [path for path, level in boundary.levels.items() if level is not Level.WRITE]
    for above in {above for path in guarded for above in path.parents}:
        if above not in boundary.levels and boundary.level(above) is Level.WRITE:
            pinned[above] = Level.WRITE
    return pinned


def _links_in_home(boundary: Boundary) -> dict[Path, Path]:
    """The links that the sandbox repeats in the user's hidden home, each with its target."""
    user = Path.home().resolve()
    if boundary.levels.get(user) is not Level.HIDDEN:
        return {}
    names = {*os.listdir(user), *ON_THE_WAY_TO_TOOLCHAINS}  # noqa: PTH208
    paths = (os.path.join(user, name) for name in names)  # noqa: PTH118
    links = {}
    for link in map(Path, filter(os.path.islink, paths)):
        place = link.parent.resolve() / link.name
        if user in place.parents and boundary.level(place.parent) is Level.HIDDEN:
            links[place] = link.readlink()
    return links


def _is_in_a_project(path: Path, boundary: Boundary) -> bool:
    holds_more = any(path in other.parents for other in boundary.levels)
    return not holds_more and any(folder in path.parents for folder in boundary.user_folders)


def _locked_folder(boundary: Boundary) -> Path:
    folder = boundary.scratch.with_name("locked")
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0, exist_ok=True)
    return folder


def _newest_in(folder: Path) -> list[str]:
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False) or entry.is_file(follow_symlinks=False):
                    found.append((entry.stat().st_mtime, entry.path))
    readable = (path for _, path in sorted(found, reverse=True) if os.access(path, os.R_OK))
    return list(islice(readable, MAX_SHOWN_TMP_ENTRIES))


def landlock_grants(boundary: Boundary) -> dict[str, list[str]]:
    """Landlock can only grant, so a folder with an exception in it is granted entry by entry."""
    levels = boundary.levels

    def granted(folder: Path, wanted: Level) -> Iterator[str]:
        exceptions = (path for path, level in levels.items() if level < wanted)
        if levels.get(folder) is Level.WRITE or not any(folder in p.parents for p in exceptions):
            yield str(folder)
            return
        with suppress(OSError):
            for entry in list(folder.iterdir()):
                if entry not in levels and not entry.is_symlink():
                    yield from granted(entry, wanted)

    return {
        name: [
            grant
            for path, level in levels.items()
            if level >= wanted
            for grant in granted(path, wanted)
        ]
        for name, wanted in (("read", Level.READ), ("write", Level.WRITE))
    }
