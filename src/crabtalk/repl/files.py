"""The files that a message names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

MEDIA = re.compile(
    r".*\.(png|jpe?g|gif|webp|bmp|tiff?|heic|avif|pdf|docx|ogg|opus|mp3|wav|m4a|flac"
    r"|mp4|m4v|mov|webm|mkv|avi|3gp|flv)",
    re.IGNORECASE,
)
# As terminals write a dropped file: in quotes, or with its spaces escaped.
WORD = re.compile(r"""(?<!\S)(?:'([^'\n]+)'|"([^"\n]+)"|((?:\\.|\S)+))""")


def files_named(text: str, pastes: Sequence[str], cwd: Path) -> list[Path]:
    """Media wherever it is named; any other file after an `@`, or as a full path by itself.

    A path in a sentence is often only talked about. The agent can read it, under the rules.
    """
    found = [_file(word.rstrip(".,;:!?)"), cwd) for word in _words(text)]
    found = [path for path in found if path and MEDIA.fullmatch(path.name)]
    found += _mentioned(text, pastes, cwd)
    for alone in (text, *(paste for paste in pastes if paste in text)):
        for words in ([alone.strip()], _words(alone)):
            full = all(word.startswith(("/", "~/", "file://")) for word in words)
            if not full:
                continue
            paths = [_file(word, cwd) for word in words]
            if all(paths):
                found += paths
    return [path for path in dict.fromkeys(found) if path]


def _mentioned(text: str, pastes: Sequence[str], cwd: Path) -> list[Path]:
    """Hidden files too, since the user asked. An `@` in a paste is somebody else's."""
    for paste in filter(None, pastes):
        text = re.sub(rf"(?<!@){re.escape(paste)}", " ", text)
    found = []
    for word in (word[1:] for word in _words(text) if word.startswith("@")):
        for name in (word, word.rstrip(".,;:!?)")):
            path = _path(name, cwd)
            if os.path.isfile(path) and path.stat().st_size:  # noqa: PTH113
                found.append(path)
                break
    return found


def _words(text: str) -> list[str]:
    words = []
    for single_quoted, double_quoted, bare in WORD.findall(text):
        if bare:
            words.append(re.sub(r"\\(.)", r"\1", bare))
        else:
            words.append(single_quoted or double_quoted)
    return words


def _path(name: str, cwd: Path) -> Path:
    return cwd / (Path.home() / name[2:] if name.startswith("~/") else name)


def _file(word: str, cwd: Path) -> Path | None:
    name = unquote(word.removeprefix("file://")) if word.startswith("file://") else word
    path = _path(name, cwd)
    # Keys live in dotfiles.
    hidden = any(part.startswith(".") and part != ".." for part in path.parts)
    return path if not hidden and os.path.isfile(path) else None  # noqa: PTH113
