"""What to ask each search engine, and how to read its answer."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast
from urllib.parse import parse_qs, quote, urlsplit

import lxml.etree
import lxml.html
from lxml.html import HtmlElement

from crabtalk.plugins.web.ranking import Hit

CHALLENGE_MARK = re.compile(r"captcha|challenge-(form|platform)|anomaly-modal|turnstile", re.I)
CHALLENGE_WORDS = re.compile(
    r"captcha|not a (ro)?bot|unusual traffic|automated queries|you are (a )?human"
    r"|(solve|complete) the (following )?challenge",
    re.I,
)
BLOCKED = "blocked (it asks for proof of a human)"
CHANGED = "changed (its answer has a form that this version cannot read)"


class NoAnswer(Exception):
    """Why an engine's answer says nothing about the query."""


@dataclass(frozen=True)
class Engine:
    """How to query one search engine, and how to parse its answer."""

    read: Callable[[bytes], list[Hit]]
    """An empty list only if the engine says that it found nothing. Raises `NoAnswer`."""
    query_key: str = "q"
    parameters: Mapping[str, str] = field(default_factory=dict)
    is_api: bool = False


@dataclass(frozen=True, kw_only=True)
class ResultsPage:
    """A results page, as XPaths. `link`, `title` and `snippet` start from a result."""

    result: str
    link: str
    title: str
    snippet: str
    nothing: str
    """What a page with no results has."""
    target: Callable[[str], str] = str
    """The address behind the engine's own redirect."""

    def read(self, body: bytes) -> list[Hit]:
        try:
            page = lxml.html.document_fromstring(body, lxml.html.HTMLParser(encoding="utf-8"))
        except lxml.etree.LxmlError:
            raise NoAnswer(CHANGED) from None
        lxml.etree.strip_elements(page, "script", "style", with_tail=False)
        rows = []
        for result in cast(list[HtmlElement], page.xpath(self.result)):
            link, title, snippet = (
                str(result.xpath(f"string({path})"))
                for path in (self.link, self.title, self.snippet)
            )
            with suppress(ValueError):
                rows.append((self.target(link), title, snippet))
        hits = _hits(rows)
        if hits or (not rows and page.xpath(self.nothing)):
            return hits
        markup = " ".join(cast(list[str], page.xpath("//@id | //@class | //form/@action")))
        challenged = CHALLENGE_MARK.search(markup) or CHALLENGE_WORDS.search(page.text_content())
        raise NoAnswer(BLOCKED if challenged else CHANGED)


def _hits(rows: Iterable[tuple[str, str, str]]) -> list[Hit]:
    hits = []
    for url, title, snippet in rows:
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and title.strip():
                whole = quote(url.strip(), safe="%/:?#@!$&()*+,;=~")
                hits.append(Hit(whole, " ".join(title.split()), " ".join(snippet.split())))
    return [hit for hit in hits if len(hit.url) <= 2000]


def _has_class(name: str) -> str:
    return f"contains(concat(' ', normalize-space(@class), ' '), ' {name} ')"


def _bing_target(link: str) -> str:
    parts = urlsplit(link)
    if parts.path != "/ck/a":
        return link
    packed = parse_qs(parts.query).get("u", [""])[0].removeprefix("a1")
    return base64.urlsafe_b64decode(packed + "==").decode()


def _duckduckgo_target(link: str) -> str:
    parts = urlsplit(link)
    return parse_qs(parts.query).get("uddg", [""])[0] if parts.path == "/l/" else link


def _wikipedia(body: bytes) -> list[Hit]:
    try:
        _, titles, snippets, urls = json.loads(body)
        return _hits(zip(urls, titles, snippets, strict=True))
    except (ValueError, TypeError, AttributeError):
        raise NoAnswer(CHANGED) from None


def _searxng(body: bytes) -> list[Hit]:
    try:
        answer = json.loads(body)
        hits = _hits((r["url"], r["title"], r.get("content") or "") for r in answer["results"])
    except (ValueError, TypeError, AttributeError, KeyError):
        raise NoAnswer(CHANGED) from None
    if not hits and answer.get("unresponsive_engines"):
        raise NoAnswer("blocked (its own engines did not answer)")
    return hits


BING = ResultsPage(
    result=f"//li[{_has_class('b_algo')}]",
    link=".//h2//a/@href",
    title=".//h2",
    snippet=".//p",
    nothing=f"//li[{_has_class('b_no')}]",
    target=_bing_target,
)
BRAVE = ResultsPage(
    result="//div[@data-type='web']",
    link=".//a/@href",
    title=f".//*[{_has_class('title')}]",
    snippet=f".//*[{_has_class('content')}]",
    nothing="//text()[contains(., 'Not many great matches') or contains(., 'Too few matches')]",
)
DUCKDUCKGO = ResultsPage(
    result=(
        f"//div[{_has_class('result')} and "
        f"not({_has_class('result--ad')} or {_has_class('result--no-result')})]"
    ),
    link=f".//a[{_has_class('result__a')}]/@href",
    title=f".//a[{_has_class('result__a')}]",
    snippet=f".//*[{_has_class('result__snippet')}]",
    nothing=f"//*[{_has_class('no-results')} or {_has_class('result--no-result')}]",
    target=_duckduckgo_target,
)
MOJEEK = ResultsPage(
    result=f"//ul[{_has_class('results-standard')}]/li",
    link=".//h2/a/@href",
    title=".//h2",
    snippet=f".//p[{_has_class('s')}]",
    nothing="//text()[contains(., 'No pages found matching')]",
)
ENGINES = {
    "bing": Engine(BING.read),
    "brave": Engine(BRAVE.read),
    "duckduckgo": Engine(DUCKDUCKGO.read),
    "mojeek": Engine(MOJEEK.read),
    "wikipedia": Engine(_wikipedia, "search", {"action": "opensearch", "format": "json"}, True),
    "searxng": Engine(_searxng, "q", {"format": "json"}, True),
}
