"""Every link inside the manual leads somewhere, and every page can be reached."""

from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.manual import DOCS, PAGES, ROOT, anchors, inlines


def links(page):
    for token in inlines(page):
        if token.type in ("link_open", "image"):
            address = urlsplit(token.attrs.get("href") or token.attrs["src"])
            if not address.scheme:
                target = page.parent / unquote(address.path) if address.path else page
                yield target.resolve(), address.fragment


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_table_of_pages_lists_every_page():
    table = (DOCS / "README.md").resolve()
    assert table in {target for target, _ in links(ROOT / "README.md")}
    listed = {table, *(target for target, _ in links(table))}
    assert not {page.resolve() for page in DOCS.rglob("*.md")} - listed
