"""A page's own content as Markdown, without the site around it."""

import re
from contextlib import suppress
from copy import deepcopy
from typing import cast
from urllib.parse import urldefrag, urljoin

import lxml.etree
import lxml.html
from lxml.html import HtmlElement
from markdownify import markdownify

INVISIBLE_XPATH = (
    "//script | //style | //template | //svg | //iframe | //select"
    " | //button[not(@aria-expanded or parent::h1 or parent::h2 or parent::h3 or parent::h4)]"
    " | //body//*[@hidden and @hidden!='until-found' and not(@role='tabpanel')]"
)
MOVE_BY_SCRIPT = re.compile(r"""\$R([CRS])\(\s*["']([^"']+)["']\s*,\s*["']([^"']+)["']""")
"""React streams a part of a page hidden, and then moves it to its place by one of these calls."""
BOILERPLATE_XPATH = (
    ".//nav | .//*[@role='navigation' or @role='banner' or @role='contentinfo' or @role='dialog']"
    " | (.//header | .//footer | .//aside)[not(ancestor::main or ancestor::article)]"
)
MIN_ARTICLE_CHARACTERS = 500


def markdown_of(html: str, url: str) -> str:
    """Empty if the page has no text."""
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    html = re.sub(r"</(?:body|html)\s*>", "", html, flags=re.I)  # A browser reads on after them.
    page = lxml.html.document_fromstring(html.encode(errors="replace"), parser)
    title = " ".join((page.findtext("head/title") or "").split())
    onward = _meta_refresh_target(page, url)
    _move_streamed_parts(page)
    lxml.etree.strip_tags(page, lxml.etree.Comment)
    for shadow in _find(page, "//template[@shadowrootmode]"):
        shadow.drop_tag()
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


def _move_streamed_parts(page: HtmlElement) -> None:
    by_id = {element.get("id"): element for element in _find(page, "//*[@id]")}
    scripts = "\n".join(script.text or "" for script in page.iter("script"))
    for call, first, second in MOVE_BY_SCRIPT.findall(scripts):
        place_id, part_id = (second, first) if call == "S" else (first, second)
        place, part = by_id.pop(place_id, None), by_id.pop(part_id, None)
        if place is None or part is None or place.getparent() is None:
            continue
        if part is place or part in place.iterancestors() or part.getparent() is None:
            continue
        if call != "S":
            _drop_fallback(place)
        part.drop_tree()
        part.tail = None
        place.addprevious(part)
        part.drop_tag()


def _drop_fallback(place: HtmlElement) -> None:
    """What stands in meanwhile, such as "Loading...", reaches to the comment that closes it."""
    place.tail = None
    depth = 0
    for sibling in list(place.itersiblings()):
        if isinstance(sibling, lxml.html.HtmlComment) and sibling.text == "/$":
            if depth == 0:
                return
            depth -= 1
        elif isinstance(sibling, lxml.html.HtmlComment) and (sibling.text or "").startswith("$"):
            depth += 1
        if (parent := sibling.getparent()) is not None:
            parent.remove(sibling)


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
