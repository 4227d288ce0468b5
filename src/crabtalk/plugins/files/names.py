"""Find a file by its name as a person would, without regard to what cannot be seen or typed."""

import os
import re
import unicodedata
from itertools import islice
from pathlib import Path

from crabtalk.sdk import ToolContext

PATH_ALIASES: dict[str, str | None] = {"file_path": "path", "filePath": "path", "filename": "path"}
MAX_ENTRIES = 20_000
PLAIN_PUNCTUATION = str.maketrans(
    "\u2018\u2019\u02bc\u201c\u201d\u2010\u2011\u2013\u2014\u2212", "'''\"\"-----"
)


def locate(context: ToolContext, written: str, ignore_case: bool = True) -> Path:
    """The path as written if it exists, and else the one path that looks the same.

    The answer is kept for the call, so that the path that was judged is the one used.
    """
    if written in context.resolved:
        return context.resolved[written]
    path = context.path(written)
    if not os.path.lexists(path):
        unescaped = re.sub(r"\\([ ()'&])", r"\1", written)  # As a terminal pastes a dropped file.
        found = _look_alike(context.path(unescaped), ignore_case)
        if os.path.lexists(found) or unescaped == written:
            path = context.resolved[written] = context.path(str(found))
    return path


def as_it_looks(name: str) -> str:
    """With composed accents, and plain spaces, quotes and hyphens."""
    return re.sub(r"\s", " ", unicodedata.normalize("NFC", name).translate(PLAIN_PUNCTUATION))


def _look_alike(path: Path, ignore_case: bool) -> Path:
    found = Path(path.anchor)
    for part in path.parts[1:]:
        found /= part if os.path.lexists(found / part) else _entry_like(found, part, ignore_case)
    return found


def _entry_like(folder: Path, name: str, ignore_case: bool) -> str:
    try:
        with os.scandir(folder) as scan:
            entries = {entry.name: as_it_looks(entry.name) for entry in islice(scan, MAX_ENTRIES)}
    except OSError:
        return name
    wanted = as_it_looks(name)
    alike = [entry for entry, looks in entries.items() if looks == wanted]
    if ignore_case and not alike:
        alike = [entry for entry, looks in entries.items() if looks.lower() == wanted.lower()]
    return alike[0] if len(alike) == 1 else name
