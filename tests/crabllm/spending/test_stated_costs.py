"""What a provider says of its own charges, and the price of each kind of cached token."""

import pytest

from crabllm import Caller, Cap, GatewayError, Message, Request
from crabllm.config import KeyConfig, Pricing
from tests.crabllm.served import CLIENTS, provider
from tests.fakes.provider import Raw, Say, chat, converse, messages, responses
from tests.fakes.provider.script import sse

PRICING = {"m": Pricing(prompt_cost_per_million=3, completion_cost_per_million=15)}
COUNTS = {"prompt_tokens": 100, "completion_tokens": 10}
CHOICE = {"index": 0, "delta": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}
DONE = b"data: [DONE]\n\n"


def charged(stream=False, **usage):
    if stream:
        last = {"choices": [], "usage": COUNTS | usage}
        return Raw([sse({"choices": [CHOICE]}), sse(last), DONE])
    return Raw.json(chat.whole(Say("ok")) | {"usage": COUNTS | usage})


async def cost_of(served, client="chat", **fields):
    await (await served.post(client, **fields)).read()
    return (await served.outcomes.get()).cost_usd


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
async def test_a_stated_cost_beats_any_price(serve, fake, client, stream):
    served = await serve({"openrouter": provider("chat", fake)}, pricing=PRICING)
    fake.script(charged(stream, cost=0.25))
    assert await cost_of(served, client, stream=stream) == 0.25


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0}, 0),
        ({"cost": 0.1, "cost_details": {"upstream_inference_cost": 2}}, 0.1),
        ({"cost": 0.1, "cost_details": {"upstream_inference_cost": 2}, "is_byok": True}, 2.1),
        ({"cost": {"total_cost": 0.5}}, 0.5),
        ({"cost_in_usd_ticks": 3_000_000_000}, 0.3),
        *(({"cost": nonsense}, 0.00045) for nonsense in (-1, "free", True, 1e300, None)),
    ],
)
async def test_the_forms_of_a_stated_cost(serve, fake, usage, cost):
    served = await serve({"up": provider("chat", fake)}, pricing=PRICING)
    fake.script(charged(**usage))
    assert await cost_of(served) == pytest.approx(cost)


async def test_a_key_spends_its_budget_on_a_model_that_only_openrouter_can_price(
    serve, fake, catalog
):
    key = KeyConfig(name="ann", key="secret-of-ann", budget=1)
    served = await serve({"openrouter": provider("chat", fake)}, keys=(key,))
    asking = {"model": "openrouter/auto", "headers": {"authorization": "Bearer secret-of-ann"}}
    fake.script(charged(cost=0.6), charged(cost=0.4))
    assert [(await served.post("chat", **asking)).status for _ in range(3)] == [200, 200, 429]
    assert sum(row.cost_usd for row in await served.gateway.usage()) == 1


async def test_a_dollar_cap_counts_what_openrouter_states(serve, fake, catalog):
    gateway = (await serve({"openrouter": provider("chat", fake)})).gateway
    request = Request(model="openrouter/auto", messages=(Message.of("user", "hi"),))
    caller = Caller(caps=(Cap("day", 1, 1_000_000),))
    fake.script(charged(stream=True, cost=1))
    assert (await gateway.complete(request, caller=caller)).cost_usd == 1
    with pytest.raises(GatewayError) as refusal:
        await gateway.complete(request, caller=caller)
    assert refusal.value.cap == "day"


async def test_a_token_cap_stays_in_tokens_when_a_cost_is_stated(serve, fake, catalog):
    gateway = (await serve({"up": provider("chat", fake)})).gateway
    request = Request(model="m", messages=(Message.of("user", "hi"),))
    fake.script(*[charged(stream=True, cost=0.5)] * 2)
    for _ in range(2):
        reply = await gateway.complete(request, caller=Caller(caps=(Cap("day", 1, 100_000),)))
        assert reply.cost_usd == 0.5


LONG_WRITES = {
    "messages": (
        messages,
        {
            "cache_creation_input_tokens": 100_000,
            "cache_creation": {"ephemeral_1h_input_tokens": 100_000},
        },
        0.6,
    ),
    "converse": (
        converse,
        {"cacheWriteInputTokens": 100_000, "cacheDetails": [{"ttl": "1h", "inputTokens": 100_000}]},
        0.6,
    ),
    "responses": (
        responses,
        {
            "input_tokens": 100_000,
            "input_tokens_details": {
                "cache_write_tokens": 100_000,
                "cache_write_tokens_details": {"ttl_12h_tokens": 100_000},
            },
        },
        0.75,
    ),
}


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("upstream", LONG_WRITES)
async def test_a_long_cache_write_has_its_own_price(serve, fake, client, upstream):
    served = await serve({"up": provider(upstream, fake)}, pricing=PRICING)
    dialect, usage, cost = LONG_WRITES[upstream]
    fake.script(Raw.json(dialect.whole(Say("ok")) | {"usage": usage}))
    assert await cost_of(served, client) == pytest.approx(cost)


async def test_a_budget_holds_enough_for_a_long_cache_write(serve, fake):
    key = KeyConfig(name="ann", key="secret-of-ann", budget=1)
    served = await serve({"up": provider("messages", fake)}, keys=(key,), pricing=PRICING)
    headers, limits = {"authorization": "Bearer secret-of-ann"}, []
    for ttl in ("5m", "1h"):
        fake.script(Say("ok", prompt_tokens=1, output_tokens=0))
        mark = {"type": "ephemeral", "ttl": ttl}
        asking = {"system": "word " * 20_000, "cache_control": mark, "max_tokens": 40_000}
        await served.post("messages", headers=headers, **asking)
        limits.append(fake.requests[-1].body["max_tokens"])
    assert limits[0] == 40_000
    assert 100_000 * 6e-6 + limits[1] * 15e-6 <= 1


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize(
    "chunks",
    [
        [{"choices": [CHOICE | {"usage": COUNTS}]}],
        [{"choices": [CHOICE], "x_groq": {"usage": COUNTS}}],
        [{"choices": [CHOICE], "usage": COUNTS}, {"choices": [], "usage": {}}],
        [{"choices": [CHOICE], "usage": {"prompt_tokens": 7}}, {"choices": [], "usage": COUNTS}],
    ],
)
async def test_usage_is_found_wherever_in_a_stream_it_comes(serve, fake, client, chunks):
    served = await serve({"up": provider("chat", fake)}, pricing=PRICING)
    fake.script(Raw([*map(sse, chunks), DONE]))
    assert await cost_of(served, client, stream=True) == pytest.approx(0.00045)


@pytest.mark.parametrize("client", ["chat", "messages"])
async def test_a_last_count_of_zero_corrects_the_first(serve, fake, client):
    served = await serve({"up": provider("messages", fake)}, pricing=PRICING)
    *events, _, stop = messages.stream(Say("ok"))
    usage = {"input_tokens": 0, "cache_read_input_tokens": 100, "output_tokens": 10}
    last = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    fake.script(Raw([*events, sse(last, "message_delta"), stop]))
    await (await served.post(client, stream=True)).read()
    usage = (await served.outcomes.get()).usage
    assert (usage.input, usage.cache_read) == (0, 100)
