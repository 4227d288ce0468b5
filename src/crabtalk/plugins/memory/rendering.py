"""An entry as a model sees it. There are few forms, so that `forget` can take back each one."""

import html
import re

from crabtalk.index import words
from crabtalk.plugins.memory.entry import MAX_DESCRIPTION_CHARACTERS, Entry

EXCERPT_CHARACTERS = 1000
DISTINCTIVE_CHARACTERS = 16
"""A text this long is taken out of prompts wherever it stands. A shorter one may be a chance."""
OUR_TAGS = re.compile(r"<(?=\s*/?\s*(memory|context)\b)", re.IGNORECASE)


def full(entry: Entry) -> str:
    return _block(entry, entry.content)


def brief(entry: Entry, query: str) -> str:
    """The whole of a short entry, and of a long one the part that best fits `query`."""
    if len(entry.content) <= EXCERPT_CHARACTERS:
        return full(entry)
    return _block(entry, words.best_chunk(words.chunks(entry.content, EXCERPT_CHARACTERS), query))


def within_bytes(blocks: list[str], room: int) -> list[str]:
    """The first block, and those after it that fit in `room` bytes. None is ever cut."""
    kept: list[str] = []
    for block in blocks:
        size = len(block.encode())
        if size <= room or not kept:
            kept.append(block)
            room -= size
    return kept


def every_form(entry: Entry) -> list[str]:
    parts = words.chunks(entry.content, EXCERPT_CHARACTERS)
    return [full(entry), *(_block(entry, part) for part in parts)]


def raw_texts(entry: Entry) -> list[str]:
    """The entry's texts without tags, as they stand in the call that saved it."""
    return [t for t in (entry.content, entry.description) if len(t) >= DISTINCTIVE_CHARACTERS]


def escape_tags(text: str) -> str:
    """`text`, unable to close the tags that mark it as data."""
    return OUR_TAGS.sub("&lt;", text)


def _block(entry: Entry, content: str) -> str:
    flags = ""
    if entry.untrusted:
        flags += ' source="untrusted"'
    if content != entry.content:
        flags += ' excerpt="true"'
    text = "\n".join(filter(None, [entry.description[:MAX_DESCRIPTION_CHARACTERS], content]))
    return f'<memory name="{html.escape(entry.name)}"{flags}>\n{escape_tags(text)}\n</memory>'
