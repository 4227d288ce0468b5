"""Walk a tree as git sees it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from crabllm.text import decode
from crabtalk.config.home import repository_top

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Ignores(Struct, frozen=True):
    """The ignore files in force in one folder, each with the folder that it speaks for."""

    specs: tuple[tuple[str, "GitIgnoreSpec"], ...] = ()

    @classmethod
    def above(cls, root: Path) -> "Ignores":
        ignores = cls()
        top = repository_top(root)
        if top:
            ignores = ignores.within(top, ".git/info/exclude")
            for folder in reversed(root.parents):
                if folder.is_relative_to(top):
                    ignores = ignores.within(folder)
        # Whoever names an ignored folder wants what is in it.
        return cls() if ignores.match(f"{root}/") else ignores

    def within(self, folder: Path, name: str = ".gitignore") -> "Ignores":
        file = folder / name
        try:
            small = file.is_file() and file.stat().st_size < 1 << 20
            lines = decode(file.read_bytes()).splitlines() if small else []
        except OSError:
            lines = []
        # Git's own `info/exclude` holds only comments, and the matcher is slow to import.
        lines = [line for line in lines if line and not line.startswith("#")]
        if not lines:
            return self
        from pathspec import GitIgnoreSpec

        patterns: list[Any] = []
        for line in lines:
            with suppress(ValueError):  # Git passes over a pattern that it cannot read.
                patterns += GitIgnoreSpec.from_lines([line]).patterns
        return Ignores((*self.specs, (f"{folder}/".replace("//", "/"), GitIgnoreSpec(patterns))))

    def match(self, path: str) -> bool:
        """A folder's path ends with a slash."""
        for prefix, spec in reversed(self.specs):
            verdict = spec.check_file(path.removeprefix(prefix)).include
            if verdict is not None and path != prefix:
                return bool(verdict)
        return False


def walk(root: Path, depth: int = 100) -> Iterator[Path]:
    """The files under `root` that no `.gitignore` excludes, in order. Links are not followed."""
    return _walk(root, Ignores.above(root), depth)


def _walk(folder: Path, ignores: Ignores, depth: int) -> Iterator[Path]:
    ignores = ignores.within(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        is_folder = entry.is_dir(follow_symlinks=False)
        path = f"{entry.path}/" if is_folder else entry.path
        if entry.name == ".git" or ignores.match(path):
            continue
        if not is_folder:
            yield Path(entry.path)
        elif depth > 1:
            yield from _walk(Path(entry.path), ignores, depth - 1)
