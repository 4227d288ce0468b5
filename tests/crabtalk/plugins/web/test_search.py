import json
from urllib.parse import parse_qs, urlsplit

import pytest

from crabtalk.config.schema import Engines, Web
from crabtalk.plugins.web.engines import ENGINES
from crabtalk.plugins.web.ranking import Hit, rank
from crabtalk.plugins.web.search import search
from crabtalk.sdk import ToolError
from tests.crabtalk.rig import NOWHERE
from tests.fakes.provider import use
from tests.fakes.site import STALL
from tests.outside import data

OFF = dict.fromkeys(ENGINES, "")
CAFFEINE = "https://www.sleepfoundation.org/nutrition/caffeine-and-sleep"


def settings(seconds=20, **urls):
    return Web(engines=Engines(**OFF | urls), search_timeout=seconds)


def saved(name):
    return data(f"search-pages/{name}").read_bytes()


def opensearch(*urls):
    return json.dumps(["q", ["Title"] * len(urls), [""] * len(urls), urls])


@pytest.mark.outside
@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("bing-2026-04.html", 10, "https://www.w3schools.com/Js/"),
        ("bing-2026-07.html", 10, CAFFEINE),
        ("brave-2026-04.html", 20, "https://www.w3schools.com/js/"),
        ("duckduckgo-html-2026-07.html", 9, CAFFEINE),
        ("mojeek-2026-04.html", 10, "https://javascript.info/"),
        ("wikipedia-opensearch-2017.json", 10, "https://en.wikipedia.org/wiki/New_York"),
    ],
)
def test_real_pages_give_their_results(name, count, first):
    hits = ENGINES[name.partition("-")[0]].read(saved(name))
    assert (len(hits), hits[0].url) == (count, first)
    shown_without = ["w3schools.com/js"] if name.startswith("mojeek") else []
    assert [hit.title for hit in hits if not hit.snippet] == shown_without


@pytest.mark.outside
@pytest.mark.parametrize("status", [200, 202])
async def test_a_bot_challenge_is_blocked(site, status):
    url = site.put("/d", saved("duckduckgo-lite-bot-challenge-2026-07.html"), status=status)
    with pytest.raises(ToolError, match="duckduckgo: blocked"):
        await search("caffeine", settings(duckduckgo=url))


@pytest.mark.outside
async def test_engines_that_agree_come_first_and_a_new_layout_is_named(site):
    urls = {
        "bing": site.put("/b", saved("bing-2026-07.html")),
        "duckduckgo": site.put("/d", saved("duckduckgo-html-2026-07.html")),
        "brave": site.put("/r", saved("brave-2026-04.html").replace(b"data-type", b"data-kind")),
    }
    found = await search("caffeine", settings(**urls))
    assert f"(bing, duckduckgo)\n{CAFFEINE}\n" in found.partition("\n\n")[0]
    assert found.count(CAFFEINE + "\n") == 1
    assert "brave: changed" in found


async def test_silence_is_never_no_results(site):
    urls = {
        "bing": site.put("/b", STALL),
        "brave": site.put("/r", status=429),
        "duckduckgo": NOWHERE,
        "mojeek": site.put("/m", "<p>oops", status=500),
        "wikipedia": site.put("/w", opensearch()),
    }
    with pytest.raises(ToolError) as failure:
        await search("x", settings(1, **urls))
    for part in ("bing: slow", "brave: blocked", "duckduckgo: unreachable", "mojeek: failed"):
        assert part in str(failure.value)
    assert "no results" not in str(failure.value).lower()
    nothing = site.put("/b", "<ol><li class=b_no>Nothing")
    found = await search("x", settings(bing=nothing, wikipedia=urls["wikipedia"]))
    assert found.startswith("No results from bing, wikipedia")


async def test_searxng_gets_the_query_as_text(site):
    site.put("/search", json.dumps({"results": [{"url": "https://a.example", "title": "A"}]}))
    assert "1. A (searxng)" in await search("c++ & é=#", settings(searxng=f"http://{site.host}"))
    assert parse_qs(urlsplit(site.asked[0]).query) == {"format": ["json"], "q": ["c++ & é=#"]}


def test_the_consensus_score():
    results = rank(
        {
            "a": [Hit("https://one.example", "1"), Hit("https://www.x.example/p/?utm_a=1", "X")],
            "b": [
                Hit("https://x.example/p?id=2", "2"),
                Hit("http://X.example/p?gclid=1", "X", "b"),
            ],
            "c": [
                Hit("https://x.example/p?fbclid=1", "X", "longer"),
                Hit("https://x.example/p", ""),
            ],
        }
    )
    assert [(r.title, r.score) for r in results] == [("X", 2.0), ("1", 1.0), ("2", 1.0)]
    assert (results[0].url, results[0].snippet) == ("https://www.x.example/p/", "longer")


async def test_after_a_search_only_supplied_addresses_are_fetched_freely(rig, fake, site):
    page = site.put("/page", "The tide is at six.", "text/plain")
    rig.engines["wikipedia"] = site.put("/w", opensearch(page))
    rig.web = f'allow_private = ["{site.host}"]'
    rig.configure()
    fetches = (use("web_fetch", url=url) for url in (page, f"{page}?secret=1"))
    fake.script(use("web_search", query="tide"), *fetches, "ok")
    end = await rig.send()
    assert rig.results()[1] == "The tide is at six."
    assert (len(end.denied), site.asked[1:]) == (1, ["/page"])
    tools = [t for t in fake.requests[0].body["tools"] if t["function"]["name"].startswith("web_")]
    assert len(tools) == 2
    assert len(json.dumps(tools)) < 900

    fake.script(use("web_fetch", url=page), "ok")
    await rig.client(sender="stranger").send(f"read {page}", cwd=rig.work)
    assert "private" in rig.results()[-1]


async def test_the_search_command_serves_both_tools(rig, site):
    from mcp import Client

    rig.engines["wikipedia"] = site.put("/w", opensearch("https://a.example/"))
    rig.configure()
    assert rig.cli("search", "start").returncode == 0
    [service] = json.loads(rig.cli("ps", "--json").stdout)
    assert service["port"] == int((rig.home.run / "search.port").read_text())
    async with Client(f"http://127.0.0.1:{service['port']}/mcp") as client:
        found = await client.call_tool("web_search", {"query": "a"})
        refused = await client.call_tool("web_fetch", {"url": site.put("/p", "hello")})
    assert "https://a.example/" in found.content[0].text
    assert refused.is_error
    assert "private" in refused.content[0].text
    assert "already running" in rig.cli("search", "run").stderr
    rig.cli("search", "stop")
    assert not (rig.home.run / "search.port").exists()
    assert "Traceback" not in rig.cli("search", "logs").stdout
