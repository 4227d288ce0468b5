"""One line that says what a folder holds."""

import json
import os
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from crabtalk.guard.ignore import Ignores

MAX_CHARACTERS = 300
MAX_ENTRIES = 2000
"""No more than this are looked at, so that a huge folder holds up no turn."""


def overview(folder: Path, may_read: Callable[[Path], bool]) -> str:
    """Its names, less those that git ignores or that may not be read. It blocks."""
    if not may_read(folder):
        return ""
    ignores = Ignores.above(folder).within(folder)
    try:
        with os.scandir(folder) as scan:
            names = [e.name + "/" if e.is_dir() else e.name for e in islice(scan, MAX_ENTRIES)]
    except OSError:
        return ""
    shown: list[str] = []
    room = MAX_CHARACTERS
    for name in sorted(names, key=lambda name: (name.startswith("."), name)):
        if name == ".git/" or ignores.match(f"{folder}/{name}") or not may_read(folder / name):
            continue
        written = as_data(name)
        room -= len(written) + len(", ")
        if room < 0:
            return ", ".join([*shown, "and more"])
        shown.append(written)
    return ", ".join(shown)


def as_data(name: str) -> str:
    """A name may come from a stranger, and must not pass for a line or a tag of the prompt."""
    if name.isprintable() and not set(name) & set(' ,<>"'):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable()).replace("<", "\\u003c")
