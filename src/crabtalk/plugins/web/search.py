"""Ask every engine at once, and say which ones gave no answer."""

import asyncio

import aiohttp
from msgspec.structs import asdict
from yarl import URL

from crabllm.transport.tls import shared_tls_context
from crabllm.transport.urls import proxy_for
from crabtalk.config.schema import Web
from crabtalk.plugins.web.download import HEADER_BYTES, HEADERS, read_at_most
from crabtalk.plugins.web.engines import BLOCKED, ENGINES, NoAnswer
from crabtalk.plugins.web.ranking import Hit, rank
from crabtalk.sdk import ToolError

MAX_RESULTS = 10
MAX_BYTES = 4 << 20
# The engines give their plain results page only to what looks like a browser.
BROWSER_HEADERS = {
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0",
    "Accept": "text/html",
    "Accept-Language": "en-US,en;q=0.5",
}
API_HEADERS = {"User-Agent": HEADERS["User-Agent"], "Accept": "application/json"}


async def search(query: str, settings: Web) -> str:
    urls = {name: url for name, url in asdict(settings.engines).items() if url}
    if not urls:
        raise ToolError("Every engine in [web.engines] of config.toml is turned off.")
    query = " ".join(query.split())
    if not query:
        raise ToolError("The query is empty.")
    connector = aiohttp.TCPConnector(ssl=shared_tls_context())
    async with aiohttp.ClientSession(connector=connector, max_field_size=HEADER_BYTES) as session:
        asked = (_ask(session, name, urls[name], query, settings.search_timeout) for name in urls)
        answers = dict(zip(urls, await asyncio.gather(*asked), strict=True))
    lists = {name: hits for name, hits in answers.items() if isinstance(hits, list)}
    silent = "; ".join(f"{name}: {why}" for name, why in answers.items() if isinstance(why, str))
    results = rank(lists)[:MAX_RESULTS]
    if not results and silent:
        empty = f" Only {', '.join(lists)} answered, with nothing." if lists else ""
        raise ToolError(f"The search failed, so there may well be results. {silent}.{empty}")
    entries = [
        f"{number}. {result.title[:200]} ({', '.join(result.engines)})\n{result.url}\n"
        f"{result.snippet[:400]}".rstrip()
        for number, result in enumerate(results, 1)
    ]
    if silent:
        entries.append(f"[Left out: {silent}.]")
    return "\n\n".join(entries) or f"No results from {', '.join(lists)}. Try other words."


async def _ask(
    session: aiohttp.ClientSession, name: str, address: str, query: str, seconds: float
) -> list[Hit] | str:
    """The engine's hits, or why there are none."""
    engine = ENGINES[name]
    try:
        url = URL(address).update_query({**engine.parameters, engine.query_key: query})
        if name == "searxng" and not url.path.rstrip("/").endswith("/search"):
            url = url.with_path(f"{url.path.rstrip('/')}/search", keep_query=True)
        headers = API_HEADERS if engine.is_api else BROWSER_HEADERS
        async with (
            asyncio.timeout(seconds),
            session.get(url, headers=headers, proxy=proxy_for(url.scheme, url.host)) as response,
        ):
            status = response.status
            body = await read_at_most(response, MAX_BYTES)
    except TimeoutError:
        return f"slow (no answer in {seconds:g} s)"
    except (aiohttp.ClientError, OSError, ValueError):
        return "unreachable"
    if status == 403 and name == "searxng":
        return "blocked (HTTP 403: its settings must list json under search.formats)"
    if status in (401, 403, 418, 429):
        return f"blocked (HTTP {status})"
    try:
        hits = await asyncio.to_thread(engine.read, body)
    except NoAnswer as why:
        return str(why) if status == 200 or str(why) == BLOCKED else f"failed (HTTP {status})"
    return hits if hits or status == 200 else f"failed (HTTP {status})"
