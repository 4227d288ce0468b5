"""Read the arguments of a system call from the thread that waits in it."""

import errno
import os
from pathlib import Path
from typing import Self

from crabtalk.guard.sandbox.inside.linux import syscall

PIDFD_OPEN, PIDFD_GETFD = 434, 438
AT_FDCWD = -100
MAX_PATH_BYTES = 4096
OWN_DESCRIPTORS = {
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
}


class Caller:
    """The thread that waits for us. Whatever is opened for it closes when the call is done."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._proc = f"/proc/{thread}"
        self._opened: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._opened:
            os.close(descriptor)

    def memory(self, address: int, size: int) -> bytes:
        memory = self._held(os.open(f"{self._proc}/mem", os.O_RDONLY))
        try:
            return os.pread(memory, size, address)
        except OSError:
            raise OSError(errno.EFAULT, "") from None

    def text(self, address: int) -> bytes:
        return self.memory(address, MAX_PATH_BYTES).partition(b"\0")[0]

    def descriptor(self, number: int) -> int:
        status = Path(self._proc, "status").read_bytes()
        process = self._held(syscall(PIDFD_OPEN, int(status.split(b"\nTgid:")[1].split()[0]), 0))
        return self._held(syscall(PIDFD_GETFD, process, signed(number), 0))

    def file(self, written: bytes, relative_to: int = AT_FDCWD) -> str:
        """A path that goes on meaning the file that `written` means now."""
        return self.pin(self.path(written, relative_to))

    def path(self, written: bytes, relative_to: int = AT_FDCWD) -> str:
        """A path that means to us what `written` means to the caller."""
        path = os.fsdecode(written.partition(b"\0")[0])
        path = OWN_DESCRIPTORS.get(path, path)
        for own in ("/proc/self/", "/proc/thread-self/"):
            if path.startswith(own):
                return f"{self._proc}/{path.removeprefix(own)}"
        if path.startswith("/dev/fd/"):
            return self._proc + path.removeprefix("/dev")
        if path.startswith("/"):
            return path
        base = "cwd" if signed(relative_to) == AT_FDCWD else f"fd/{signed(relative_to)}"
        return f"{self._proc}/{base}/{path}" if path else f"{self._proc}/{base}"

    def pin(self, path: str) -> str:
        return f"/proc/self/fd/{self._held(os.open(path, os.O_PATH))}"

    def _held(self, descriptor: int) -> int:
        self._opened.append(descriptor)
        return descriptor


def signed(number: int) -> int:
    """An `int` argument, which arrives as 64 unsigned bits."""
    return (number + 2**31) % 2**32 - 2**31


def mount_of(path: str) -> bytes:
    """The id of the mount that a path is in. Two mounts may share a device."""
    descriptor = os.open(path, os.O_PATH)
    try:
        facts = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes()
    finally:
        os.close(descriptor)
    return facts.split(b"mnt_id:")[1].split()[0]
