"""What a file is, by its first bytes: names are often wrong, or missing."""

import re
from typing import Literal, NamedTuple

from msgspec import Struct

MAX_FILE_BYTES = 50 << 20
Kind = Literal["image", "pdf", "office", "audio", "video", "text"]


class UnusableFile(Exception):
    """A file cannot be given to a model. The message says why, and what to do."""


class Format(NamedTuple):
    """A file's kind, and for sound and video its container."""

    kind: Kind
    suffix: str = ""


class Converted(Struct):
    """What the converter has put in its folder."""

    text: str = ""
    images: tuple[str, ...] = ()
    sound: str = ""
    summary: str = ""
    problem: str = ""


SIGNATURES = {
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|II\*\0|MM\0\*": Format("image"),
    rb"....ftyp(hei[cx]|mif1|avif)": Format("image"),
    rb"(\xef\xbb\xbf)?\s*%PDF-": Format("pdf"),
    rb"PK\x03\x04": Format("office"),
    rb"OggS\0": Format("audio", "ogg"),
    rb"RIFF....WAVE": Format("audio", "wav"),
    rb"fLaC": Format("audio", "flac"),
    rb"ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]": Format("audio", "mp3"),
    rb"\xff[\xf1\xf9]|#!AMR|\x02?#!SILK": Format("audio"),  # None that a model hears.
    rb"\0...ftypM4[AB]": Format("audio", "m4a"),
    rb"\0...(ftyp|moov|mdat|wide)": Format("video", "mp4"),
    rb"\x1aE\xdf\xa3": Format("video", "webm"),
    rb"RIFF....AVI ": Format("video", "avi"),
    rb"FLV\x01": Format("video", "flv"),
}


SOUND_ONLY = {".m4a": Format("audio", "m4a"), ".weba": Format("audio", "webm")}
"""Phones and browsers record sound in video's containers, and only the name says so."""


def format_of(start: bytes) -> Format:
    """Anything unknown is taken for text, until it proves not to be."""
    matching = (found for mark, found in SIGNATURES.items() if re.match(mark, start, re.DOTALL))
    return next(matching, Format("text"))
