"""Refuse what a later release has stored. docs/home.md lists the formats."""

import json
from pathlib import Path
from typing import Any


class NewerFormat(OSError):
    """A file was written in a format that only a later release can read."""

    def __init__(self, path: Path, fields: dict[str, Any]) -> None:
        super().__init__(f"{path} was written by a newer crabtalk. Upgrade to open it")
        self.fields = fields


def refuse_newer(path: Path, known: int = 1, data: bytes | None = None) -> None:
    """For a JSON object with a `format`. One that is missing or damaged is left to its reader."""
    try:
        fields = json.loads(path.read_bytes() if data is None else data)
        is_newer = fields["format"] > known
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return
    if is_newer:
        raise NewerFormat(path, fields)
