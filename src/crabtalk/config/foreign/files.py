"""Find and read other agents' files."""

import json
import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from crabllm import ConfigError
from crabtalk.config.text import Unreadable, read_text

MAX_FILES = 1000
MAX_FOLDERS = 1000
USER_FOLDER_VARIABLE = "CRABTALK_FOREIGN_HOME"
"""An evaluation sets it, so that a model's score does not depend on the user's own set-up."""


def user_folder() -> Path:
    """The folder that holds the user's own `.claude` and `.codex`."""
    return Path(os.environ.get(USER_FOLDER_VARIABLE) or Path.home()).resolve()


@lru_cache(maxsize=32)
def parse_hand_written(text: str) -> Any:
    """JSON with comments and trailing commas. It is slow, so callers share the result."""
    import json5

    return json5.loads(text)


def read_json(path: Path, parse: Callable[[str], Any] = json.loads) -> dict[str, Any]:
    """Raises `ConfigError`."""
    try:
        value = parse(read_text(path).strip() or "{}")
    except Unreadable as error:
        raise ConfigError(f"{path} is ignored, since {error}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is ignored, since it is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise ConfigError(f"{path} is ignored, since it must hold one JSON object.")
    return value


def table_in(holder: object, key: str) -> dict[str, Any]:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if isinstance(value, dict) else {}


def list_in(holder: object, key: str) -> list[Any]:
    """A single value stands for a list of one."""
    value = holder.get(key) if isinstance(holder, dict) else None
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def markdown_files(folder: Path, confine: Path | None = None) -> list[Path]:
    """At any depth, in order. With `confine`, a link that leads out of it is not followed."""
    found: list[Path] = []
    visited: set[Path] = set()
    for here, below, names in os.walk(folder, followlinks=True):
        real = Path(os.path.realpath(here))
        is_outside = confine is not None and not real.is_relative_to(confine)
        if is_outside or real in visited or len(visited) >= MAX_FOLDERS:
            below.clear()
            continue
        visited.add(real)
        below.sort()
        for path in (Path(here, name) for name in sorted(names) if name.lower().endswith(".md")):
            if confine is None or Path(os.path.realpath(path)).is_relative_to(confine):
                found.append(path)
    return found[:MAX_FILES]
