"""What to ask each keyless search engine, and how to read its answer."""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, cast
from urllib.parse import parse_qs, quote, urlsplit

import lxml.etree
import lxml.html
from lxml.html import HtmlElement
from yarl import URL

from crabtalk.plugins.web.download import HEADERS
from crabtalk.plugins.web.ranking import Hit

MAX_RESULTS = 10
# The engines give their plain results page only to what looks like a browser.
BROWSER_HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Accept": "text/html",
    "Accept-Language": "en-US,en;q=0.5",
}
API_HEADERS = {"User-Agent": HEADERS["User-Agent"], "Accept": "application/json"}
WIKIPEDIA_MAX_QUERY_CHARACTERS = 300
TAG = re.compile(r"<[^<>]*>")
MALFORMED = (ValueError, TypeError, AttributeError, KeyError, RecursionError)
"""What reading JSON of another shape raises."""
CHALLENGE_MARK = re.compile(r"captcha|challenge-(form|platform)|anomaly-modal|turnstile", re.I)
CHALLENGE_WORDS = re.compile(
    r"captcha|not a (ro)?bot|unusual traffic|automated queries|you are (a )?human"
    r"|(solve|complete) the (following )?challenge",
    re.I,
)
CHANGED = "changed (its answer has a form that this version cannot read)"


class NoAnswer(Exception):
    """Why an engine's answer says nothing about the query."""


class Blocked(NoAnswer):
    """The engine refuses to serve us."""


@dataclass(frozen=True)
class Request:
    """One HTTP request for results. One with a body is a POST of that body as JSON."""

    url: URL
    headers: Mapping[str, str]
    body: Mapping[str, object] | None = None
    has_key: bool = False


class Engine(Protocol):
    """How to query one search engine, and how to parse its answer."""

    @property
    def is_public(self) -> bool:
        """Whether it is somebody else's, and so is left alone for a while after a block."""

    @property
    def may_be_unrelated(self) -> bool:
        """Whether it may answer a script with results for another query."""

    def request(self, address: str, query: str) -> Request: ...

    def read(self, body: bytes, address: str) -> list[Hit]:
        """An empty list only if the engine says that it found nothing. Raises `NoAnswer`."""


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

    is_public = True
    may_be_unrelated = True

    def request(self, address: str, query: str) -> Request:
        return Request(URL(address).update_query(q=query), BROWSER_HEADERS)

    def read(self, body: bytes, address: str) -> list[Hit]:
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
        hits = valid_hits(rows)
        if hits or (not rows and page.xpath(self.nothing)):
            return hits
        markup = " ".join(cast(list[str], page.xpath("//@id | //@class | //form/@action")))
        if CHALLENGE_MARK.search(markup) or CHALLENGE_WORDS.search(page.text_content()):
            raise Blocked("blocked (it asks for proof of a human)")
        raise NoAnswer(CHANGED)


class Wikipedia:
    """The search of the articles' text in MediaWiki's API."""

    is_public = True
    may_be_unrelated = False

    def request(self, address: str, query: str) -> Request:
        url = URL(address).update_query(
            action="query",
            list="search",
            srsearch=shortened(query, WIKIPEDIA_MAX_QUERY_CHARACTERS),
            format="json",
        )
        return Request(url, API_HEADERS)

    def read(self, body: bytes, address: str) -> list[Hit]:
        try:
            answer = json.loads(body)
            if "error" in answer:
                raise NoAnswer(f"failed (error {str(answer['error']['code'])[:60]})")
            return valid_hits(
                (
                    _article_url(address, page["title"]),
                    page["title"],
                    html.unescape(TAG.sub("", page.get("snippet", ""))),
                )
                for page in answer["query"]["search"]
            )
        except MALFORMED:
            raise NoAnswer(CHANGED) from None


class Searxng:
    """The JSON API of the owner's own SearXNG."""

    is_public = False
    may_be_unrelated = False

    def request(self, address: str, query: str) -> Request:
        url = URL(address).update_query(format="json", q=query)
        path = url.path.rstrip("/")
        if not path.endswith("/search"):
            url = url.with_path(f"{path}/search", keep_query=True)
        return Request(url, API_HEADERS)

    def read(self, body: bytes, address: str) -> list[Hit]:
        try:
            answer = json.loads(body)
            hits = valid_hits(
                (r["url"], r["title"], r.get("content") or "") for r in answer["results"]
            )
        except MALFORMED:
            raise NoAnswer(CHANGED) from None
        if not hits and answer.get("unresponsive_engines"):
            raise Blocked("blocked (its own engines did not answer)")
        return hits


def shortened(query: str, limit: int) -> str:
    """The query's start, cut between words where it has any."""
    if len(query) <= limit:
        return query
    return query[: limit + 1].rpartition(" ")[0] or query[:limit]


def valid_hits(rows: Iterable[tuple[str, str, str]]) -> list[Hit]:
    """The rows of address, title and snippet that have a title and a web address."""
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


def _article_url(api_address: str, title: str) -> str:
    """The short form if the API is at Wikipedia's path, else the form that any MediaWiki has."""
    api, name = URL(api_address), title.replace(" ", "_")
    if api.path == "/w/api.php":
        return f"{api.origin()}/wiki/{quote(name, safe='/:(),!*;@$')}"
    return str((api.with_user(None).parent / "index.php").with_query(title=name))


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
ENGINES: dict[str, Engine] = {
    "bing": BING,
    "brave": BRAVE,
    "duckduckgo": DUCKDUCKGO,
    "mojeek": MOJEEK,
    "wikipedia": Wikipedia(),
    "searxng": Searxng(),
}
