"""How the files that some turns changed differ now from what they were before those turns."""

import difflib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from crabllm.text import decode
from crabtalk.guard.exact import open_file
from crabtalk.guard.undo.journal import Journal
from crabtalk.guard.undo.revert import changes_to_revert
from crabtalk.guard.undo.versions import Version, git_folder_of, version_at

MAX_COMPARED_BYTES = 1 << 20
NO_FINAL_NEWLINE = "\n\\ No newline at end of file\n"


class NotComparable(Exception):
    """The message says why, in a few words."""


@dataclass(frozen=True)
class FileDiff:
    """One file's change, or a remark on why it cannot be shown."""

    path: str
    diff: str = ""
    remark: str = ""


def changed_paths(journals: Sequence[Journal]) -> list[str]:
    """Without folders, and without git's own files."""
    paths = {
        change.path
        for journal in journals
        for change in changes_to_revert(journal)
        if any(version and not version.is_folder for version in (change.before, change.after))
    }
    return sorted(path for path in paths if not git_folder_of(Path(path)))


def diff_of(
    path: str, journals: Sequence[Journal], cwd: str, redact: Callable[[str], str]
) -> FileDiff | None:
    """`journals` come oldest first. None if the file is as it was."""
    name = path.removeprefix(f"{cwd}/")
    try:
        before, now = _content_before(path, journals), _content_now(path)
    except NotComparable as error:
        return FileDiff(name, remark=str(error))
    except OSError as error:
        return FileDiff(name, remark=f"cannot be read ({error.strerror})")
    if before == now:
        return None
    # Secrets go first, since one of several lines would not be recognised between the margins.
    old, new = redact(decode(before or b"")), redact(decode(now or b""))
    if "\0" in old or "\0" in new:
        return FileDiff(name, remark="a binary file")
    if old == new:
        return FileDiff(name, remark="no text that can be shown has changed")
    old_name = "/dev/null" if before is None else f"a/{name}"
    new_name = "/dev/null" if now is None else f"b/{name}"
    lines = difflib.unified_diff(list(_lines(old)), list(_lines(new)), old_name, new_name)
    diff = "".join(line if line.endswith("\n") else line + NO_FINAL_NEWLINE for line in lines)
    return FileDiff(name, diff)


def _content_before(path: str, journals: Sequence[Journal]) -> bytes | None:
    """None if there was no such file before the first of these journals."""
    for place, journal in enumerate(journals):
        change = journal.changes.get(path)
        if change is None:
            continue
        if change.before is None or change.before.is_folder:
            return None
        if not change.before.is_file:
            return _link(change.before)
        if change.kept and (journal.folder / change.kept).exists():
            return _read((journal.folder / change.kept).resolve())
        if change.moved_to:
            return _content_before(change.moved_to, journals[place + 1 :])
        raise NotComparable("its earlier content was not kept")
    return _content_now(path)


def _content_now(path: str) -> bytes | None:
    version = version_at(Path(path))
    if version is None or version.is_folder:
        return None
    return _read(Path(path)) if version.is_file else _link(version)


def _link(version: Version) -> bytes:
    return b"a link to %s\n" % os.fsencode(version.target)


def _read(path: Path) -> bytes:
    with open_file(path) as file:
        content = file.read(MAX_COMPARED_BYTES + 1)
    if len(content) > MAX_COMPARED_BYTES:
        raise NotComparable("over 1 MiB")
    return content


def _lines(text: str) -> Iterator[str]:
    """Only a line feed ends a line, as for `patch`."""
    *whole, rest = text.split("\n")
    yield from (f"{line}\n" for line in whole)
    if rest:
        yield rest
