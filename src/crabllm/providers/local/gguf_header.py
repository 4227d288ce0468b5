"""The context length in a GGUF file's header. The `gguf` package takes seconds to get there."""

import os
import struct
from pathlib import Path
from typing import BinaryIO

STRING, ARRAY = 8, 9
SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
MAX_KEY_BYTES = 65_535


def trained_window(path: Path) -> int | None:
    """Raises `ValueError` for a file that is not GGUF."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError("not GGUF")
        try:
            file.seek(12, os.SEEK_CUR)  # The version and the number of tensors.
            for _ in range(_number(file, "Q")):
                key = file.read(min(_number(file, "Q"), MAX_KEY_BYTES))
                kind = _number(file, "I")
                if key.endswith(b".context_length") and key.count(b".") == 1:
                    return _number(file, SCALARS[kind])
                _skip(file, kind)
        except (struct.error, KeyError, OverflowError, OSError, RecursionError):
            raise ValueError("a damaged header") from None
    return None


def _number(file: BinaryIO, code: str) -> int:
    return int(struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0])


def _skip(file: BinaryIO, kind: int, count: int = 1) -> None:
    if kind not in (STRING, ARRAY):
        file.seek(struct.calcsize(SCALARS[kind]) * count, os.SEEK_CUR)
        return
    for _ in range(count):
        if kind == STRING:
            file.seek(_number(file, "Q"), os.SEEK_CUR)
        else:
            _skip(file, _number(file, "I"), _number(file, "Q"))
