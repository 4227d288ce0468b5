"""What is remembered between the calls of a key never outlasts what it was worked out from."""

import asyncio
import time

import pytest
from msgspec.structs import replace

from crabllm import Pricing
from crabllm.config import KeyConfig, RateLimit
from tests.crabllm.served import provider
from tests.crabllm.team import TOKEN, report
from tests.fakes.provider import Gate, Say

ANN = KeyConfig(name="ann", key="sk-ann", budget=100, period="day")
AS_ANN = {"authorization": "Bearer sk-ann"}


def price(dollars):
    return {"m": Pricing(prompt_cost_per_million=0, completion_cost_per_million=dollars)}


@pytest.fixture
async def served(serve, fake, monkeypatch):
    monkeypatch.setattr("crabllm.plans.LIFETIME_S", 3600)
    fake.aside = lambda received: "ok"
    served = await serve(
        {"up": provider("chat", fake)}, keys=(ANN,), pricing=price(1), admin_token=TOKEN
    )
    assert (await ask(served)).status == 200
    return served


def ask(served):
    return served.post("chat", headers=AS_ANN, max_tokens=100)


def change(served, **settings):
    served.gateway.configure(replace(served.gateway.config, **settings))


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"keys": (replace(ANN, models=("other",)),)}, 401),
        ({"keys": (replace(ANN, budget=0),)}, 429),
        ({"providers": {}}, 404),
        ({"pricing": price(10**9)}, 429),
    ],
    ids=["rights", "budget", "providers", "price"],
)
async def test_a_change_of_settings_holds_from_the_next_call(served, settings, status):
    change(served, **settings)
    assert (await ask(served)).status == status


async def test_a_new_rate_limit_holds_from_the_next_call(served):
    change(served, keys=(replace(ANN, rate_limit=RateLimit(rpm=1)),))
    assert [(await ask(served)).status for _ in range(2)] == [200, 429]


async def test_the_next_day_has_an_account_of_its_own(served):
    await ask(served)
    served.gateway.storage.clock = lambda: time.time() + 86_400
    cost = float((await ask(served)).headers["x-crabllm-cost-usd"])
    (budget,) = await report(served.http, "/v1/budget")
    assert budget["spent_usd"] == pytest.approx(cost) and cost > 0


async def test_a_call_under_way_keeps_its_price_and_its_privacy(served, fake):
    gate = Gate()
    fake.aside = lambda received: Say("ok", gate=gate, output_tokens=10)
    response = await served.post("chat", headers=AS_ANN, max_tokens=100, stream=True)
    await asyncio.to_thread(gate.reached.wait)
    change(served, pricing=price(1000), extensions={"request_log": {"prompts": True}})
    gate.opened.set()
    await response.read()
    row = (await report(served.http, "/v1/logs"))[0]
    assert row["cost_usd"] == pytest.approx(10 / 1e6)
    assert "prompt" not in row
