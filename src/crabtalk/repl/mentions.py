"""Complete `@` to the name of a file."""

import asyncio
import os
import re
import subprocess
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from itertools import islice
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from crabllm.programs import search_path
from crabtalk.client.describe import one_line

MENTION = re.compile(r"(?<!\S)@((?:\\.|[^\s\\]){0,500})$")
MAX_FILES = 50_000
MAX_OFFERED = 30
LISTING_TIMEOUT_S = 3
LISTING_KEPT_S = 10


class FileCompleter(Completer):
    """Offers the entries of the folder that was typed, and then the project's files that match."""

    def __init__(self, cwd: Callable[[], Path]) -> None:
        self._cwd = cwd
        self._files: list[str] = []
        self._listed_folder: Path | None = None
        self._listed_at = 0.0

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        if MENTION.search(document.current_line_before_cursor):
            found = await asyncio.to_thread(list, self.get_completions(document, event))
            for completion in found:
                yield completion

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        match = MENTION.search(document.current_line_before_cursor)
        if not match:
            return
        typed, cwd = re.sub(r"\\(.)", r"\1", match[1]), self._cwd()
        names = dict.fromkeys([*_entries_starting(typed, cwd), *self._matching(typed, cwd)])
        for name in islice(filter(str.isprintable, names), MAX_OFFERED):
            escaped = re.sub(r"([ \\])", r"\\\1", name)
            yield Completion(escaped, -len(match[1]), one_line(name, 100))

    def _matching(self, typed: str, cwd: Path) -> list[str]:
        """Those that have it in their own name come first, and then the shortest."""
        if not typed:
            return []
        if cwd != self._listed_folder or time.monotonic() - self._listed_at > LISTING_KEPT_S:
            self._files = _known_to_git(cwd) or list(islice(_walk(cwd), MAX_FILES))
            self._listed_folder, self._listed_at = cwd, time.monotonic()
        wanted = typed.casefold()
        found = [name for name in self._files if wanted in name.casefold()]
        return sorted(found, key=lambda n: (wanted not in n.rpartition("/")[2].casefold(), len(n)))


def _entries_starting(typed: str, cwd: Path) -> list[str]:
    folder, slash, start = typed.rpartition("/")
    try:
        with os.scandir(cwd / Path(folder + slash).expanduser()) as entries:
            return sorted(
                f"{folder}{slash}{entry.name}{'/' if entry.is_dir() else ''}"
                for entry in islice(entries, MAX_FILES)
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
    except (OSError, RuntimeError, ValueError):
        return []


def _known_to_git(cwd: Path) -> list[str]:
    """Tracked or new, but not ignored. Empty outside a repository."""
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", *listing],  # That setting names a program.
            cwd=cwd,
            env={**os.environ, "PATH": search_path()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=LISTING_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [os.fsdecode(name) for name in done.stdout.split(b"\0")[:MAX_FILES] if name]


def _walk(cwd: Path) -> Iterator[str]:
    deadline = time.monotonic() + LISTING_TIMEOUT_S
    for parent, folders, files in os.walk(cwd):
        folders[:] = [name for name in folders if name[0] != "." and name != "node_modules"]
        inside = Path(parent).relative_to(cwd)
        yield from (str(inside / name) for name in files if name[0] != ".")
        if time.monotonic() > deadline:
            return
