"""The manual's pages, as the tests read them."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md")])


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    role: str
    """What follows the language after the fence: which file a TOML block is."""
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def page_named(name):
    """The one page of that name, in whichever folder of the manual it is."""
    (page,) = DOCS.rglob(name)
    return page


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(*languages):
    return [
        Block(page, token.map[0] + 1, token.info.partition(" ")[2], token.content)
        for page in PAGES
        for token in tokens(page)
        if token.type == "fence" and token.info.partition(" ")[0] in languages
    ]


def each_block(*languages):
    found = blocks(*languages)
    assert found
    return pytest.mark.parametrize("block", found, ids=str)


def inlines(page):
    return [child for token in tokens(page) for child in token.children or ()]


def anchors(page):
    """As GitHub makes them from headings."""
    found, parsed = [], tokens(page)
    for index, token in enumerate(parsed):
        if token.type == "heading_open":
            text = "".join(child.content for child in parsed[index + 1].children)
            found.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    repeats = (
        f"{name}-{found[:i].count(name)}" for i, name in enumerate(found) if name in found[:i]
    )
    return {*found, *repeats}


def tables(page):
    """Each table's rows, the header first, with the heading above it."""
    heading, rows, parsed = "", [], tokens(page)
    for index, token in enumerate(parsed):
        match token.type:
            case "heading_open":
                heading = parsed[index + 1].content
            case "tr_open":
                rows.append([])
            case "th_open" | "td_open":
                rows[-1].append(parsed[index + 1].content)
            case "table_close":
                yield heading, rows
                rows = []
