import json

import pytest

from crabtalk.config.schema import BraveApi, Engines, TavilyApi, Web
from crabtalk.plugins.web import search
from crabtalk.plugins.web.search import Searcher
from crabtalk.sdk import ToolError
from tests.fakes.provider import use
from tests.fakes.search import KEY, brave, parameters, searxng, tavily
from tests.fakes.site import Site

PAGE = "https://tides.example/"
SERVICES = {"brave_api": (BraveApi, brave), "tavily_api": (TavilyApi, tavily)}
each_service = pytest.mark.parametrize("name", SERVICES)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(search, "RATE_LIMIT_PAUSES_S", (0, 0))


def settings(site, key=KEY, keyless=True, **urls):
    engines = dict.fromkeys(Engines.__struct_fields__, "")
    if keyless:
        engines["searxng"] = site.put("/search", searxng("https://keyless.example/"))
    services = {name: SERVICES[name][0](api_key=key, url=url) for name, url in urls.items()}
    return Web(engines=Engines(**engines), **services)


def serve(site, name, *pages):
    return {name: site.put(f"/{name}", SERVICES[name][1](*pages))}


@each_service
@pytest.mark.parametrize("query", ["tide", "a " * 200, "lengthier " * 50, "潮" * 500], ids=len)
async def test_a_keyed_service_is_the_only_one_asked(site, name, query):
    found = await Searcher().search(query, settings(site, **serve(site, name, PAGE)))
    assert found == f"1. Tides ({name})\n{PAGE}\nIt's at six."
    assert len(site.asked) == 1


@each_service
async def test_nothing_found_is_an_answer(site, name):
    found = await Searcher().search("tide", settings(site, **serve(site, name)))
    assert (found, len(site.asked)) == (f"No results from {name}. Try other words.", 1)


async def test_the_second_service_is_paid_only_when_the_first_fails(site):
    urls = serve(site, "brave_api", PAGE) | serve(site, "tavily_api", PAGE)
    await Searcher().search("c++ & é=#", settings(site, **urls))
    assert [parameters(path)["q"] for path in site.asked] == ["c++ & é=#"]
    site.put("/brave_api", status=503)
    found = await Searcher().search("tide", settings(site, **urls))
    assert "(tavily_api)" in found
    assert "brave_api: failed (HTTP 503" in found
    assert "keyless" not in found


@each_service
async def test_a_wrong_key_names_its_setting_and_the_keyless_engines_stand_in(site, name):
    searcher, urls = Searcher(), serve(site, name, PAGE)
    wrong, right = settings(site, key="wrong", **urls), settings(site, **urls)
    found = await searcher.search("tide", wrong)
    assert "https://keyless.example/" in found
    assert f"check `api_key` in [web.{name}]" in found
    assert (len(searcher.warnings(wrong)), searcher.warnings(right)) == (1, [])
    assert PAGE in await searcher.search("tide", right)


@each_service
@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (429, "{}", "limited"),
        (432, "{}", "limited"),
        (200, "<p>Sign in to the Wi-Fi", "changed"),
        (200, "{}", "changed"),
        (200, "[]", "changed"),
    ],
)
async def test_a_failure_is_never_no_results(site, name, status, body, reason):
    url = site.put("/api", body, status=status)
    with pytest.raises(ToolError, match=f"{name}: {reason}"):
        await Searcher().search("tide", settings(site, keyless=False, **{name: url}))


async def test_a_request_that_came_too_fast_is_sent_again(site):
    def busy_once(*request):
        return brave(PAGE)(*request) if len(site.asked) > 1 else (429, {})

    found = await Searcher().search("tide", settings(site, brave_api=site.put("/b", busy_once)))
    assert found.startswith("1. Tides (brave_api)")


@each_service
async def test_a_key_never_follows_a_redirect(site, name):
    with Site() as other:
        url = site.put("/api", status=307, Location=other.put("/taken"))
        found = await Searcher().search("tide", settings(site, **{name: url}))
    assert other.asked == []
    assert f"HTTP 307 from `url` in [web.{name}]" in found


@each_service
async def test_the_key_comes_from_keys_toml_and_reaches_no_model(rig, fake, site, name):
    rig.configure(extra=f'[web.{name}]\nurl = "{serve(site, name, PAGE)[name]}"')
    rig.home.keys.write_text(f'[web.{name}]\napi_key = " {KEY}\\n"')
    (rig.work / "notes.txt").write_text(f"My key is {KEY}.")
    fake.script(use("web_search", query="tide"), use("read", path="notes.txt"), "ok")
    await rig.send()
    found, notes = rig.results()
    assert PAGE in found
    assert "My key is [redacted]." in notes
    assert KEY not in json.dumps([request.body for request in fake.requests])


async def test_doctor_shows_a_key_that_was_refused(rig, fake, site):
    url = site.put("/b", brave(PAGE))
    rig.configure(extra=f'[web.brave_api]\nurl = "{url}"\napi_key = "mistyped-0123456789"')
    fake.script(use("web_search", query="tide"), "ok")
    await rig.send()
    assert "check `api_key` in [web.brave_api]" in rig.cli("doctor").stdout


@pytest.mark.parametrize("line", ['api_key = "tvly-0123456789…"', 'url = "http://a.example:80800"'])
def test_a_setting_that_cannot_work_is_refused_by_name(rig, line):
    rig.configure(extra=f"[web.tavily_api]\n{line}")
    refused = rig.cli("run", "hi").stderr
    assert "web.tavily_api" in refused
    assert f"`{line.split()[0]}`" in refused
    assert "0123456789" not in refused
