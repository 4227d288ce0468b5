"""What is at a path at one moment, and how to copy or move it without following links."""

import ctypes
import errno
import fcntl
import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from crabtalk.guard.exact import open_file, open_folder, open_in
from crabtalk.guard.sandbox.gitconfig import staged_entries

MAX_HASHED_BYTES = 1 << 20
"""A larger file is recognised by its size and its time of change."""
MAX_COMPARED_BYTES = 16 << 20
DRAFT_NAME = ".crabtalk-undo.tmp"
LINUX_FICLONE = 0x40049409

Identity = tuple[int, int]


class Version(Struct, frozen=True, omit_defaults=True, gc=False):
    """A file, a link or a folder, described well enough to tell whether it has changed."""

    mode: int
    size: int | None = None
    modified_ns: int = 0
    identity: Identity = (0, 0)
    """Its device and inode, by which it is followed through renames."""
    digest: str = ""
    target: str = ""
    """Where a link points."""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


def version_at(path: Path) -> Version | None:
    """None if nothing is there, or only a socket, a pipe or a device."""
    try:
        with open_folder(path.parent) as folder:
            return _version_in(folder, path.name)
    except (FileNotFoundError, NotADirectoryError):
        return None


def versions_below(path: Path, skip: set[Path] | None = None) -> Iterator[tuple[Path, Version]]:
    """Everything inside a folder. A caller may add a folder to `skip` when it is yielded."""
    waiting = [path]
    while waiting:
        parent = waiting.pop()
        for name, version in _listing(parent):
            child = parent / name
            yield child, version
            if version.is_folder and not (skip and child in skip):
                waiting.append(child)


def with_digest(version: Version, path: Path, content: Path | None = None) -> Version:
    """`content` is a copy of what was at `path`, if that has changed since."""
    is_small = (version.size or 0) <= MAX_HASHED_BYTES
    if version.digest or not version.is_file or not (is_small or is_git_index(path)):
        return version
    return replace(version, digest=_file_digest(path, content or path))


def are_same(first: Version | None, second: Version | None) -> bool:
    if first is None or second is None:
        return first is second
    if first.mode != second.mode:
        return False
    if first.is_folder:
        return True
    if first.digest and second.digest:
        return first.digest == second.digest
    return first.modified_ns == second.modified_ns and first.size in (None, second.size)


def is_at(version: Version | None, path: Path) -> bool:
    """Whether the path holds that version now."""
    current = version_at(path)
    if version and version.digest and current and current.is_file:
        is_worth_reading = version.size in (None, current.size)
        is_small = (current.size or 0) <= MAX_COMPARED_BYTES
        if (is_worth_reading and is_small) or is_git_index(path):
            current = replace(current, digest=_file_digest(path, path))
    return are_same(version, current)


def git_folder_of(path: Path) -> Path | None:
    """The `.git` folder that a path lies in."""
    if ".git" not in path.parts:
        return None
    return Path(*path.parts[: path.parts.index(".git") + 1])


def is_git_index(path: Path) -> bool:
    return path.name == "index" and ".git" in path.parts


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:40]


def link_file(source: Path, destination: Path) -> None:
    """A hard link, which keeps a file of any size for nothing once its own name has gone."""
    with open_folder(source.parent) as folder:
        os.link(source.name, destination, src_dir_fd=folder, follow_symlinks=False)


def clone_file(source: Path, destination: Path) -> bool:
    """A copy that shares its blocks with the original. False if the file system has none."""
    with open_file(source) as original, open_folder(destination.parent) as folder:
        if sys.platform == "darwin":
            return _clone_on_macos(original, folder, destination.name)
        with _create(folder, destination.name) as clone:
            if not _clone_on_linux(original, clone):
                os.unlink(destination.name, dir_fd=folder)
                return False
            _copy_attributes(original.fileno(), clone.fileno())
    return True


def copy_file(source: Path, destination: Path) -> None:
    """The destination appears whole or not at all. A draft that a crash left is replaced."""
    with open_file(source) as original, open_folder(destination.parent) as folder:
        with suppress(FileNotFoundError):
            os.unlink(DRAFT_NAME, dir_fd=folder)
        try:
            if not _clone_on_macos(original, folder, DRAFT_NAME):
                with _create(folder, DRAFT_NAME) as copy:
                    if not _clone_on_linux(original, copy):
                        shutil.copyfileobj(original, copy)
                        copy.flush()
                    _copy_attributes(original.fileno(), copy.fileno())
            os.replace(DRAFT_NAME, destination.name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with suppress(FileNotFoundError):
                os.unlink(DRAFT_NAME, dir_fd=folder)
            raise


def rename_file(source: Path, destination: Path) -> None:
    with open_folder(source.parent) as origin, open_folder(destination.parent) as folder:
        os.rename(source.name, destination.name, src_dir_fd=origin, dst_dir_fd=folder)


def move_file(source: Path, destination: Path) -> None:
    """To another file system too."""
    try:
        rename_file(source, destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_file(source, destination)
        with open_folder(source.parent) as origin:
            os.unlink(source.name, dir_fd=origin)


def _clone_on_macos(original: BinaryIO, folder: int, name: str) -> bool:
    if sys.platform != "darwin":
        return False
    failed = ctypes.CDLL(None).fclonefileat(original.fileno(), folder, os.fsencode(name), 0)
    return not failed


def _clone_on_linux(original: BinaryIO, clone: BinaryIO) -> bool:
    if sys.platform != "linux":
        return False
    try:
        fcntl.ioctl(clone.fileno(), LINUX_FICLONE, original.fileno())
    except OSError:
        return False
    return True


def _version_in(folder: int, name: str) -> Version | None:
    status = os.lstat(name, dir_fd=folder)
    mode = status.st_mode
    if stat.S_ISREG(mode):
        return Version(mode, status.st_size, status.st_mtime_ns, (status.st_dev, status.st_ino))
    if stat.S_ISLNK(mode):
        target = os.readlink(name, dir_fd=folder)
        return Version(mode, digest=digest_of(os.fsencode(target)), target=target)
    return Version(mode) if stat.S_ISDIR(mode) else None


def _listing(path: Path) -> list[tuple[str, Version]]:
    found = []
    with suppress(OSError), open_folder(path) as folder:
        readable = os.open(".", os.O_RDONLY, dir_fd=folder)
        try:
            names = os.listdir(readable)  # noqa: PTH208
        finally:
            os.close(readable)
        for name in names:
            with suppress(OSError):
                if version := _version_in(folder, name):
                    found.append((name, version))
    return found


def _file_digest(path: Path, content: Path) -> str:
    """Empty if the file cannot be read."""
    # `git status` rewrites the index without changing what is staged, and editors run it often.
    entries = staged_entries(path.parent, content) if is_git_index(path) else None
    if entries is not None:
        return digest_of(os.fsencode("\0".join(entries)))
    try:
        with open_file(content) as file:
            return digest_of(file.read())
    except OSError:
        return ""


def _create(folder: int, name: str) -> BinaryIO:
    return open_in(folder, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL)


def _copy_attributes(original: int, copy: int) -> None:
    status = os.fstat(original)
    with suppress(OSError):  # Not every file system, or user, can set these.
        for name in os.listxattr(original) if sys.platform == "linux" else ():
            os.setxattr(copy, name, os.getxattr(original, name))
    with suppress(OSError):
        os.fchown(copy, status.st_uid, status.st_gid)
    with suppress(OSError):
        os.fchmod(copy, stat.S_IMODE(status.st_mode))
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
