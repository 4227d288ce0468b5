"""The secrets in projects' `.env` files. Programs may read them, but no model may see them."""

import io
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from crabllm.text import decode
from crabtalk.guard.finder import FileFinder
from crabtalk.guard.secrets import MASK, PASSWORD_IN_URL, SECRET_NAME, is_distinctive, spellings

ENV_FILE = re.compile(r"\.env([._-].*)?|.+\.env|\.envrc|\.flaskenv|\.dev\.vars", re.IGNORECASE)
TEMPLATE = re.compile(r"example|sample|template|\.dist$|defaults", re.IGNORECASE)
TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{20})[\w+=:.-][\w+/=:.-]*")
"""A value that is a secret under any name: it has twenty letters and digits in a row."""
SURELY_SECRET_NAME = re.compile(r"PASS|SECRET|PWD", re.IGNORECASE)
ORDINARY_VALUE = re.compile(
    r"true|false|yes|no|on|off|none|null"
    r"|\$\{?\w+\}?"  # Another variable.
    r"|~?\.{0,2}/\S*\.\w+"  # A file.
    r"|https?://(localhost|127\.0\.0\.1)(:\d+)?[a-z/]*",  # The project's own server.
    re.IGNORECASE,
)
BESIDE_ITS_NAME = ("{}={}", '{}="{}"', "{}: {}", "{}: '{}'", '{}": "{}"', "{}': '{}'")
"""How shells, YAML, JavaScript, JSON and Python print a variable with its value."""
MAX_FILE_BYTES = 1 << 20
MAX_FILES = 1000
MIN_LINE_CHARS = 16

Stamp = tuple[int, int, int]


class EnvFiles:
    """The `.env` files that the daemon has come across, and what to mask for each."""

    def __init__(self) -> None:
        self._files: OrderedDict[Path, tuple[Stamp, dict[str, str]]] = OrderedDict()
        self._lock = threading.Lock()
        self.masks: dict[str, str] = {}
        """Each text with what is shown in its place. It is replaced whenever it changes."""

    def search(self, folders: Iterable[Path]) -> None:
        """Take in the files in these trees. It blocks."""
        self.read(str(path) for folder in folders for path in _finder(folder).find())

    def read(self, paths: Iterable[str]) -> None:
        """Take in those among these that are such files, and are new or have changed."""
        for path in map(Path, filter(is_env_file, paths)):
            with suppress(OSError):
                if path.is_file():
                    self._read(path)

    def _read(self, path: Path) -> None:
        status = path.stat()
        stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
        known, masks = self._files.get(path, (None, {}))
        if stamp == known:
            return
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES)
        found = dict(_masks_in(decode(content)))
        if b"\0" in content:  # UTF-16, which `cat` prints with a NUL between the letters.
            found |= {"\0".join(secret): mask for secret, mask in found.items()}
        with self._lock:
            # A value that has been replaced may still be in a backup, or in git's history.
            self._files[path] = stamp, masks | found
            self._files.move_to_end(path)
            if len(self._files) > MAX_FILES:
                self._files.popitem(last=False)
            self.masks = {k: v for _, masks in self._files.values() for k, v in masks.items()}


def is_env_file(path: str) -> bool:
    name = path.rpartition("/")[2]
    return bool(ENV_FILE.fullmatch(name)) and not TEMPLATE.search(name)


@lru_cache(maxsize=64)
def _finder(folder: Path) -> FileFinder:
    return FileFinder(folder, is_env_file)


def _masks_in(text: str) -> Iterator[tuple[str, str]]:
    from dotenv.parser import parse_stream

    # A key that is commented out is still a key.
    uncommented = re.sub(r"(?m)^[ \t]*#+[ \t]*(?=(export )?\w+=[^\n]*$)", "", text)
    for binding in (b for each in {text, uncommented} for b in parse_stream(io.StringIO(each))):
        if binding.key and binding.value:
            yield from _masks_for(binding.key, binding.value, binding.original.string.strip())


def _masks_for(name: str, value: str, line: str) -> Iterator[tuple[str, str]]:
    for match in PASSWORD_IN_URL.finditer(value):
        yield f":{match[1]}@", f":{MASK}@"
        if is_distinctive(match[1]):
            yield match[1], MASK
    if not _is_secret(name, value):
        return
    if is_distinctive(value):
        parts = [part for part in value.splitlines() if len(part) >= MIN_LINE_CHARS]
        parts = [part for part in parts if not part.startswith("-----")]
        yield from ((text, MASK) for text in spellings([value, *parts]))
    else:
        # Such a value would match ordinary text, so it is masked only beside its name.
        for form in BESIDE_ITS_NAME:
            yield form.format(name, value), form.format(name, MASK)
    # The line as it is written, in case its quotes or escapes spell the value in another way.
    assignment = line[line.find(name) :]
    start, found, _ = assignment.partition("=")
    if found and "\n" not in assignment and not (is_distinctive(value) and value in assignment):
        yield assignment, f"{start}={MASK}"


def _is_secret(name: str, value: str) -> bool:
    if ORDINARY_VALUE.fullmatch(value):
        return False
    if value.isdecimal():
        return bool(SURELY_SECRET_NAME.search(name)) and len(value) >= 4
    return bool(SECRET_NAME.search(name) or TOKEN.fullmatch(value))
