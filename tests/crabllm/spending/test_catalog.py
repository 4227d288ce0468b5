"""The real price data, its cache, and newer data from a server of our own."""

import json

import pytest

from crabllm.catalog import CACHE_TTL_S, Catalog
from tests.crabllm.served import provider
from tests.fakes.provider import Raw

NEW_MODEL = {
    "id": "future-1",
    "match": {"equals": "future-1"},
    "context_window": 77_000,
    "prices": {"input_mtok": 4, "output_mtok": 8},
}
NEWER_DATA = [{"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [NEW_MODEL]}]


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "models.json"


@pytest.fixture
def published(fake, monkeypatch):
    fake.routes["/prices"] = Raw.json(NEWER_DATA)
    monkeypatch.setenv("CRABLLM_PRICES_URL", f"{fake.url}/prices")


async def test_a_miss_that_other_price_data_left_is_looked_up_again(cache):
    missed = {"checked": 1e12, "data_version": "genai_prices-0.4.0"}
    cache.write_text(json.dumps({"anthropic/claude-sonnet-5-6": missed}))
    price = (await Catalog(cache).info("anthropic", "claude-sonnet-5-6")).price(0)
    assert (price.prompt_cost_per_million, price.cache_write_1h_cost_per_million) == (2, 4)
    assert Catalog(cache).known("anthropic", "claude-sonnet-5-6").prices


async def test_a_new_model_is_priced_from_newer_data_and_stays_so_offline(cache, fake, published):
    info = await Catalog(cache).info("openai", "future-1", may_download=True)
    assert (info.window, info.price(0).prompt_cost_per_million) == (77_000, 4)

    stored = json.loads(cache.read_text())
    stored["openai/future-1"]["checked"] -= CACHE_TTL_S + 1
    cache.write_text(json.dumps(stored))
    fake.routes["/prices"] = Raw.json({}, 503)
    later = await Catalog(cache).info("openai", "future-1", may_download=True)
    assert (later.window, later.prices, len(fake.requests)) == (77_000, info.prices, 2)


async def test_nothing_is_downloaded_for_a_known_model(cache, fake, published):
    assert (await Catalog(cache).info("openai", "gpt-6.2-sol", may_download=True)).prices
    assert not fake.requests


async def test_nothing_is_downloaded_for_a_server_on_this_machine(serve, fake, published):
    served = await serve({"openai": provider("chat", fake)})
    assert not (await served.gateway.model_info("future-1")).prices
    assert not fake.requests
