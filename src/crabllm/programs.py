"""Find the programs that run with all of the user's rights, where no agent could have put one."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

SYSTEM_PATH = "/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin:/opt/homebrew/bin"
LOAD_PATHS = (
    *("PYTHONPATH", "PYTHONHOME", "NODE_PATH", "RUBYLIB", "GEM_HOME", "GEM_PATH", "PERL5LIB"),
    *("CLASSPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"),
)
"""Variables that tell a program where to load code from."""

_avoided: set[Path] = set()


def avoid(folders: Iterable[Path]) -> None:
    """From now on this process finds no program in these folders, or below them."""
    _avoided.update(folders)


def system_program(name: str) -> str | None:
    """For what a sandbox itself relies on. The user's `PATH` has no say."""
    return shutil.which(name, path=SYSTEM_PATH)


def find_program(name: str, environ: Mapping[str, str] | None = None) -> str | None:
    """Like `shutil.which`, on `search_path`. A name with a slash is the user's own choice."""
    if os.sep in name:
        return shutil.which(name)
    found = (shutil.which(folder / name) for folder in search_folders(environ))
    return next((str(path) for path in found if path and not is_avoided(Path(path))), None)


def search_path(environ: Mapping[str, str] | None = None) -> str:
    """The `PATH` for a program that looks up others. It is never empty, which would mean `.`."""
    return os.pathsep.join(map(str, search_folders(environ))) or os.devnull


def safe_environ(environ: Mapping[str, str]) -> dict[str, str]:
    """Without the places to load code from that a tool such as direnv has set inside a project."""
    safe = {**environ, "PATH": search_path(environ)}
    for name in safe.keys() & LOAD_PATHS:
        places = filter(os.path.isabs, safe.pop(name).split(os.pathsep))
        if kept := [place for place in places if not is_avoided(Path(place))]:
            safe[name] = os.pathsep.join(kept)
    return safe


def search_folders(environ: Mapping[str, str] | None = None) -> list[Path]:
    """Those of the `PATH`, without any that belongs to a project."""
    folders = filter(Path.is_absolute, map(Path, os.get_exec_path(environ)))
    return [f for f in folders if not (is_avoided(f) or _holds_project_packages(f))]


def is_avoided(path: Path) -> bool:
    """Whether it lies in a folder given to `avoid`, or a link leads through one.

    Our own installation never does, since the sandbox guards it.
    """
    if path.is_relative_to(sys.prefix) and ".." not in path.parts:
        return False
    on_the_way = {Path(os.path.realpath(each)) for each in (path, *path.parents)}
    return any(not _avoided.isdisjoint((place, *place.parents)) for place in on_the_way)


def _holds_project_packages(folder: Path) -> bool:
    """Known by its looks, for a process that has not been told where agents work."""
    if folder.parent == Path(sys.prefix) or folder.is_relative_to(Path.home() / ".virtualenvs"):
        return False
    return folder.parent.name == "node_modules" or os.path.lexists(folder.parent / "pyvenv.cfg")
