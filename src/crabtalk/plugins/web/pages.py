"""A URL's text, a page at a time."""

import asyncio
import json
import sys
import time
from dataclasses import dataclass

from crabtalk.plugins.web.addresses import FetchPolicy, with_scheme
from crabtalk.plugins.web.download import MAX_BYTES, Download, NeedsPermissionCheck, download
from crabtalk.sdk import ToolError

PAGE_CHARACTERS = 20_000
FOOTER_CHARACTERS = 300
MAX_CACHED_DOCUMENTS = 8
CACHE_TTL_S = 900


@dataclass(frozen=True)
class Document:
    """A page's text, and when it was fetched."""

    text: str
    fetched: float


class PageReader:
    """Keeps the latest long documents, so that a later page continues the same text."""

    def __init__(self) -> None:
        self._cache: dict[tuple[str, FetchPolicy], Document] = {}
        self._extracting = asyncio.Semaphore(2)

    async def read(self, url: str, page: int, policy: FetchPolicy, limit: int) -> str:
        url = with_scheme(url)
        document = self._cache.pop((url, policy), None)
        if not document or page == 1 or time.monotonic() - document.fetched > CACHE_TTL_S:
            try:
                got = await download(url, policy)
            except NeedsPermissionCheck as redirect:
                return f"Not fetched: it leads to {redirect}, which a permission rule names."
            async with self._extracting:
                text = await _extracted(got, policy.seconds)
            source = f"Source: {got.url}\n\n" if got.url != url else ""
            document = Document(source + text, time.monotonic())
        pages = paginate(document.text, max(200, min(PAGE_CHARACTERS, limit - FOOTER_CHARACTERS)))
        if len(pages) > 1:
            self._cache[url, policy] = document
            self._cache = dict(list(self._cache.items())[-MAX_CACHED_DOCUMENTS:])
        if not 1 <= page <= len(pages):
            raise ToolError(f"There is no page {page}: the last is {len(pages)}.")
        if len(pages) == 1:
            return pages[0]
        onward = f" Pass page={page + 1} for the next." if page < len(pages) else ""
        return f"{pages[page - 1]}\n[Page {page} of {len(pages)}.{onward}]"


def paginate(text: str, size: int) -> list[str]:
    """Cut after a paragraph, a line or a word, where one ends in the page's second half."""
    pages = []
    start = 0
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
    cut = ""
    if got.is_cut:
        cut = f"It is over {MAX_BYTES >> 20} MiB, and only that much was downloaded."
    if child.returncode:
        raise ToolError(f"{text or 'It is damaged, or too complex to read.'} {cut}".strip())
    return f"[{cut}]\n\n{text}" if cut else text
