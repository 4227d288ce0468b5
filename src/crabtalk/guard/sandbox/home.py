"""The home that sandboxed commands get in place of the user's. It lasts for its project.

Commands can put a link anywhere in it, so nothing here follows one.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from crabtalk.config.atomic import replace_in
from crabtalk.guard.boundary import Boundary, is_within, toolchains_of
from crabtalk.guard.exact import open_file, open_folder

OWN_STORES = (".cargo/registry", ".cargo/git", ".m2/repository", "go/pkg")
"""Package managers write here, so the user's own are not linked."""
PROGRAM_FOLDERS = (".local/bin", ".cargo/bin", "go/bin")
SHARED_FOLDERS = (*PROGRAM_FOLDERS, ".local/share/uv/python", ".local/share/uv/tools")
"""The user's entries are linked one by one, so that commands can add more."""
MAX_SETTINGS_BYTES = 1 << 20


def link_readable_places(boundary: Boundary) -> None:
    """So that `~/.pyenv` or `~/projects/app` leads where it does for the user."""
    with open_folder(boundary.home, create=True):
        os.utime(boundary.home)
    user = Path.home().resolve()
    for path in sorted(set(_candidates(boundary, user))):
        link = boundary.home / path.relative_to(user)
        with suppress(OSError, RuntimeError):
            real = path.resolve(strict=True)
            if boundary.may_read(real) and not os.path.lexists(link):
                with open_folder(link.parent, create=True) as folder:
                    os.symlink(real, link.name, dir_fd=folder)


def put_settings(home: Path, files: Mapping[str, str | None], mark: str) -> None:
    """Where there is no text, an earlier copy goes. `mark` tells one from a command's own file."""
    for name, text in files.items():
        path, present = home / name, b""
        with suppress(OSError), open_file(path) as file:
            present = file.read(MAX_SETTINGS_BYTES)
        with suppress(OSError):
            if text is not None and text.encode() != present:
                with open_folder(path.parent, create=True) as folder:
                    replace_in(folder, path.name, text.encode())
            elif text is None and mark.encode() in present:
                with open_folder(path.parent) as folder:
                    os.unlink(path.name, dir_fd=folder)


def remove_unused_homes(homes: Path, before: float) -> int:
    unused = [home for home in homes.glob("*") if home.lstat().st_mtime < before]
    for home in unused:
        remove_tree(home)
    return len(unused)


def remove_tree(root: Path) -> None:
    """Commands leave read-only folders behind, as Go does in its module cache."""
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


def _candidates(boundary: Boundary, user: Path) -> Iterator[Path]:
    places = [*boundary.levels, *toolchains_of(user)]
    with suppress(OSError):
        places += user.iterdir()
    for path in places:
        if path == user or not is_within(path, user) or is_within(boundary.home, path):
            continue
        name = str(path.relative_to(user))
        if name in SHARED_FOLDERS:
            with suppress(OSError):
                # A name with a dot in front is a lock or the like, which must be writable.
                yield from (entry for entry in path.iterdir() if not entry.name.startswith("."))
        elif name not in OWN_STORES:
            yield path
