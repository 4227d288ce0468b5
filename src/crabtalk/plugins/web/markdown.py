"""A page's own content as Markdown, without the site around it."""

import re
from contextlib import suppress
from copy import deepcopy
from typing import cast
from urllib.parse import urldefrag, urljoin

import lxml.html
from lxml.html import HtmlElement
from markdownify import markdownify

INVISIBLE_XPATH = (
    "//script | //style | //template | //svg | //iframe | //button | //select | //body//*[@hidden]"
)
BOILERPLATE_XPATH = (
    ".//nav | .//*[@role='navigation' or @role='banner' or @role='contentinfo' or @role='dialog']"
    " | (.//header | .//footer | .//aside)[not(ancestor::main or ancestor::article)]"
)
MIN_ARTICLE_CHARACTERS = 500


def markdown_of(html: str, url: str) -> str:
    """Empty if the page has no text."""
    parser = lxml.html.HTMLParser(encoding="utf-8", remove_comments=True)
    page = lxml.html.document_fromstring(html.encode(errors="replace"), parser)
    title = " ".join((page.findtext("head/title") or "").split())
    onward = _meta_refresh_target(page, url)
    _drop(page, INVISIBLE_XPATH)
    _complete_links(page, url)
    marked = _find(page, "//main | //*[@role='main']") or _find(page, "//article")
    marked = [part for part in marked if part.text_content().strip()]
    # Guessing which part is the content loses code and lists of links, so it comes last.
    text = ""
    if not marked and not _find(page, "//pre"):
        text = _guess_content(deepcopy(page))
    if len(text) < MIN_ARTICLE_CHARACTERS:
        text = _to_markdown(marked[0] if len(marked) == 1 else next(page.iter("body"), page))
    if onward:
        text = f"{text}\n\nIt leads on to {onward}".strip()
    return f"# {title}\n\n{text}" if title and text and not text.startswith("# ") else text


def _find(page: HtmlElement, path: str) -> list[HtmlElement]:
    return cast(list[HtmlElement], page.xpath(path))


def _drop(page: HtmlElement, path: str) -> None:
    for element in _find(page, path):
        element.drop_tree()


def _complete_links(page: HtmlElement, url: str) -> None:
    """Those that lead nowhere else keep only their text."""
    base = next((tag.get("href", "") for tag in page.iter("base")), "")
    for link in page.iter("a"):
        written = link.get("href", "").strip()
        link.attrib.clear()
        with suppress(ValueError):
            target = urljoin(urljoin(url, base), written)
            if written and target.startswith(("http", "mailto:")) and urldefrag(target).url != url:
                link.set("href", target.replace(" ", "%20"))


def _guess_content(page: HtmlElement) -> str:
    import trafilatura

    found = trafilatura.extract(
        page, output_format="markdown", include_links=True, favor_recall=True
    )
    return found or ""


def _to_markdown(part: HtmlElement) -> str:
    _drop(part, f"{BOILERPLATE_XPATH} | .//head")
    for image in _find(part, ".//img"):
        image.tail = image.get("alt", "") + (image.tail or "")
        image.drop_tree()
    text = markdownify(
        lxml.html.tostring(part, encoding="unicode", with_tail=False),
        bs4_options="lxml",
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return text.strip()


def _meta_refresh_target(page: HtmlElement, url: str) -> str:
    for tag in page.iter("meta"):
        target = re.search(r"url\s*=\s*['\"]?([^'\"\s]+)", tag.get("content", ""), re.I)
        if target and tag.get("http-equiv", "").lower() == "refresh":
            with suppress(ValueError):
                return urljoin(url, target[1])
    return ""
