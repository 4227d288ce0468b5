"""A URL's text, a page at a time."""

import asyncio
import json
import sys
import time
from dataclasses import dataclass

from crabtalk.plugins.web.addresses import Reach, completed
from crabtalk.plugins.web.download import MAX_BYTES, Download, NeedsJudging, download
from crabtalk.sdk import ToolError

PAGE_CHARACTERS = 20_000
ROOM_FOR_FOOTER = 300
KEPT_DOCUMENTS = 8
KEPT_SECONDS = 900


@dataclass(frozen=True)
class Document:
    text: str
    fetched: float


class Pages:
    """Keeps the latest long documents, so that a later page continues the same text."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, Reach], Document] = {}
        self._extracting = asyncio.Semaphore(2)

    async def read(self, url: str, page: int, reach: Reach, limit: int) -> str:
        url = completed(url)
        document = self._kept.pop((url, reach), None)
        if not document or page == 1 or time.monotonic() - document.fetched > KEPT_SECONDS:
            try:
                got = await download(url, reach)
            except NeedsJudging as redirect:
                return f"Not fetched: it leads to {redirect}, which a permission rule names."
            async with self._extracting:
                text = await _extracted(got, reach.seconds)
            source = f"Source: {got.url}\n\n" if got.url != url else ""
            document = Document(source + text, time.monotonic())
        pages = paginate(document.text, max(200, min(PAGE_CHARACTERS, limit - ROOM_FOR_FOOTER)))
        if len(pages) > 1:
            self._kept[url, reach] = document
            self._kept = dict(list(self._kept.items())[-KEPT_DOCUMENTS:])
        if not 1 <= page <= len(pages):
            raise ToolError(f"There is no page {page}: the last is {len(pages)}.")
        if len(pages) == 1:
            return pages[0]
        onward = f" Pass page={page + 1} for the next." if page < len(pages) else ""
        return f"{pages[page - 1]}\n[Page {page} of {len(pages)}.{onward}]"


def paginate(text: str, size: int) -> list[str]:
    """Cut after a paragraph, a line or a word, where one ends in the page's second half."""
    pages, start = [], 0
    while len(text) - start > size:
        breaks = (text.rfind(gap, start + size // 2, start + size) for gap in ("\n\n", "\n", " "))
        end = next((at + 1 for at in breaks if at >= 0), start + size)
        pages.append(text[start:end])
        start = end
    return [*pages, text[start:]]


async def _extracted(got: Download, seconds: float) -> str:
    """In a child process: the readers are large, and a document can make them run for ever."""
    child = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "crabtalk.plugins.web.extract"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        cwd="/",
    )
    head = json.dumps([got.url, got.media_type, got.charset, seconds]).encode()
    try:
        async with asyncio.timeout(seconds):
            output, _ = await child.communicate(head + b"\n" + got.body)
    except TimeoutError:
        raise ToolError(f"Its text could not be read in {seconds:g} s.") from None
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()
    text = output.decode()
    cut = f"It is over {MAX_BYTES >> 20} MiB, and only that much was downloaded." * got.is_cut
    if child.returncode:
        raise ToolError(f"{text or 'It is damaged, or too complex to read.'} {cut}".strip())
    return f"[{cut}]\n\n{text}" if cut else text
