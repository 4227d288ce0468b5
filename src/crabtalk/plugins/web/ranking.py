"""Merge the engines' lists into one, by how high and by how many engines a page is placed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

BONUS_PER_ENGINE = 0.5


@dataclass(frozen=True)
class Hit:
    """One engine's result."""

    url: str
    title: str
    snippet: str = ""


@dataclass
class Result:
    """One page, merged from all the engines that found it."""

    url: str
    title: str
    snippet: str
    position: int
    """Its best, from 0."""
    engines: list[str] = field(default_factory=list)

    @property
    def score(self) -> float:
        return 1 / (self.position + 1) + BONUS_PER_ENGINE * (len(self.engines) - 1)


def without_tracking(url: str) -> str:
    parts = urlsplit(url)
    kept = (
        pair
        for pair in parts.query.split("&")
        if not pair.lower().startswith(("utm_", "fbclid=", "gclid=", "msockid="))
    )
    return parts._replace(query="&".join(kept)).geturl()


def normalised(url: str) -> str:
    """The same for every way of writing one page's address."""
    parts = urlsplit(without_tracking(url))
    return f"{parts.netloc.lower().removeprefix('www.')}{parts.path.rstrip('/')}?{parts.query}"


def rank(lists: Mapping[str, Sequence[Hit]]) -> list[Result]:
    merged: dict[str, Result] = {}
    for engine, hits in lists.items():
        for position, hit in enumerate(hits):
            fresh = Result(without_tracking(hit.url), hit.title, hit.snippet, position)
            result = merged.setdefault(normalised(hit.url), fresh)
            result.position = min(result.position, position)
            result.snippet = max(result.snippet, hit.snippet, key=len)
            if engine not in result.engines:
                result.engines.append(engine)
    return sorted(merged.values(), key=lambda result: -result.score)
