"""Tell new code from old where the version is the same, as after `git pull`."""

import os
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]


@cache
def last_modified_ms() -> int:
    """When this process's code last changed, in milliseconds since 1970. Ask early: it is kept."""
    newest = 0
    folders = [str(ROOT / "crabtalk"), str(ROOT / "crabllm")]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.name.endswith(".py") and entry.is_file():
                    newest = max(newest, entry.stat().st_mtime_ns)
                elif entry.name != "__pycache__" and entry.is_dir():
                    folders.append(entry.path)
    return newest // 1_000_000
