import asyncio
from collections import Counter
from pathlib import Path

import pytest

from crabllm import Fault, GatewayError, ProviderConfig, Usage
from crabllm.calls import Call, ConversationKey
from crabllm.dialects.provider_errors import http_error
from crabllm.providers import Resources, make_provider
from crabllm.routing.router import Router
from crabllm.routing.table import RoutingTable
from tests.crabllm.served import CLIENTS, provider
from tests.fakes.provider import Gate, Say


class World:
    """A router on a clock of our own, over providers that fail as they are told."""

    def __init__(self, **weights):
        self.now, self.waits, self.asked, self.failing = 0.0, [], [], {}
        self.router = Router(lambda: self.now, self.sleep)
        configs = {n: ProviderConfig(models=("m",), weight=w) for n, w in weights.items()}
        providers = [make_provider(n, c, Resources(Path())) for n, c in configs.items()]
        self.deployments = RoutingTable(providers, {}).find("m")

    async def sleep(self, seconds):
        self.waits.append(seconds)
        self.now += seconds

    async def ask(self, *turns):
        call = Asking(self, turns)
        begun = await self.router.begin(call, [self.deployments])
        await begun.rest.aclose()
        return begun.first


class Asking(Call):
    def __init__(self, world, turns):
        self.world, self.turns = world, turns

    async def attempt(self, deployment):
        name = deployment.provider.name
        self.world.asked.append(name)
        await asyncio.sleep(0)
        if failure := self.world.failing.get(name):
            raise http_error(failure[0], {"retry-after": str(failure[1])}, b"")
        yield name

    def estimate(self):
        return Usage()

    def conversation_key(self):
        return ConversationKey.of("", ((n % 2 == 1, text) for n, text in enumerate(self.turns)))


@pytest.mark.parametrize("long", [False, True])
async def test_traffic_follows_the_weights(long):
    world = World(a=3, b=1, spare=0)
    served = Counter([await world.ask(f"{n:5000}" if long else "hi") for n in range(2000)])
    assert 1350 < served["a"] < 1650
    assert set(served) == {"a", "b"}


async def test_a_conversation_stays_where_it_began_and_replicas_agree_on_long_ones():
    world, replica = World(a=1, b=1, c=1), World(a=1, b=1, c=1)
    for n in range(30):
        home = await world.ask("hi")
        assert await world.ask("hi", f"hello {n}", "more") == home
        await world.ask("hi")
        assert await world.ask("hi", f"hello {n}", "more", "yes", "again") == home
        assert await world.ask(f"{n:5000}") == await replica.ask(f"{n:5000}", "hello", "more")


async def test_retries_back_off_and_then_fall_back_by_weight():
    world = World(a=1_000_000, light=0, heavy=1)
    world.failing = {"a": (500, 0), "heavy": (401, 0)}
    assert await world.ask("x" * 5000) == "light"
    assert world.asked == ["a", "a", "a", "heavy", "light"]
    assert 0.05 <= world.waits[0] <= 0.1 <= world.waits[1] <= 0.2


async def test_a_failing_deployment_cools_down_and_is_probed_by_one_call():
    world = World(a=1, b=0)
    world.failing = {"a": (500, 0)}
    await world.ask("hi")
    world.failing, world.asked = {}, []
    assert (await world.ask("hi"), world.asked) == ("b", ["b"])
    world.now += 6
    assert await asyncio.gather(*(world.ask("hi") for _ in range(3))) == ["a", "b", "b"]
    assert await world.ask("hi") == "a"


async def test_the_only_deployment_is_tried_even_while_it_cools():
    world = World(a=1)
    world.failing = {"a": (500, 0)}
    with pytest.raises(GatewayError):
        await world.ask("hi")
    world.failing = {}
    assert await world.ask("hi") == "a"


async def test_no_deployment_is_asked_before_its_time():
    world = World(a=1, b=0)
    world.failing = {"a": (429, 30), "b": (429, 20)}
    for elapsed in (0, 10):
        world.now = elapsed
        with pytest.raises(GatewayError) as caught:
            await world.ask("hi")
        assert (caught.value.fault, caught.value.retry_after) == (Fault.RATE_LIMIT, 20 - elapsed)
    assert (world.asked, world.waits) == (["a", "b"], [])
    world.now, world.failing = 18, {}
    assert await world.ask("hi") == "b"
    assert world.waits == [pytest.approx(2, abs=0.01)]


async def test_a_short_pause_is_waited_out_only_as_often_as_allowed():
    world = World(a=1)
    world.failing = {"a": (429, 1)}
    with pytest.raises(GatewayError):
        await world.ask("hi")
    assert (len(world.asked), world.waits) == (3, [pytest.approx(1, abs=0.01)] * 2)


async def test_a_bad_request_is_not_retried_and_cools_nobody():
    world = World(a=1, b=0)
    world.failing = {"a": (400, 0)}
    with pytest.raises(GatewayError):
        await world.ask("hi")
    world.failing = {}
    assert (await world.ask("hi"), world.asked) == ("a", ["a", "a"])


@pytest.mark.parametrize(
    ("status", "body", "fault"),
    [
        (
            429,
            b'{"message": "Too many tokens, please wait before trying again."}',
            Fault.RATE_LIMIT,
        ),
        (429, b"", Fault.RATE_LIMIT),
        (429, b'{"error": {"message": "Request too large for gpt-5 on TPM"}}', Fault.OVERFLOW),
        (429, b'{"error": {"code": "insufficient_quota", "message": "No."}}', Fault.QUOTA),
        (502, b"<html>context length</html>", Fault.TRANSIENT),
    ],
)
def test_throttling_is_told_from_overflow(status, body, fault):
    assert http_error(status, {}, body).fault == fault


@pytest.mark.parametrize("client", CLIENTS)
async def test_an_http_clients_conversation_stays_on_one_deployment(serve, fake, client):
    served = await serve({name: provider("chat", fake) for name in "abcd"})
    history, homes = [], set()
    for _ in range(6):
        fake.script("ok")
        history.append({"role": "user", "content": "more"})
        homes.add((await served.post(client, history)).headers["x-crabllm-provider"])
        history.append({"role": "assistant", "content": "ok"})
    assert len(homes) == 1


async def test_a_provider_that_stalls_is_a_504(serve, fake):
    served = await serve({"up": provider("chat", fake, timeout=0.05, max_retries=0)})
    fake.script(Say("late", gate=Gate()))
    assert (await served.post("chat")).status == 504
