"""The `read` tool: text files and folders a page at a time, pictures, PDFs and Word files."""

import asyncio
import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, NamedTuple, TextIO

from msgspec import Meta
from msgspec.structs import replace

from crabtalk.agent.seen import FileView
from crabtalk.guard.exact import open_file
from crabtalk.media.convert import convert, inline
from crabtalk.media.kinds import MAX_FILE_BYTES, UnusableFile, format_of
from crabtalk.plugins.files.text import BOM, open_lines
from crabtalk.sdk import Access, Arguments, Output, ToolContext, ToolError

FOOTER_CHARACTERS = 200
SMALL_FILE_BYTES = 1000
"""`limit` does not cut such a file, since a small model makes up what it was not shown."""


class Read(Arguments, frozen=True):
    """Read a text file, picture, PDF or .docx, or list a folder. A long file comes in parts."""

    path: str
    offset: Annotated[int, Meta(ge=0, le=10**9, description="The first line, from 1.")] = 1
    limit: Annotated[int, Meta(ge=0, le=10**9, description="The most lines.")] = 0

    def access(self, context: ToolContext) -> Access:
        return Access("read", str(context.path(self.path)))


class Page(NamedTuple):
    """What one call shows of a file or a folder."""

    text: str
    last_whole_line: int | None
    """The last line before one that is cut or left out, or None if the rest is all there."""


async def read(call: Read, context: ToolContext) -> str | Output:
    path = context.path(call.path)
    room = context.result_limit - FOOTER_CHARACTERS
    if path.is_dir():
        return await asyncio.to_thread(_listing, path, call, room)
    if document := await asyncio.to_thread(_bytes_to_convert, path):
        found = await _open_document(path, document, context.output_dir)
        if isinstance(found, Output):
            return found
        page, _ = await asyncio.to_thread(_text, found, call, room)
    else:
        if path.is_file() and path.stat().st_size <= SMALL_FILE_BYTES:
            call = replace(call, limit=0)
        page, digest = await asyncio.to_thread(_text, path, call, room)
        context.note_seen(FileView(str(path), digest, max(call.offset, 1), page.last_whole_line))
    return page.text.removeprefix(BOM) or "(an empty file)"


def _listing(folder: Path, call: Read, room: int) -> str:
    names = sorted(
        f"{entry.name}/\n" if entry.is_dir() else f"{entry.name}\n" for entry in folder.iterdir()
    )
    return _page(iter(names), call, room).text or "(an empty folder)"


def _text(path: Path, call: Read, room: int) -> tuple[Page, str]:
    """The page, and the digest of the file."""
    file, digest = open_lines(path)
    with file:
        return _page(_lines(file, room), call, room), digest


def _page(lines: Iterator[str], call: Read, room: int) -> Page:
    first = max(call.offset, 1)
    longest = room
    skipped = sum(1 for _ in islice(lines, first - 1))
    shown: list[str] = []
    has_more = False
    for line in lines:
        room -= len(line)
        if shown and (room < 0 or len(shown) == call.limit):
            has_more = True
            break
        shown.append(line)
    if not shown and first > 1:
        raise ToolError(f"offset={first} is past the end: there are {skipped} lines.")
    text = "".join(shown)
    last = first + len(shown) - 1
    if has_more:
        text += f"[Lines {first}-{last}. Go on with offset={last + 1}.]"
    if shown and len(shown[0]) > longest:  # A line that was cut fills a page alone.
        return Page(text, first - 1)
    return Page(text, last if has_more else None)


def _lines(file: TextIO, longest: int) -> Iterator[str]:
    while line := file.readline(longest):
        dropped = 0
        rest = line
        while not rest.endswith("\n") and (rest := file.readline(1 << 20)):
            dropped += len(rest.rstrip("\n"))
        if dropped:
            line += f" [{dropped} more characters on this line]"
        yield f"{line}\n" if dropped or (rest and rest is not line) else line


async def _open_document(path: Path, data: bytes, folder: Path) -> Path | Output:
    """A picture, or a file with the text. A document's is kept in `folder` for its later parts."""
    folder.mkdir(parents=True, exist_ok=True)
    text = folder.resolve() / f"document-{hashlib.sha256(data).hexdigest()[:16]}.txt"
    if text.exists():
        return text
    with TemporaryDirectory(dir=folder) as scratch:
        # The converter gets a copy, since by now the path may lead to another file.
        work = Path(scratch)
        await asyncio.to_thread((work / "source").write_bytes, data)
        try:
            converted = await convert(work / "source", work)
        except UnusableFile as error:
            raise ToolError(f"{path} {error}") from None
        if converted.images:
            picture = inline(work / converted.images[0], "image", path.name)
            return Output(f"A picture, {converted.summary}.", media=(picture,))
        if converted.summary:
            with (work / converted.text).open("a") as file:
                file.write(f"\n\n[{converted.summary}]")
        return (work / converted.text).replace(text)


def _bytes_to_convert(path: Path) -> bytes:
    """Empty for what can be read as it is."""
    if not path.is_file():
        return b""
    with open_file(path) as file:
        start = file.read(1024)
        if format_of(start).kind not in ("image", "pdf", "word"):
            return b""
        data = start + file.read(MAX_FILE_BYTES)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is not text, and is over 50 MiB. Make a smaller copy to read.")
    return data
