"""The search services that take a key: what to ask each, and how to read its answer."""

import html
import json
from collections.abc import Callable
from dataclasses import dataclass

from yarl import URL

from crabtalk.config.schema import SearchService
from crabtalk.plugins.web.engines import (
    API_HEADERS,
    CHANGED,
    MALFORMED,
    MAX_RESULTS,
    NoAnswer,
    Request,
    shortened,
    valid_hits,
)
from crabtalk.plugins.web.ranking import Hit

MAX_QUERY_CHARACTERS = 400
BRAVE_MAX_QUERY_WORDS = 50
BRAVE_KEY_ERRORS = (b"SUBSCRIPTION_TOKEN_INVALID", b"OPTION_NOT_IN_PLAN")
"""Brave sends these with 422 and 400, the statuses that a wrong parameter gets too."""


@dataclass(frozen=True)
class Service:
    """How to query one keyed service, and how to parse its answer."""

    request: Callable[[SearchService, str], Request]
    read: Callable[[bytes], list[Hit]]
    """An empty list only if the service says that it found nothing. Raises `NoAnswer`."""


def failure(name: str, status: int, body: bytes) -> str:
    """What an error reply means, and which setting mends it.

    The reply's own text is left out, because it may quote the key.
    """
    if status in (401, 403) or any(code in body for code in BRAVE_KEY_ERRORS):
        return f"refused (HTTP {status}: check `api_key` in [web.{name}])"
    if status in (402, 429, 432, 433):
        return f"limited (HTTP {status}: the plan of `api_key` in [web.{name}] is at its limit)"
    return f"failed (HTTP {status} from `url` in [web.{name}])"


def _brave_request(settings: SearchService, query: str) -> Request:
    first_words = " ".join(query.split()[:BRAVE_MAX_QUERY_WORDS])
    url = URL(settings.url).update_query(
        q=shortened(first_words, MAX_QUERY_CHARACTERS), count=MAX_RESULTS, text_decorations="false"
    )
    return Request(url, API_HEADERS | {"X-Subscription-Token": settings.api_key}, has_key=True)


def _brave_hits(body: bytes) -> list[Hit]:
    try:
        answer = json.loads(body)
        if answer["type"] != "search":
            raise NoAnswer(CHANGED)
        results = (answer.get("web") or {"results": []})["results"]  # Absent if none was found.
        return valid_hits(
            (r["url"], html.unescape(r["title"]), html.unescape(r.get("description") or ""))
            for r in results
        )
    except MALFORMED:
        raise NoAnswer(CHANGED) from None


def _tavily_request(settings: SearchService, query: str) -> Request:
    headers = API_HEADERS | {"Authorization": f"Bearer {settings.api_key}"}
    body = {
        "query": shortened(query, MAX_QUERY_CHARACTERS),
        "max_results": MAX_RESULTS,
        "search_depth": "basic",
    }
    return Request(URL(settings.url), headers, body, has_key=True)


def _tavily_hits(body: bytes) -> list[Hit]:
    try:
        results = json.loads(body)["results"]
        return valid_hits(
            (r["url"], r.get("title") or r["url"], r.get("content") or "") for r in results
        )
    except MALFORMED:
        raise NoAnswer(CHANGED) from None


SERVICES = {
    "brave_api": Service(_brave_request, _brave_hits),
    "tavily_api": Service(_tavily_request, _tavily_hits),
}
"""By the names of their tables under `[web]`, in the order in which they are tried."""
