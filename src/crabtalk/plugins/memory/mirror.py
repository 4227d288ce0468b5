"""Keep the index true to the entries' files, whoever changes them."""

import os
import time
from collections.abc import Iterator

import msgspec

from crabtalk.config.text import Unreadable, utf8
from crabtalk.index import words
from crabtalk.index.passages import Index, Passage
from crabtalk.plugins.memory.entry import Entry, identity, read_entry
from crabtalk.plugins.memory.folders import Folders

SWEEP_SECONDS = 3.0
SWEEP_SHARE = 0.02
"""While searches go on, at most this much of the time goes to sweeping a small memory."""
QUICK_SWEEP_SECONDS = 0.02
SUFFIXES = (".md", ".markdown")
EMBEDDED_CHARACTERS = 700
MAX_VECTORS = 100


def entry_of(passage: Passage) -> Entry:
    return msgspec.json.decode(passage.data, type=Entry)


class Mirror:
    def __init__(self, folders: Folders, index: Index) -> None:
        self.index = index
        self.problems: dict[str, str] = {}
        """For each file that is not loaded, why."""
        self._folders = folders
        self._root = str(folders.root)
        self._files = index.stamps()
        self._directories: dict[str, str] = {}
        self._swept = self._sweep_took = 0.0

    def refresh(self, hurry: bool = False) -> None:
        """A file added, removed or replaced shows in its folder. One edited in place does not."""
        pause = min(self._sweep_took / SWEEP_SHARE, SWEEP_SECONDS)
        due = time.monotonic() - self._swept >= pause
        if (due and not (hurry and self._sweep_took > QUICK_SWEEP_SECONDS)) or self._moved():
            self.sweep()

    def sweep(self) -> None:
        began = time.monotonic()
        self._directories, self.problems = {}, {}
        found = dict([*self._walk("entries", set()), *self._walk("scopes", set())])
        self._sweep_took = time.monotonic() - began
        for key in self._files.keys() - found.keys():
            self._drop(key)
        for key, stamp in found.items():
            if self._files.get(key) != stamp and not self.index.closing:
                self._load(key, stamp, by_hand=True)
        self._swept = time.monotonic()

    def check(self, key: str) -> bool:
        """Whether the file is as it was indexed. If not, it now is."""
        stamp = self._stamp(key)
        if stamp == self._files.get(key):
            return True
        self._load(key, stamp, by_hand=True)
        return False

    def wrote(self, key: str) -> None:
        """Take in a change of our own, which is no reason to sweep."""
        self._load(key, self._stamp(key), by_hand=False)
        if (folder := key.rpartition("/")[0]) in self._directories:
            self._directories[folder] = self._stamp(folder)

    def _moved(self) -> bool:
        return any(self._stamp(folder) != stamp for folder, stamp in self._directories.items())

    def _load(self, key: str, stamp: str, by_hand: bool) -> None:
        try:
            entry = read_entry(self._folders.root / key)
        except Unreadable as error:
            if stamp or os.path.lexists(f"{self._root}/{key}"):
                self.problems[key] = str(error)
            self._drop(key)
            return
        old = next(map(entry_of, self.index.of_source(key)), None)
        if old != entry:
            if old and by_hand:
                self._folders.keep(key, old.name, old.encode())
            self.index.remove(key)
            self._add(key, entry)
        self.index.stamp(key, stamp)
        self._files[key] = stamp

    def _add(self, key: str, entry: Entry) -> None:
        title = f"{entry.name.replace('-', ' ').replace('_', ' ')}. {entry.description}"
        passage = self.index.add(
            Folders.shelf_of(key),
            key,
            msgspec.json.encode(entry),
            title=title,
            body=entry.content,
            label=identity(entry.name),
        )
        parts = words.pieces(entry.content, EMBEDDED_CHARACTERS)[:MAX_VECTORS]
        self.index.vectors.expect(passage, (f"{title[:300]}\n{part}" for part in parts))

    def _drop(self, key: str) -> None:
        if self._files.pop(key, None) is not None:
            self.index.remove(key)

    def _walk(self, folder: str, above: set[str]) -> Iterator[tuple[str, str]]:
        self._directories[folder] = self._stamp(folder)
        if (real := os.path.realpath(f"{self._root}/{folder}")) in above:
            return
        try:
            with os.scandir(real) as listing:
                children = [child for child in listing if not child.name.startswith(".")]
        except FileNotFoundError:
            return
        except OSError as error:
            self.problems[folder] = f"it cannot be read ({error.strerror})."
            return
        for child in children:
            key = f"{folder}/{child.name}"
            if not key.isascii() and (legible := utf8(key)) != key:
                self.problems[legible] = "its name is not UTF-8. Rename it."
            elif child.name.lower().endswith(SUFFIXES) and folder != "scopes":
                yield key, self._stamp(key)
            elif os.path.isdir(child):  # noqa: PTH112
                yield from self._walk(key, above | {real})
            elif child.name.lower().endswith(".txt"):
                self.problems[key] = "only .md files are entries. Rename it."

    def _stamp(self, key: str) -> str:
        try:
            status = os.stat(f"{self._root}/{key}")  # noqa: PTH116 (a Path costs more than this call)
        except OSError:
            return ""
        return f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_size}"
