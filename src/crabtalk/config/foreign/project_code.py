"""Tell whether an MCP server's command has to do with the project that names it.

One that has runs in the sandbox. Any other runs in an empty folder, where a relative path that is
missed here leads to nothing that the agent could have written.
"""

import os
import re
from pathlib import Path

from crabllm.programs import is_avoided
from crabtalk.config.home import repository_top
from crabtalk.config.schema import McpSettings

RUNS_FROM_ITS_FOLDER = re.compile(
    r"python[\d.]*|node|tsx|ts-node|bun|deno|npm|pnpm|yarn|uv|poetry|pdm|hatch|pipenv|pixi|go"
    r"|cargo|make|just|task|(ba|z|da)?sh|env|php|composer|ruby|bundle|dotnet|mvn|gradle|mix"
)
SEPARATORS = re.compile(r"[\s=:,;\"']+")


def may_load_from(project: Path, server: McpSettings) -> bool:
    if server.url:
        return False
    if server.cwd and _is_inside(server.cwd, project):
        return True
    texts = (server.command, *server.args, *server.env.values())
    if any(_names_project(text, project, project / _with_home(server.cwd)) for text in texts):
        return True
    if server.cwd:
        return False
    if any(_is_installed_in(project, word) for word in (server.command, *server.args)):
        return True
    is_elsewhere = any(word.startswith(("/", "~/")) for word in server.args)
    return bool(RUNS_FROM_ITS_FOLDER.fullmatch(Path(server.command).name)) and not is_elsewhere


def _names_project(text: str, project: Path, cwd: Path) -> bool:
    """A path counts though nothing is there yet, since the agent could put something there."""
    top = str(repository_top(project) or project)
    if re.search(rf"{re.escape(top)}(?![\w.-])", text):
        return True
    for word in filter(None, (text, *SEPARATORS.split(text))):
        path = cwd / _with_home(word)
        looks_like_path = word == "." or word.startswith(("/", "~/", "./", "../"))
        if (looks_like_path or os.path.isfile(path)) and _is_inside(str(path), project):  # noqa: PTH113
            return True
    return False


def _is_inside(written: str, project: Path) -> bool:
    """Any other folder that the agent has worked in counts too, such as a worktree's origin."""
    if "\0" in written:
        return False
    path, top = project / _with_home(written), repository_top(project) or project
    places = (Path(os.path.abspath(path)), Path(os.path.realpath(path)))  # noqa: PTH100
    return any(place.is_relative_to(top) for place in places) or is_avoided(path)


def _is_installed_in(project: Path, name: str) -> bool:
    """As a package of the project's, which `npx NAME` would take."""
    if not re.fullmatch(r"(@[\w.-]+/)?\w[\w.-]*", name):
        return False
    places = ("node_modules", "node_modules/.bin", ".venv/bin")
    return any(os.path.lexists(project / place / name) for place in places)


def _with_home(word: str) -> str:
    return f"{Path.home()}{word[1:]}" if word.startswith("~/") else word
