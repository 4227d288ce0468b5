"""The subagents in `.claude/agents`."""

import os
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from crabtalk.config.foreign.files import markdown_files, user_folder
from crabtalk.config.foreign.tool_names import our_name
from crabtalk.config.front_matter import as_text, as_words, read_fields, split_front_matter
from crabtalk.config.home import repository_top
from crabtalk.config.load import DEFAULT_ITERATIONS, Config
from crabtalk.config.names import DEFAULT_AGENT, NAME
from crabtalk.config.schema import AgentSettings
from crabtalk.config.text import Unreadable, read_text

FOLDER = Path(".claude", "agents")


def with_claude_agents(config: Config, cwd: Path) -> Config:
    """With those of the project and of the user, unless the owner's settings have the name."""
    added: dict[str, AgentSettings] = {}
    prompts: dict[str, Path] = {}
    for path in _paths(cwd):
        fields = _fields_in(path)
        name = as_text(fields.get("name", ""))
        is_new = name not in config.agents and name not in added
        if NAME.fullmatch(name) and fields.get("description") and is_new:
            added[name], prompts[name] = _agent(fields, config), path
    if not added:
        return config
    inheriting = frozenset(name for name, agent in added.items() if not agent.model)
    agents = dict(config.agents)
    agents |= {n: replace(a, model=a.model or config.model) for n, a in added.items()}
    if config.file.system.crab.members is None:
        crab = agents[DEFAULT_AGENT]
        agents[DEFAULT_AGENT] = replace(crab, members=(*(crab.members or ()), *added))
    return replace(
        config,
        agents=agents,
        prompts={**config.prompts, **prompts},
        with_parents_model=config.with_parents_model | inheriting,
    )


def _paths(cwd: Path) -> Iterator[Path]:
    top, user = repository_top(cwd) or cwd, user_folder()
    for folder in (cwd, *cwd.parents):
        if folder.is_relative_to(top) and folder != user:
            yield from markdown_files(folder / FOLDER, confine=top)
    yield from markdown_files(user / FOLDER)


def _fields_in(path: Path) -> dict[str, Any]:
    try:
        status = path.stat()
    except OSError:
        return {}
    if not os.path.realpath(path).lower().endswith(".md"):  # Its text will be the prompt.
        return {}
    return _read(path, (status.st_ino, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=1024)
def _read(path: Path, version: object) -> dict[str, Any]:
    try:
        front, _ = split_front_matter(read_text(path))
    except Unreadable:
        return {}
    return read_fields(front or "")[0]


def _agent(fields: dict[str, Any], config: Config) -> AgentSettings:
    """Only what narrows an agent is taken, so that a project's file needs no trust."""
    turns = as_text(fields.get("maxturns", ""))
    is_count = turns.isascii() and turns.isdigit() and len(turns) < 6
    tools = _tool_names(fields.get("tools", ""))
    if fields.get("tools") == []:
        forbidden: tuple[str, ...] = ("*",)
    else:
        forbidden = _tool_names(fields.get("disallowedtools", ""))
    return AgentSettings(
        description=as_text(fields["description"]),
        model=_model(as_text(fields.get("model", "")), config),
        max_iterations=max(int(turns), 1) if is_count else DEFAULT_ITERATIONS,
        local_only=config.agents[DEFAULT_AGENT].local_only,
        read_only=as_text(fields.get("permissionmode", "")) == "plan",
        members=(),
        tools=tools,
        disallowed_tools=forbidden,
    )


def _tool_names(written: Any) -> tuple[str, ...]:
    names = [our_name(word.partition("(")[0]) for word in as_words(written)]
    return (*names, "process") if "bash" in names else tuple(names)


def _model(wanted: str, config: Config) -> str:
    """`haiku` means the first listed model of that family. Empty if there is none."""
    listed = [m for p in config.gateway.providers.values() for m in p.models if "*" not in m]
    if wanted in listed:
        return wanted
    if wanted not in ("haiku", "sonnet", "opus"):
        return ""
    return next((model for model in (config.model, *listed) if wanted in model.lower()), "")
