"""Open text files, and keep what `read` does not show of them: encoding, BOM and line endings."""

import codecs
import hashlib
import io
import re
from collections import Counter
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TextIO

from msgspec import Struct

from crabllm.text import decode, encoding_of
from crabtalk.guard.exact import open_file
from crabtalk.sdk import ToolError

BOM = "\ufeff"
NEWLINE = re.compile(r"\r\n|\n|\r")
MAX_LOADED_BYTES = 16 << 20
SNIFFED_BYTES = 8192
CONVERT_ADVICE = "If the user agrees, convert the file to UTF-8 first, for example with iconv."


class TextFile(Struct, frozen=True):
    """A file's text, and how to store new text in the same form."""

    path: Path
    text: str = ""
    """Without the BOM. Bytes that fit no character are lone surrogates, which `encode` restores."""
    encoding: str = "utf-8"
    bom: str = ""
    digest: str = ""
    """Of its bytes. Empty if the file does not exist."""

    @classmethod
    def load(cls, path: Path) -> "TextFile":
        """Refuses a file whose text would not give the same bytes again."""
        with _open_text(path) as file:
            data = _read_up_to_limit(file)
        if len(data) > MAX_LOADED_BYTES:
            raise ToolError(f"{path} is over 16 MiB, too large to change. Use the shell.")
        encoding = _keeping_bom(encoding_of(data), data)
        try:
            text = data.decode(encoding, _errors(encoding))
            is_exact = text.encode(encoding, _errors(encoding)) == data
        except UnicodeError:
            is_exact = False
        if not is_exact:
            raise ToolError(f"{path} cannot be saved again as {encoding}. {CONVERT_ADVICE}")
        bom = BOM if text.startswith(BOM) else ""
        return cls(path, text.removeprefix(BOM), encoding, bom, digest_of(data))

    def encode(self, text: str) -> bytes:
        try:
            return (self.bom + text).encode(self.encoding, _errors(self.encoding))
        except UnicodeEncodeError as error:
            raise ToolError(
                f"Nothing was changed: {self.path} is stored as {self.encoding}, which has no "
                f"{error.object[error.start]!r}. Use other characters. {CONVERT_ADVICE}"
            ) from None

    def with_line_endings(self, text: str) -> str:
        """A line that the file has keeps its ending, and a new one gets the most common."""
        endings = NEWLINE.findall(self.text)
        if not endings or "\r" in text:  # Then the model has chosen the endings itself.
            return text
        usual = Counter(endings).most_common(1)[0][0]
        known = dict(zip(NEWLINE.split(self.text), endings, strict=False))
        *lines, last = text.split("\n")
        return "".join(line + known.get(line, usual) for line in lines) + last


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def open_lines(path: Path) -> tuple[TextIO, str]:
    """The file's lines, and the digest of its bytes unless it is too large to load."""
    file = _open_text(path)
    data = _read_up_to_limit(file)
    if len(data) > MAX_LOADED_BYTES:
        file.seek(0)
        return io.TextIOWrapper(file, encoding_of(data), errors="replace"), ""
    file.close()
    return io.StringIO(decode(data), newline=None), digest_of(data)


def _read_up_to_limit(file: BinaryIO) -> bytes:
    """And one byte more. It takes two reads, since a read first makes room for all it asks for."""
    start = file.read(SNIFFED_BYTES)
    if len(start) < SNIFFED_BYTES:
        return start
    return start + file.read(MAX_LOADED_BYTES + 1 - SNIFFED_BYTES)


def _open_text(path: Path) -> BinaryIO:
    """Refuses what is not text."""
    if not path.is_file():
        if path.exists():
            raise ToolError(f"{path} is not a regular file.")
        nearby = islice(path.parent.iterdir(), 5000) if path.parent.is_dir() else ()
        alike = get_close_matches(path.name, [entry.name for entry in nearby], n=3)
        hint = f" Similar names there: {', '.join(alike)}." if alike else ""
        raise ToolError(f"{path} does not exist.{hint}")
    file = open_file(path)
    start = file.read(SNIFFED_BYTES)
    if b"\0" in start and "\0" in decode(start):
        file.close()
        raise ToolError(f"{path} is a binary file of {path.stat().st_size} bytes, not text.")
    file.seek(0)
    return file


def _keeping_bom(encoding: str, data: bytes) -> str:
    """These codecs drop the BOM, and write one in this machine's byte order."""
    if encoding in ("utf-16", "utf-32"):
        return f"{encoding}-le" if data.startswith(codecs.BOM_LE) else f"{encoding}-be"
    return encoding.removesuffix("-sig")


def _errors(encoding: str) -> str:
    """Bytes that are not valid in the encoding come back out unchanged."""
    return "surrogatepass" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
