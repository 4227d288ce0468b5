"""What was typed in the REPL: one entry a line, as a JSON string where it would not fit on one."""

import json
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from crabtalk.config.atomic import replace_file

MAX_ENTRIES = 1000
MAX_ENTRY_BYTES = 100_000
MAX_BYTES = 2 << 20
MIN_MATCH_CHARACTERS = 8


def load(path: Path) -> list[str]:
    """Oldest first."""
    try:
        return [_decoded(line.decode(errors="replace")) for line in _newest(path, MAX_BYTES)]
    except OSError:
        return []


def append(path: Path, entry: str) -> None:
    quoted = entry.startswith('"') or not entry.isprintable()
    line = (json.dumps(entry, ensure_ascii=False) if quoted else entry).encode(errors="replace")
    if len(line) > MAX_ENTRY_BYTES:
        return
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(line + b"\n")
    if path.stat().st_size > MAX_BYTES:
        replace_file(path, b"".join(kept + b"\n" for kept in _newest(path, MAX_BYTES // 2)))


def erase(path: Path, messages: Collection[str]) -> None:
    """Remove the entries that became these messages, alone or with a command or a file's path."""
    if not path.exists():
        return
    parts = [message for message in messages if len(message) >= MIN_MATCH_CHARACTERS]

    def is_erased(line: bytes) -> bool:
        entry = _decoded(line.decode(errors="replace")).strip()
        arguments = entry.partition(" ")[2].strip() if entry.startswith("/") else entry
        return entry in messages or arguments in messages or any(part in entry for part in parts)

    lines = path.read_bytes().splitlines()
    replace_file(path, b"".join(line + b"\n" for line in lines if not is_erased(line)))


def _newest(path: Path, size: int) -> list[bytes]:
    with path.open("rb") as file:
        if path.stat().st_size > size:
            file.seek(-size, os.SEEK_END)
            file.readline()
        return [line for line in file.read().splitlines() if line][-MAX_ENTRIES:]


def _decoded(line: str) -> str:
    if line.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(line))
    return line
