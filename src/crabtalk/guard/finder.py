"""Find the files in a tree that have some property, at a cost that follows what has changed."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from crabtalk.guard.sandbox.inside.rebuildable import is_rebuildable_folder

TOO_FRESH_NS = 50_000_000
"""A folder that is changed again within one tick of the clock would look unchanged."""


class Listing(NamedTuple):
    """What one folder held when it was last read."""

    changed_ns: int
    matches: tuple[str, ...]
    folders: tuple[str, ...]


class FileFinder:
    """Reads a folder again only if an entry has come or gone. Links are not followed."""

    def __init__(self, root: Path, matches: Callable[[str], bool]) -> None:
        """`matches` gets a full path, a folder's with a slash. A match is not entered."""
        self._root = str(root)
        self._matches = matches
        self._listings: dict[str, Listing] = {}
        self._lock = threading.Lock()

    def find(self) -> list[Path]:
        """Git's own folders, and those that a tool rebuilds, are left out."""
        with self._lock:
            earlier, self._listings = self._listings, {}
            waiting, found = [self._root], list[str]()
            for folder in waiting:
                try:
                    changed_ns = os.lstat(folder).st_ctime_ns
                    listing = earlier.get(folder)
                    if listing is None or listing.changed_ns != changed_ns:
                        listing = self._read(folder, changed_ns)
                except OSError:
                    continue
                self._listings[folder] = listing
                found += listing.matches
                waiting += listing.folders
        return [Path(path) for path in found]

    def _read(self, folder: str, changed_ns: int) -> Listing:
        if changed_ns > time.time_ns() - TOO_FRESH_NS:
            changed_ns = 0
        matches, folders = [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                is_folder = entry.is_dir(follow_symlinks=False)
                if self._matches(f"{entry.path}/" if is_folder else entry.path):
                    matches.append(entry.path)
                elif is_folder and entry.name != ".git" and not is_rebuildable_folder(entry.path):
                    folders.append(entry.path)
        return Listing(changed_ns, tuple(matches), tuple(folders))
