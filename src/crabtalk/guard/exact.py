"""Open a path that has been judged, so that a link swapped in since cannot lead elsewhere."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_folder(path: Path, create: bool = False) -> Iterator[int]:
    """Raises `OSError` if any part of the path is a link."""
    descriptor = _open_at_once(path)
    if descriptor is None:
        descriptor = _open_part_by_part(path, create)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _open_at_once(path: Path) -> int | None:
    """The quick way, where the kernel can confirm that no link was followed."""
    if sys.platform != "linux":
        return None
    try:
        descriptor = os.open(path, FOLDER)
    except OSError:
        return None
    with suppress(OSError):
        if os.readlink(f"/proc/self/fd/{descriptor}") == str(path):  # noqa: PTH115
            return descriptor
    os.close(descriptor)
    return None


def _open_part_by_part(path: Path, create: bool) -> int:
    descriptor = os.open("/", FOLDER)
    for part in path.parts[1:]:
        above = descriptor
        try:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=above)
            descriptor = os.open(part, FOLDER, dir_fd=above)
        finally:
            os.close(above)
    return descriptor


def open_file(path: Path) -> BinaryIO:
    with open_folder(path.parent) as folder:
        return open_in(folder, path.name)


def open_in(folder: int, name: str, flags: int = os.O_RDONLY) -> BinaryIO:
    descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", name)
    return os.fdopen(descriptor, "rb") if flags == os.O_RDONLY else os.fdopen(descriptor, "wb")
