"""Text that a person wrote, whatever their editor or system made of it."""

import re
from pathlib import Path

MAX_FILE_BYTES = 1 << 20


class Unreadable(Exception):
    """A file cannot be read as text. The message says why, and what to do."""


def utf8(text: str) -> str:
    """`text` without what UTF-8 cannot hold, such as a file name's stray bytes."""
    return text.encode(errors="replace").decode()


def read_text(path: Path) -> str:
    """Raises `Unreadable`."""
    from crabllm.text import decode  # Every command imports this module, and few read a file.

    try:
        if not path.is_file():
            raise Unreadable("it is not a regular file, or is a link that leads nowhere.")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror}).") from None
    if len(data) > MAX_FILE_BYTES:
        raise Unreadable("it is over 1 MiB. Split it into smaller files.")
    text = decode(data)
    if "\0" in text:
        raise Unreadable("it is not text. Save it as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text).rstrip("\x1a")
