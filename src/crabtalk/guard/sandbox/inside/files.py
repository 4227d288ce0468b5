"""Tell the daemon which files a system call is about to change, so that it can keep them first."""

# This runs for every file that a command writes, and `os.path` is several times faster.
# ruff: noqa: PTH115, PTH118, PTH120

import errno
import json
import os
import socket
import stat

from crabtalk.guard.sandbox.inside.answers import DONE, GRANTED
from crabtalk.guard.sandbox.inside.caller import AT_FDCWD, Caller, mount_of
from crabtalk.guard.sandbox.inside.processes import is_group_alive
from crabtalk.guard.sandbox.inside.rebuildable import is_activation_script, rebuildable_folder_of
from crabtalk.guard.sandbox.inside.seccomp import WRITING_FLAGS

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2
AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x400, 0x1000
MAX_LINKS = 40
EXECUTABLE_BITS = 0o111
NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)

FileChange = list[str]
"""What happens, and to which full path. `move` and `move out` have a second path, the new one."""


class FileReporter:
    """Turns system calls into changes of files, and reports those that undo covers."""

    def __init__(self, daemon: socket.socket, roots: list[str], git_folder: str) -> None:
        self._git_folders = {git_folder}
        """The daemon takes an unreported change in one of these for the user's own."""
        self._daemon = daemon
        self._roots = sorted(roots, key=len, reverse=True)
        self._rebuildable: dict[int, set[str]] = {}
        """Remembered, since removing a cache may begin with the tag that marks it as one.

        Each command's process group has its own. By the next, the user's files may have that name.
        """

    def changes_by(self, caller: Caller, name: str, arguments: list[int]) -> list[FileChange]:
        try:
            changes = _changes_by(caller, name, arguments)
        except OSError as error:
            if error.errno in NOT_THERE:
                return []  # The call will fail in the same way.
            raise
        covered = []
        for kind, *paths in changes:
            are_covered = [self._is_covered(path, caller) for path in paths]
            if kind == "move" and are_covered == [True, False]:
                kind = "move out"
            if any(are_covered):
                covered.append([kind, *paths])
                for path in paths:
                    checkout, is_in_git_folder, _ = f"{path}/".partition("/.git/")
                    if is_in_git_folder:
                        self._git_folders.add(f"{checkout}/.git")
        return covered

    def report(self, changes: list[FileChange]) -> bytes:
        """Returns once the daemon has kept the files. Raises `OSError` if it refuses."""
        if not changes:
            return GRANTED
        self._daemon.sendall(json.dumps(changes).encode() + b"\n")
        answer = self._daemon.recv(1)
        if answer not in (GRANTED, DONE):
            raise OSError(errno.EACCES, "")
        return answer

    def _is_covered(self, path: str, caller: Caller) -> bool:
        root = next((root for root in self._roots if path.startswith(f"{root}/")), None)
        if root is None:
            return False
        if is_activation_script(path) or self._affects_git_folder(path):
            return True
        rebuildable = self._rebuildable_for(os.getpgid(caller.thread))
        folder = path
        while len(folder) > len(root):
            if folder in rebuildable:
                return False
            folder = folder.rpartition("/")[0]
        if folder := rebuildable_folder_of(path, root):
            rebuildable.add(folder)
        return not folder

    def _rebuildable_for(self, group: int) -> set[str]:
        if group not in self._rebuildable:
            for ended in [each for each in self._rebuildable if not is_group_alive(each)]:
                del self._rebuildable[ended]
            self._rebuildable[group] = set()
        return self._rebuildable[group]

    def _affects_git_folder(self, path: str) -> bool:
        """Whether it is in one, or is a folder that would take one along if it were moved."""
        return any(
            f"{path}/".startswith(f"{folder}/") or folder.startswith(f"{path}/")
            for folder in self._git_folders
        )


def _changes_by(caller: Caller, name: str, arguments: list[int]) -> list[FileChange]:
    first, second, third, fourth, fifth, _ = arguments
    match name:
        case "open":
            return _opening(caller, AT_FDCWD, first, second)
        case "openat":
            return _opening(caller, first, second, third)
        case "openat2":
            return _opening(
                caller, first, second, int.from_bytes(caller.memory(third, 8), "little")
            )
        case "creat" | "truncate":
            return [["write", _followed(caller, AT_FDCWD, first)]]
        case "unlink" | "rmdir":
            return _removing(_entry(caller, AT_FDCWD, first))
        case "unlinkat":
            return _removing(_entry(caller, first, second))
        case "mkdir":
            return _creating("make folder", _entry(caller, AT_FDCWD, first))
        case "mkdirat":
            return _creating("make folder", _entry(caller, first, second))
        case "symlink":
            return _creating("make link", _entry(caller, AT_FDCWD, second))
        case "symlinkat":
            return _creating("make link", _entry(caller, second, third))
        case "rename":
            return _moving(_entry(caller, AT_FDCWD, first), _entry(caller, AT_FDCWD, second), 0)
        case "renameat" | "renameat2":
            flags = fifth if name == "renameat2" else 0
            return _moving(_entry(caller, first, second), _entry(caller, third, fourth), flags)
        case "link":
            return _linking(_entry(caller, AT_FDCWD, first), _entry(caller, AT_FDCWD, second))
        case "linkat":
            find = _followed if fifth & (AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) else _entry
            return _linking(find(caller, first, second), _entry(caller, third, fourth))
        case "chmod":
            return _setting_mode(_followed(caller, AT_FDCWD, first), second)
        case "fchmodat":
            return _setting_mode(_followed(caller, first, second), third)
        case "fchmod":
            return _setting_mode(os.readlink(caller.path(b"", first)), second)
    return []


def _opening(caller: Caller, folder: int, pointer: int, flags: int) -> list[FileChange]:
    if not flags & WRITING_FLAGS or flags & os.O_TMPFILE == os.O_TMPFILE:
        return []
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return _creating("write", _entry(caller, folder, pointer))
    find = _entry if flags & os.O_NOFOLLOW else _followed
    path = find(caller, folder, pointer)
    # We have the caller's rights, so we can tell that the call will fail and change nothing.
    if os.path.lexists(path):
        will_fail = not os.access(path, os.W_OK)
    else:
        will_fail = not (flags & os.O_CREAT and _may_change_folder_of(path))
    return [] if will_fail else [["write", path]]


def _removing(path: str) -> list[FileChange]:
    return [["remove", path]] if os.path.lexists(path) and _may_change_folder_of(path) else []


def _setting_mode(path: str, mode: int) -> list[FileChange]:
    current = os.lstat(path).st_mode
    if stat.S_IMODE(mode) == stat.S_IMODE(current):
        return []
    # Making a hook executable is what puts it into effect.
    if stat.S_ISREG(current) and mode & ~current & EXECUTABLE_BITS:
        return [["make executable", path]]
    return [["set mode", path]]


def _may_change_folder_of(path: str) -> bool:
    return os.access(os.path.dirname(path), os.W_OK | os.X_OK)


def _creating(kind: str, path: str) -> list[FileChange]:
    """These calls fail if something is there."""
    return [] if os.path.lexists(path) else [[kind, path]]


def _moving(source: str, destination: str, flags: int) -> list[FileChange]:
    if not os.path.lexists(source) or not _in_one_mount(source, destination):
        return []  # It fails. `mv` then copies and removes, and those calls are reported.
    if flags & RENAME_NOREPLACE and os.path.lexists(destination):
        return []
    changes = [["move", source, destination]]
    if flags & RENAME_EXCHANGE:
        changes.append(["move", destination, source])
    return changes


def _linking(source: str, destination: str) -> list[FileChange]:
    if os.path.lexists(destination):
        return []
    changes = [["write", destination]]
    # From now on the file can be written through its other name.
    if os.path.lexists(source) and _in_one_mount(source, destination):
        changes.append(["write", source])
    return changes


def _in_one_mount(first: str, second: str) -> bool:
    return mount_of(os.path.dirname(first)) == mount_of(os.path.dirname(second))


def _entry(caller: Caller, folder: int, pointer: int) -> str:
    """The full path of a name in a folder. If that name is a link, it is not followed."""
    return _in_real_folder(caller, caller.path(caller.text(pointer), folder))


def _followed(caller: Caller, folder: int, pointer: int) -> str:
    """The full path of the file that a name leads to, which need not exist yet."""
    path = caller.path(caller.text(pointer), folder)
    for _ in range(MAX_LINKS):
        try:
            return os.readlink(caller.pin(path))
        except FileNotFoundError:
            path = _in_real_folder(caller, path)
            if not os.path.islink(path):  # noqa: PTH114
                return path
            path = os.path.join(os.path.dirname(path), os.readlink(path))
    raise OSError(errno.ELOOP, "")


def _in_real_folder(caller: Caller, path: str) -> str:
    parent, name = os.path.split(path.rstrip("/"))
    if name in ("", ".", ".."):
        return os.readlink(caller.pin(path))
    return os.path.join(os.readlink(caller.pin(parent)), name)
