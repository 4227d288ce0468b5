"""Files that the user's other programs run unasked, with the user's rights and in no sandbox."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from crabtalk.guard.boundary import Boundary
from crabtalk.guard.sandbox.gitconfig import hook_paths
from crabtalk.guard.sandbox.inside.rebuildable import is_activation_script

NAMES = frozenset(
    {
        # Shells and debuggers.
        *(".envrc", ".autoenv", ".autoenv.zsh", "mise.toml", ".mise.toml", "mise.local.toml"),
        *(".gdbinit", ".lldbinit"),
        # Editors.
        *(".vscode", ".idea", ".zed", ".helix", ".devcontainer", ".devcontainer.json"),
        *(".exrc", ".nvimrc", ".nvim.lua", ".lvimrc", ".dir-locals.el"),
        # Other agents.
        *(".claude", ".codex", ".cursor", ".gemini", ".opencode", ".windsurf", ".kiro", ".roo"),
        *(".continue", ".qwen", ".mcp.json", "opencode.json", "opencode.jsonc", ".aider.conf.yml"),
        # Managers of git hooks.
        *(".husky", ".githooks", ".pre-commit-config.yaml", ".lefthook"),
        *("lefthook.yml", ".lefthook.yml", "lefthook-local.yml"),
    }
)
"""A folder's name stands for everything in it."""
SUFFIXES = (".code-workspace",)
RUNS_LATER_REASON = "your other programs may run it without asking"


class RunsLater:
    """Knows which paths in one sandbox's writable folders are such files."""

    def __init__(self, boundary: Boundary, environ: Mapping[str, str]) -> None:
        self._boundary = boundary
        self._environ = environ

    def covering(self, path: Path) -> Path | None:
        """The file, or the folder that holds it, that makes this path one that runs later."""
        first_inside = len(self._boundary.entry_for(path).parts)
        for index, name in enumerate(path.parts[first_inside:], start=first_inside):
            if name.lower() in NAMES or name.lower().endswith(SUFFIXES):
                return Path(*path.parts[: index + 1])
        if is_activation_script(str(path)):
            return path.parent
        for target in self._targets:
            # A link or a file in the place of one of its folders would decide what git finds there.
            if path.is_relative_to(target) or target.is_relative_to(path):
                return target
        return None

    @cached_property
    def _targets(self) -> set[Path]:
        """Wherever git's settings and hooks, and links with one of the names, lead."""
        boundary, repository = self._boundary, self._boundary.repository
        links: list[Path] = []
        named: list[Path] = []
        for folder in {boundary.cwd, repository.top if repository else boundary.cwd}:
            for name in NAMES:
                links += [folder / name, *_entries(folder / name)]
        if repository:
            for written in hook_paths(boundary.cwd, self._environ):
                path = Path(os.path.expanduser(written))  # noqa: PTH111
                # A folder of hooks is relative to the checkout, a config file to git's own.
                named += [repository.top / path, repository.common / path]
            for folder in (repository.common / "hooks", *named):
                links += _entries(folder)
        found = [*named, *filter(os.path.islink, links)]
        targets = {
            Path(find(path)) for path in found for find in (os.path.realpath, os.path.abspath)
        }
        # The sandbox guards git's own folder in another way.
        return {t for t in targets if not (repository and t.is_relative_to(repository.common))}


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return list(folder.iterdir())
    return []
