"""A child process: a download on standard input, its text on standard output."""

import io
import json
import math
import re
import resource
import signal
import sys
from contextlib import suppress

from crabllm.text import decode

MAX_CHARACTERS = 2_000_000
MAX_MEMORY_BYTES = 2 << 30
LOOKS_LIKE_HTML = re.compile(r"\s*(<!--.*?-->\s*)?<(!doctype html|html|head|body)", re.I | re.S)
META_CHARSET = re.compile(
    rb"""<(?:meta[^>]+charset|\?xml[^>]+encoding)\s*=\s*["']?([\w-]+)""", re.I
)
NOT_TEXT = ("image/", "audio/", "video/", "font/")


class Unreadable(Exception):
    """A download has no text that can be read. The message says why."""


def text_of(body: bytes, url: str, media_type: str, charset: str) -> str:
    if body[:1024].lstrip().startswith(b"%PDF-") or (
        media_type == "application/pdf" and b"%PDF-" in body[:1024]
    ):
        return _pdf(body)
    is_media = media_type.startswith(NOT_TEXT) and not media_type.endswith("+xml")
    if not charset and (stated := META_CHARSET.search(body[:4096])):
        charset = stated[1].decode()
    text = "" if is_media else decode(body, charset)
    if is_media or ("\0" in text[:8192] and "html" not in media_type):
        raise Unreadable(f"It is not text or a PDF, but {media_type[:100]}.")
    if not text.strip():
        raise Unreadable("It is empty.")
    unlabelled = media_type in ("application/octet-stream", "application/pdf")
    if "html" in media_type or (unlabelled and LOOKS_LIKE_HTML.match(text[:4096])):
        return _html(text, url)
    return text


def _html(text: str, url: str) -> str:
    from crabtalk.plugins.web.markdown import markdown_of

    markdown = markdown_of(text, url)
    if not markdown:
        raise Unreadable("It has no text. It may need JavaScript, and so a browser.")
    return markdown


def _pdf(body: bytes) -> str:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(body))
    sheets = []
    size = 0
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unreadable("The PDF needs a password.")
    for number, sheet in enumerate(reader.pages, 1):
        if size <= MAX_CHARACTERS and (text := sheet.extract_text().strip()):
            sheets.append(f"## PDF page {number}\n\n{text}")
            size += len(text)
    if not sheets:
        raise Unreadable("The PDF has no text. It may be a scan.")
    return "\n\n".join(sheets)


def main() -> int:
    url, media_type, charset, seconds = json.loads(sys.stdin.buffer.readline())
    signal.alarm(math.ceil(seconds) + 1)  # In case the parent is gone.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    try:
        text = text_of(sys.stdin.buffer.read(), url, media_type, charset)
        code = 0
    except Unreadable as error:
        text = str(error)
        code = 1
    if len(text) > MAX_CHARACTERS:
        text = f"{text[:MAX_CHARACTERS]}\n\n[Cut at {MAX_CHARACTERS:,} characters.]"
    sys.stdout.buffer.write(text.encode(errors="replace"))
    return code


if __name__ == "__main__":
    sys.exit(main())
