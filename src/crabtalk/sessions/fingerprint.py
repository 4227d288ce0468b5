"""Text that must leave every prompt, known by a fingerprint so that it is not stored again."""

import hashlib
import json
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

PLACEHOLDER = "[forgotten]"
MIN_CHARACTERS = 8


class Fingerprint(Struct, frozen=True, array_like=True):
    """Enough to recognise a text without holding it: its start, length and hash."""

    start: str
    length: int
    digest: str


def fingerprints(texts: Iterable[str]) -> tuple[Fingerprint, ...]:
    """Of each text as it is, and as it stands inside a call's JSON arguments. Longest first."""
    plain = [text for text in texts if len(text) >= MIN_CHARACTERS]
    forms = {
        json.dumps(text, ensure_ascii=escaped)[1:-1] for text in plain for escaped in (True, False)
    }
    ordered = sorted({*plain, *forms}, key=lambda text: (-len(text), text))
    return tuple(Fingerprint(text[:2], len(text), _digest(text)) for text in ordered)


def without(text: str, prints: Sequence[Fingerprint]) -> str:
    for start, length, digest in map(msgspec.structs.astuple, prints):
        at = text.find(start)
        while 0 <= at <= len(text) - length:
            if _digest(text[at : at + length]) == digest:
                text = text[:at] + PLACEHOLDER + text[at + length :]
            at = text.find(start, at + 1)
    return text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
