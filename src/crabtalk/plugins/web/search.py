"""Ask a keyed service, or else every keyless engine at once, and say which gave no answer."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping

import aiohttp
from msgspec.structs import asdict

from crabllm.transport.urls import proxy_for
from crabtalk.config.schema import SearchService, Web
from crabtalk.plugins.web.download import HEADER_BYTES, read_at_most
from crabtalk.plugins.web.engines import ENGINES, MAX_RESULTS, Blocked, NoAnswer, Request
from crabtalk.plugins.web.ranking import Hit, normalised, rank
from crabtalk.plugins.web.relevance import are_related
from crabtalk.plugins.web.services import SERVICES, failure
from crabtalk.sdk import ToolError

MAX_BYTES = 4 << 20
REST_S = 15 * 60
"""How long an engine is left alone after a block, since asking again keeps the block in place."""
RATE_LIMIT_PAUSES_S = (1.0, 1.0)
"""A small plan allows one request a second, and a model may search several times at once."""
UNRELATED = "unrelated (its results are about something else)"
KEY_ADVICE = (
    "For dependable search, the owner can set `api_key` in [web.brave_api] or [web.tavily_api] "
    "of keys.toml."
)

Answers = dict[str, list[Hit] | NoAnswer]
"""The hits of each service or engine that was tried, or why it has none."""


class Searcher:
    """Searches the web, and remembers which engines have blocked it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._resting_until: dict[str, float] = {}
        """By the engine's address."""
        self._failures: dict[str, tuple[SearchService, str]] = {}
        """The keyed services whose last search failed, with the settings that it had."""

    async def search(self, query: str, settings: Web) -> str:
        services = _keyed_services(settings)
        engines = {name: url for name, url in asdict(settings.engines).items() if url}
        if not services and not engines:
            raise ToolError(
                f"Every engine in [web.engines] of config.toml is turned off. {KEY_ADVICE}"
            )
        query = " ".join(query.split())
        if not query:
            raise ToolError("The query is empty.")
        seconds = settings.search_timeout
        async with aiohttp.ClientSession(max_field_size=HEADER_BYTES) as session:
            answers = await self._ask_services(session, services, query, seconds)
            if not _hit_lists(answers):
                answers |= await self._ask_engines(session, engines, query, seconds)
        return _report(answers, has_key=bool(services))

    def warnings(self, settings: Web) -> list[str]:
        """The keyless engines can hide from the owner that a keyed service fails."""
        services = _keyed_services(settings)
        return [
            f"The last web search through [web.{name}] gave no answer: {reason}."
            for name, (service, reason) in self._failures.items()
            if services.get(name) == service
        ]

    async def _ask_services(
        self,
        session: aiohttp.ClientSession,
        services: Mapping[str, SearchService],
        query: str,
        seconds: float,
    ) -> Answers:
        """One at a time until one answers, because each request costs money."""
        answers: Answers = {}
        for name, service in services.items():
            try:
                answers[name] = await _ask_service(session, name, service, query, seconds)
            except NoAnswer as reason:
                answers[name] = reason
                self._failures[name] = service, str(reason)
            else:
                self._failures.pop(name, None)
                break
        return answers

    async def _ask_engines(
        self, session: aiohttp.ClientSession, engines: Mapping[str, str], query: str, seconds: float
    ) -> Answers:
        async def ask(name: str, address: str) -> list[Hit] | NoAnswer:
            rest_s = self._resting_until.get(address, -math.inf) - self._clock()
            if rest_s > 0:
                return NoAnswer(f"resting (for {math.ceil(rest_s / 60)} more min, after a block)")
            try:
                return await _ask_engine(session, name, address, query, seconds)
            except NoAnswer as reason:
                if isinstance(reason, Blocked) and ENGINES[name].is_public:
                    self._resting_until[address] = self._clock() + REST_S
                return reason

        replies = await asyncio.gather(*(ask(name, url) for name, url in engines.items()))
        answers = dict(zip(engines, replies, strict=True))
        unrelated = await asyncio.to_thread(_unrelated_engines, query, _hit_lists(answers))
        return answers | {name: NoAnswer(UNRELATED) for name in unrelated}


def _keyed_services(settings: Web) -> dict[str, SearchService]:
    services: dict[str, SearchService] = {name: getattr(settings, name) for name in SERVICES}
    return {name: service for name, service in services.items() if service.api_key}


async def _ask_service(
    session: aiohttp.ClientSession, name: str, settings: SearchService, query: str, seconds: float
) -> list[Hit]:
    service = SERVICES[name]
    request = service.request(settings, query)
    status, body = await _send(session, request, seconds)
    for pause in RATE_LIMIT_PAUSES_S:
        if status == 429:
            await asyncio.sleep(pause)
            status, body = await _send(session, request, seconds)
    if status != 200:
        raise NoAnswer(failure(name, status, body))
    return await asyncio.to_thread(service.read, body)


async def _ask_engine(
    session: aiohttp.ClientSession, name: str, address: str, query: str, seconds: float
) -> list[Hit]:
    engine = ENGINES[name]
    try:
        request = engine.request(address, query)
    except ValueError:
        raise NoAnswer(f"unreachable (`{name}` in [web.engines] is no valid address)") from None
    status, body = await _send(session, request, seconds)
    if status == 403 and name == "searxng":
        raise Blocked("blocked (HTTP 403: its settings must list json under search.formats)")
    if status in (401, 403, 418, 429):
        raise Blocked(f"blocked (HTTP {status})")
    try:
        hits = await asyncio.to_thread(engine.read, body, address)
    except NoAnswer as reason:
        if status == 200 or isinstance(reason, Blocked):
            raise
        hits = []
    if hits or status == 200:
        return hits
    if status == 202:  # DuckDuckGo's way to say "too many", also with no challenge on the page.
        raise Blocked("blocked (HTTP 202)")
    raise NoAnswer(f"failed (HTTP {status})")


async def _send(
    session: aiohttp.ClientSession, request: Request, seconds: float
) -> tuple[int, bytes]:
    url = request.url
    try:
        async with (
            asyncio.timeout(seconds),
            session.request(
                "GET" if request.body is None else "POST",
                url,
                headers=request.headers,
                json=request.body,
                proxy=proxy_for(url.scheme, url.host),
                allow_redirects=not request.has_key,  # The key would go to the other host too.
            ) as response,
        ):
            return response.status, await read_at_most(response, MAX_BYTES)
    except TimeoutError:
        raise NoAnswer(f"slow (no answer in {seconds:g} s)") from None
    except (aiohttp.ClientError, OSError, ValueError):
        raise NoAnswer("unreachable") from None


def _hit_lists(answers: Answers) -> dict[str, list[Hit]]:
    return {name: hits for name, hits in answers.items() if isinstance(hits, list)}


def _unrelated_engines(query: str, lists: Mapping[str, list[Hit]]) -> list[str]:
    """Results in other words than the query's are believed if another engine shares two of them."""
    pages = {name: {normalised(hit.url) for hit in hits} for name, hits in lists.items()}
    return [
        name
        for name, hits in lists.items()
        if ENGINES[name].may_be_unrelated
        and not are_related(query, hits)
        and not any(len(pages[name] & pages[other]) >= 2 for other in pages if other != name)
    ]


def _report(answers: Answers, *, has_key: bool) -> str:
    """The text for the model. Raises `ToolError` if a failure may have hidden all results."""
    lists = _hit_lists(answers)
    failures = "; ".join(f"{name}: {why}" for name, why in answers.items() if name not in lists)
    advice = "" if has_key else f" {KEY_ADVICE}"
    results = rank(lists)[:MAX_RESULTS]
    if not results and failures:
        empty = f" Only {', '.join(lists)} answered, with nothing." if lists else ""
        raise ToolError(
            f"The search failed, so there may well be results. {failures}.{empty}{advice}"
        )
    entries = [
        f"{number}. {result.title[:200]} ({', '.join(result.engines)})\n{result.url}\n"
        f"{result.snippet[:400]}".rstrip()
        for number, result in enumerate(results, 1)
    ]
    if failures:
        entries.append(f"[Left out: {failures}.{advice}]")
    return "\n\n".join(entries) or f"No results from {', '.join(lists)}. Try other words."
