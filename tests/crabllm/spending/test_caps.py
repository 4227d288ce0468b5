import asyncio
import json
import time
from contextlib import AsyncExitStack, aclosing

import pytest
from msgspec.structs import replace

from crabllm import (
    Caller,
    Cap,
    ConfigError,
    Fault,
    Gateway,
    GatewayConfig,
    GatewayError,
    Message,
    Pricing,
    ProviderConfig,
    Request,
    StorageConfig,
    TextDelta,
    Usage,
)
from crabllm.catalog import ModelInfo
from tests.fakes.provider import Fail, Gate, Raw, Say

ASK = Request(model="m", messages=(Message.of("user", "hello"),))
CENT_A_TOKEN = Pricing(prompt_cost_per_million=0, completion_cost_per_million=10_000)
USUAL = Pricing(prompt_cost_per_million=3, completion_cost_per_million=15)


def capped(**limits):
    return Caller(caps=(Cap("turn", **limits),))


@pytest.fixture
async def make(fake, tmp_path, catalog):
    async with AsyncExitStack() as stack:

        async def make(price=CENT_A_TOKEN, providers=None, **provider):
            config = GatewayConfig(
                providers=providers
                or {"up": ProviderConfig(base_url=fake.url, models=("*",), **provider)},
                pricing={"m": price, "gpt-4o": price, "cheap": USUAL},
                storage=StorageConfig(kind="sqlite", path=str(tmp_path / "ledger.db")),
            )
            return await stack.enter_async_context(Gateway(config, home=tmp_path))

        yield make


async def refusal(gateway, request, caller):
    with pytest.raises(GatewayError) as caught:
        await gateway.complete(request, caller=caller)
    return caught.value


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_an_ample_cap_leaves_the_request_alone(make, fake, kind):
    gateway = await make(USUAL, kind=kind)
    fake.script("one", Say("two", truncated=True))
    await gateway.complete(ASK)
    assert (await gateway.complete(ASK, caller=capped(usd=5))).cut_by is None
    assert fake.requests[0].raw == fake.requests[1].raw


async def test_a_cap_lowers_the_limit_then_refuses_also_after_a_restart(make, fake):
    gateway = await make()
    fake.script(Say("cut", truncated=True, output_tokens=100))
    assert (await gateway.complete(ASK, caller=capped(usd=1))).cut_by == "turn"
    assert fake.requests[0].body["max_tokens"] == 100
    gateway.configure(replace(gateway.config, aliases={"a": "m"}))
    assert (await refusal(gateway, ASK, capped(usd=1))).fault is Fault.BUDGET
    await gateway.aclose()
    error = await refusal(await make(), ASK, capped(usd=1))
    assert (error.cap, error.fault.retryable) == ("turn", False)
    assert "$1.00 spent, $0.00 held" in str(error)
    assert len(fake.requests) == 1


@pytest.mark.parametrize(("model", "limit"), [("m", 16_384), ("gpt-4o", None)])
async def test_no_limit_is_invented_beyond_what_a_model_writes(make, fake, model, limit):
    fake.script("ok")
    await (await make(USUAL)).complete(replace(ASK, model=model), caller=capped(usd=1))
    assert fake.requests[0].body.get("max_tokens") == limit


async def test_parallel_calls_wait_for_each_other_and_never_overspend(make, fake):
    gateway = await make()
    fake.aside = lambda received: Say("ok", output_tokens=min(received.body["max_tokens"], 20))
    calls = (gateway.complete(ASK, caller=capped(usd=1)) for _ in range(8))
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert sum(not isinstance(result, GatewayError) for result in results) == 5
    assert (await gateway.usage())[0].cost_usd == 1


async def test_a_long_prompt_is_held_at_its_dearer_tier(make, fake, catalog):
    dear = Pricing(prompt_cost_per_million=1000, completion_cost_per_million=15)
    catalog["tiered"] = ModelInfo(prices=((0, USUAL), (1000, dear)))
    long = Request(model="tiered", messages=(Message.of("user", "word " * 2000),))
    assert (await refusal(await make(), long, capped(usd=1))).fault is Fault.BUDGET


async def test_a_prompt_that_fits_only_by_estimate_goes_when_it_is_alone(make, fake):
    fake.script("ok")
    long = replace(ASK, messages=(Message.of("user", "word " * 100_000),), max_tokens=1000)
    await (await make(USUAL)).complete(long, caller=capped(usd=0.5))
    assert fake.requests[0].body["max_tokens"] == 1000


async def test_a_fallback_is_held_at_its_own_price(make, fake):
    gateway = await make(max_retries=0)
    fake.script(Fail(500), "ok", Fail(500), "ok")
    request = replace(ASK, model="cheap", max_tokens=1000, fallback=("m",))
    await gateway.complete(request, caller=capped(usd=0.5))
    assert [r.body["max_tokens"] for r in fake.requests] == [1000, 50]


async def test_a_fallback_that_cannot_be_afforded_is_passed_over(make, fake):
    fake.script(Fail(500), "ok")
    request = replace(ASK, model="gpt-4o", fallback=("unpriced", "cheap"))
    reply = await (await make(max_retries=0)).complete(request, caller=capped(usd=1))
    assert reply.model == "cheap"


async def test_an_unpriced_model_draws_on_tokens(make, fake):
    gateway, request = await make(), replace(ASK, model="unpriced")
    assert '[pricing."unpriced"]' in str(await refusal(gateway, request, capped(usd=1)))
    fake.script(Say("ok", prompt_tokens=990), "ok", "ok")
    await gateway.complete(request, caller=capped(usd=1, tokens=1000))
    assert "1,000 tokens spent" in str(await refusal(gateway, request, capped(usd=1, tokens=1000)))
    await gateway.complete(ASK, caller=capped(usd=1, tokens=1000))
    await gateway.complete(request, caller=capped())


async def test_a_local_model_is_free_but_ollamas_cloud_is_not(make, fake):
    gateway, tiny = await make(kind="ollama"), capped(usd=1e-9, tokens=1)
    fake.script("ok")
    assert (await gateway.complete(replace(ASK, model="qwen3"), caller=tiny)).cost_usd == 0
    assert (await refusal(gateway, replace(ASK, model="qwen3:480b-cloud"), tiny)).cap == "turn"


async def test_a_daily_cap_starts_afresh_at_local_midnight(make, fake):
    gateway, daily = await make(), capped(usd=1, period="day")
    midnight = time.mktime((*time.localtime()[:3], 24, 0, 0, 0, 0, -1))
    gateway.storage.clock = lambda: midnight - 1
    fake.script(Say("ok", output_tokens=100), "ok")
    await gateway.complete(ASK, caller=daily)
    assert "next day" in str(await refusal(gateway, ASK, daily))
    gateway.storage.clock = lambda: midnight
    await gateway.complete(ASK, caller=daily)


async def test_an_abandoned_stream_is_charged_for_what_was_seen(make, fake):
    gateway = await make()
    fake.script(Say("Some words here.", gate=Gate()), "ok")
    async with aclosing(gateway.stream(ASK, caller=capped(usd=1))) as events:
        await anext(event async for event in events if isinstance(event, TextDelta))
    await gateway.complete(ASK, caller=capped(usd=1))
    assert fake.requests[1].body["max_tokens"] == 99


async def test_usage_is_grouped_and_filtered(make, fake, catalog):
    catalog["listed"] = ModelInfo(prices=((0, CENT_A_TOKEN),))
    gateway, request = await make(), replace(ASK, model="listed")
    fake.aside = lambda received: Say("ok", prompt_tokens=1000, cached_tokens=900)
    for session in "12":
        between = time.time()
        await gateway.complete(request, caller=Caller({"agent": "crab", "session": session}))
    await gateway.complete(replace(ASK, model="unpriced"), caller=Caller({"job": "j"}))
    listed, unpriced = await gateway.usage()
    assert (listed.day, listed.agent, listed.calls) == (time.strftime("%F"), "crab", 2)
    assert (listed.usage, listed.cost_usd) == (Usage(input=200, cache_read=1800, output=20), 0.2)
    assert (unpriced.job, unpriced.cost_usd, unpriced.unpriced_calls) == ("j", 0, 1)
    assert [row.calls for row in await gateway.usage(labels={"session": "1"})] == [1]
    assert [row.calls for row in await gateway.usage(since=between)] == [1, 1]
    assert await gateway.usage(since=time.time()) == []


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ({"kind": "ollama", "base_url": "http://elsewhere.invalid:11434"}, "qwen3"),
        ({"kind": "ollama"}, "gpt-oss:120b-cloud"),
        ({"kind": "ollama"}, "glm-4.6:cloud"),
        ({"kind": "anthropic", "base_url": "http://127.0.0.1:1"}, "claude"),
        ({"base_url": "http://127.0.0.1:1", "proxy": "http://127.0.0.1:1"}, "proxied"),
    ],
)
async def test_local_only_holds_for_the_model_and_its_fallbacks(make, fake, provider, model):
    here = ProviderConfig(base_url=fake.url, models=("m",), max_retries=0)
    gateway = await make(
        providers={"here": here, "there": ProviderConfig(models=(model,), **provider)}
    )
    outcomes, local = [], Caller(local_only=True)
    gateway.observers.append(outcomes.append)
    assert "local_only" in str(await refusal(gateway, replace(ASK, model=model), local))
    fake.script(Fail(500))
    await refusal(gateway, replace(ASK, fallback=(model,)), local)
    assert [(o.provider, o.attempts) for o in outcomes] == [("", 0), ("here", 1)]


async def test_embeddings_come_in_order_and_are_counted(make, fake):
    data = [{"index": 1, "embedding": [2.0]}, {"index": 0, "embedding": [1]}]
    fake.routes["/embeddings"] = Raw.json({"data": data, "usage": {"prompt_tokens": 1000}})
    gateway = await make(USUAL)
    assert await gateway.embed("m", ["a", "b"], caller=capped(usd=1)) == [[1.0], [2.0]]
    assert json.loads(fake.requests[0].raw) == {"model": "m", "input": ["a", "b"]}
    assert (await gateway.usage())[0].cost_usd == 0.003
    with pytest.raises(GatewayError, match="2 embeddings for 1 texts"):
        await gateway.embed("m", ["a"])


async def test_the_storage_is_not_swapped_or_shared_while_running(make):
    gateway = await make()
    await gateway.usage()
    with pytest.raises(ConfigError, match="Restart"):
        gateway.configure(replace(gateway.config, storage=StorageConfig()))
    assert "another gateway has it open" in str(await refusal(await make(), ASK, capped(usd=1)))
