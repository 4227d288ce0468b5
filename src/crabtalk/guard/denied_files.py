"""The files that a `deny` rule for reading names, so that the sandbox can hide them."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from crabtalk.guard.boundary import Boundary
from crabtalk.guard.finder import FileFinder
from crabtalk.guard.rules import Rule, path_matcher, path_starts


def denied_files(rules: Sequence[Rule], boundary: Boundary) -> set[Path]:
    """Those that exist now. A pattern that could match anywhere is tried on the user's folders."""
    found: set[Path] = set()
    for rule in rules:
        if rule.tool != "read" or rule.pattern is None:
            continue
        matches = path_matcher(rule.pattern, boundary.cwd, anywhere=True)
        for start in path_starts(rule.pattern, boundary.cwd, anywhere=True):
            if matches(start) or (start != "/" and matches(f"{start}/")):
                found.add(Path(start))
                continue
            shown = [folder for folder in boundary.user_folders if folder.is_relative_to(start)]
            if start != "/" and boundary.may_read(Path(start)):
                shown = [Path(start)]
            for folder in shown:
                found.update(_finder(folder, rule.pattern, boundary.cwd).find())
    real = {Path(os.path.realpath(path)) for path in found}
    return {path for path in real if os.path.lexists(path) and boundary.may_read(path)}


@lru_cache(maxsize=64)
def _finder(folder: Path, pattern: str, cwd: Path) -> FileFinder:
    return FileFinder(folder, path_matcher(pattern, cwd, anywhere=True))
