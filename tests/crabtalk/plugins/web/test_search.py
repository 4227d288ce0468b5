import json
from urllib.parse import parse_qs, urlsplit

import pytest

from crabtalk.config.schema import Engines, Web
from crabtalk.plugins.web.engines import ENGINES
from crabtalk.plugins.web.ranking import Hit, rank
from crabtalk.plugins.web.search import REST_S, Searcher
from crabtalk.sdk import ToolError
from tests.crabtalk.rig import NOWHERE
from tests.fakes.provider import use
from tests.fakes.search import bing, parameters, searxng, wikipedia
from tests.fakes.site import STALL
from tests.outside import data

OFF = dict.fromkeys(ENGINES, "")
CAFFEINE = "https://www.sleepfoundation.org/nutrition/caffeine-and-sleep"


def settings(seconds=20, **urls):
    return Web(engines=Engines(**OFF | urls), search_timeout=seconds)


def saved(name):
    return data(f"search-pages/{name}").read_bytes()


async def search(query, settings):
    return await Searcher().search(query, settings)


@pytest.mark.outside
@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("bing-2026-04.html", 10, "https://www.w3schools.com/Js/"),
        ("bing-2026-07.html", 10, CAFFEINE),
        ("brave-2026-04.html", 20, "https://www.w3schools.com/js/"),
        ("duckduckgo-html-2026-07.html", 9, CAFFEINE),
        ("mojeek-2026-04.html", 10, "https://javascript.info/"),
    ],
)
def test_real_pages_give_their_results(name, count, first):
    hits = ENGINES[name.partition("-")[0]].read(saved(name), NOWHERE)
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
        "wikipedia": site.put("/w", wikipedia()),
    }
    with pytest.raises(ToolError) as failure:
        await search("x", settings(1, **urls))
    for part in ("bing: slow", "brave: blocked", "duckduckgo: unreachable", "mojeek: failed"):
        assert part in str(failure.value)
    assert "`api_key` in [web.brave_api] or [web.tavily_api]" in str(failure.value)
    assert "no results" not in str(failure.value).lower()
    nothing = site.put("/b", "<ol><li class=b_no>Nothing")
    found = await search("x", settings(bing=nothing, wikipedia=urls["wikipedia"]))
    assert found.startswith("No results from bing, wikipedia")


@pytest.mark.outside
@pytest.mark.parametrize(
    ("name", "query", "other_query"),
    [
        ("bing-2026-04.html", "javascript tutorial", "javascript heap exhausted"),
        ("bing-2026-07.html", "does caffeine affect sleep", "caffeine molar mass"),
        ("brave-2026-04.html", "javascript tutorial", "why did the Bronze Age collapse"),
        ("duckduckgo-html-2026-07.html", "does caffeine affect sleep", "javascript tutorial"),
        ("mojeek-2026-04.html", "javascript tutorial", "does caffeine affect sleep"),
    ],
)
async def test_a_real_page_counts_only_for_its_own_query(site, name, query, other_query):
    engine = name.partition("-")[0]
    only = settings(**{engine: site.put("/page", saved(name))})
    assert "Left out" not in await search(query, only)
    with pytest.raises(ToolError, match=rf"{engine}: unrelated.*\[web.brave_api\]"):
        await search(other_query, only)


@pytest.mark.parametrize(
    ("query", "title", "is_related"),
    [
        ("best hiking boots", "BEST Definition and Meaning", False),
        ("why is the sky blue", "Why: the meaning of the word is here", False),
        ("東京の天気予報", "料理のレシピ", False),
        ("best hiking boots", "The best boot of the year", True),
        ("civilisations collapsed", "The collapse of a civilization", True),
        ("CAFÉ Zürich", "Cafes in Zurich", True),
        ("東京の天気予報", "東京都の天気", True),
        ("asyncio site:docs.python.org -trio", "asyncio: asynchronous I/O", True),
        ("to be or not to be", "Hamlet", True),
    ],
)
async def test_unrelated_results_are_left_out_and_named(site, query, title, is_related):
    urls = {
        "bing": site.put("/b", bing(title, title)),
        "searxng": site.put("/search", searxng("https://b.example/")),
    }
    found = await search(query, settings(**urls))
    assert ("a.example" in found, "bing: unrelated" in found) == (is_related, not is_related)
    assert "b.example" in found


async def test_results_in_other_words_are_believed_when_another_engine_has_them(site):
    urls = {
        "bing": site.put("/b", bing("Receive a parcel", "Parcels")),
        "searxng": site.put("/search", searxng("https://a.example/0", "https://a.example/1")),
    }
    assert "(bing, searxng)" in await search("recieve pakage", settings(**urls))


@pytest.mark.parametrize(
    ("status", "page"), [(429, ""), (202, "<p>Wait"), (200, "<form id=challenge-form>")]
)
async def test_an_engine_rests_after_a_block(site, status, page):
    now = [0.0]
    searcher, only = Searcher(lambda: now[0]), settings(bing=site.put("/b", page, status=status))
    with pytest.raises(ToolError, match="bing: blocked"):
        await searcher.search("tide", only)
    site.put("/b", bing("Tides"))
    now[0] = REST_S - 1
    with pytest.raises(ToolError, match=r"bing: resting.*\[web.brave_api\]"):
        await searcher.search("tide", only)
    assert len(site.asked) == 1
    now[0] = REST_S
    assert "1. Tides (bing)" in await searcher.search("tide", only)


async def test_an_outage_or_your_own_searxng_gets_no_rest(site):
    urls = {"bing": site.put("/b", status=500), "searxng": site.put("/search", status=403)}
    searcher = Searcher()
    for _ in range(2):
        with pytest.raises(ToolError, match=r"bing: failed.*searxng: blocked"):
            await searcher.search("tide", settings(**urls))


async def test_wikipedia_is_searched_by_its_text(site):
    query = "why did the Bronze Age civilisations collapse"
    articles = {
        "Late Bronze Age collapse": 'The <span class="searchmatch">fall</span> &amp; 1 &lt; 2',
        "Who? (100% C#)": "",
    }
    only = settings(wikipedia=site.put("/w/api.php", wikipedia(**articles)))
    found = await search(query, only)
    assert parameters(site.asked[0])["srsearch"] == query
    assert f"http://{site.host}/wiki/Late_Bronze_Age_collapse\nThe fall & 1 < 2\n" in found
    assert found.endswith("/wiki/Who%3F_(100%25_C%23)")
    assert await search("collapse " * 55, only) == found
    other_wiki = settings(wikipedia=site.put("/mw/api.php", wikipedia(**articles)))
    assert "/mw/index.php?title=Late_Bronze_Age_collapse\n" in await search(query, other_wiki)


async def test_an_error_from_wikipedia_is_never_no_results(site):
    url = site.put("/w", json.dumps({"error": {"code": "ratelimited"}}))
    with pytest.raises(ToolError, match=r"wikipedia: failed .error ratelimited"):
        await search("tide", settings(wikipedia=url))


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
    rig.engines["searxng"] = site.put("/search", searxng(page))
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


@pytest.mark.parametrize("separator", ["&", "&amp;"])
async def test_a_link_that_a_page_wrote_with_an_entity_is_fetched(rig, fake, site, separator):
    page = site.put("/page", "The tide is at six.", "text/plain")
    feed = site.put("/feed", f"<link>{page}?a=1&amp;copy=2</link>", "text/plain")
    rig.web = f'allow_private = ["{site.host}"]'
    rig.configure()
    fake.script(
        use("web_fetch", url=feed), use("web_fetch", url=f"{page}?a=1{separator}copy=2"), "ok"
    )
    end = await rig.send()
    assert not end.denied
    assert rig.results()[1] == "The tide is at six."


async def test_the_search_command_serves_both_tools(rig, site):
    from mcp import Client

    rig.engines["searxng"] = site.put("/search", searxng("https://a.example/"))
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
