"""An entry's file: front matter read by line, as CrabTalk reads it, and then Markdown."""

import json
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from crabtalk.config.text import read_text, utf8

MAX_NAME_CHARACTERS = 200
MAX_DESCRIPTION_CHARACTERS = 500
FENCE = re.compile(r"(-{3,}|\.{3})\s*")
FIELD = re.compile(r"\s*(name|description|untrusted|pinned)\s*:(.*)", re.IGNORECASE)
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
ANY_FIELD = re.compile(r"\s*[\w-]+\s*:")


class Entry(Struct, frozen=True, omit_defaults=True):
    """One remembered fact."""

    name: str
    description: str = ""
    content: str = ""
    untrusted: bool = False
    """Saved after web content, an MCP result or a guest's words had entered the session."""
    other: tuple[str, ...] = ()
    """Lines of the front matter that mean nothing to us, and that a rewrite keeps."""
    pinned: bool = False
    """Part of the profile, which is always in the owner's prompt."""

    def encode(self) -> bytes:
        fields = [
            f"name: {_format_value(self.name)}",
            f"description: {_format_value(self.description)}",
        ]
        if self.untrusted:
            fields.append("untrusted: true")
        if self.pinned:
            fields.append("pinned: true")
        return "\n".join(["---", *fields, *self.other, "---", "", self.content, ""]).encode()


def normalised_name(name: str) -> str:
    """`Coffee order` and `coffee-order` are one entry; `C notes` and `C++ notes` are two."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_-]+", "-", folded).strip("-") or folded


def slug(name: str) -> str:
    short = re.sub(r"[\W_]+", "-", name.lower()).encode()[:120].decode(errors="ignore")
    return short.strip("-") or "entry"


def read_entry(path: Path) -> Entry:
    """Raises `Unreadable`. Without a name in its front matter, an entry is named as its file."""
    header, body = _split_front_matter(COLOUR.sub("", read_text(path)).strip().split("\n"))
    fields: dict[str, str] = {}
    other: list[str] = []
    key = ""
    for line in header:
        indented = line[:1].isspace()
        field = FIELD.fullmatch(line)
        if field and not (indented and (other or field[1].lower() in fields)):
            key = field[1].lower()
            fields[key] = field[2]
        elif key and indented:
            fields[key] = f"{re.sub(r'^ *[|>][+-]? *$', '', fields[key])} {line}"
        elif line.strip():
            key = ""
            other.append(line)
    return Entry(
        name=(_parse_value(fields.get("name", "")) or utf8(path.stem))[:MAX_NAME_CHARACTERS],
        description=_parse_value(fields.get("description", "")),
        content="\n".join(body).strip("\n").rstrip(),
        untrusted=_parse_value(fields.get("untrusted", "false")).lower() not in ("false", "no"),
        other=tuple(other),
        pinned=_parse_value(fields.get("pinned", "")).lower() in ("true", "yes", "on", "1"),
    )


def _split_front_matter(lines: list[str]) -> tuple[list[str], list[str]]:
    fenced = bool(FENCE.fullmatch(lines[0]))
    rest = lines[1:] if fenced else lines
    first = next((line for line in rest if line.strip() and not line.startswith("#")), "")
    close = next((at for at, line in enumerate(rest) if FENCE.fullmatch(line.strip())), None)
    if fenced and close is not None:
        header = rest[:close]
        # With its closing line lost, a rule further down would turn the text into front matter.
        gap = next((at for at, line in enumerate(header) if at and not line.strip()), close)
        after = (line for line in header[gap:] if line.strip() and not line[0].isspace())
        if (not header or ANY_FIELD.match(first)) and all(map(ANY_FIELD.match, after)):
            return header, rest[close + 1 :]
    end = next((at for at, line in enumerate(rest) if not FIELD.fullmatch(line)), len(rest))
    if end and (fenced or end == close):
        body_start = end + 1 if end == close else end
        return rest[:end], rest[body_start:]
    return [], lines


def _parse_value(written: str) -> str:
    text = " ".join(written.split())
    if len(text) > 1 and text[0] == text[-1] == '"':
        with suppress(ValueError):
            return " ".join(utf8(json.loads(text)).split())
    if re.fullmatch(r"'([^']|'')*'", text):
        return text[1:-1].replace("''", "'")
    return text


def _format_value(value: str) -> str:
    return value if _parse_value(value) == value else json.dumps(value, ensure_ascii=False)
