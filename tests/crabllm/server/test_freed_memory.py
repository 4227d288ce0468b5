"""A call that meets a failure frees its request at once, as one that goes well does."""

import gc
import weakref
from dataclasses import dataclass

import pytest

from crabllm import Pricing
from crabllm.config import KeyConfig
from crabllm.dialects.request_body import RequestBody
from tests.crabllm.served import provider
from tests.fakes.provider import Fail, Raw
from tests.fakes.provider.script import sse

WORD = sse({"choices": [{"index": 0, "delta": {"role": "assistant", "content": "a"}}]})
STOP = sse({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
ERROR = sse({"error": {"message": "Oh."}})
PRICES = {
    "m": Pricing(prompt_cost_per_million=1, completion_cost_per_million=1),
    "dear": Pricing(prompt_cost_per_million=10**9, completion_cost_per_million=1),
}


@dataclass
class Dropped:
    """A body after which the provider hangs up, without ending it."""

    body: bytes

    def __iter__(self):
        yield self.body
        raise ConnectionResetError


@pytest.fixture
def bodies(monkeypatch):
    """Those that are in memory, while the garbage collector does not run."""
    alive, init = weakref.WeakSet(), RequestBody.__init__

    def noting(self, *arguments):
        alive.add(self)
        init(self, *arguments)

    monkeypatch.setattr(RequestBody, "__init__", noting)
    gc.disable()
    yield alive
    gc.enable()


@pytest.mark.parametrize("client", ["chat", "messages"])
@pytest.mark.parametrize(
    ("model", "replies", "status"),
    [
        pytest.param("unknown", [], 404, id="unknown model"),
        pytest.param("dear", [], 429, id="over budget"),
        pytest.param("m", [Fail(400)], 400, id="refused"),
        pytest.param("m", [Fail(503), "ok"], 200, id="retried"),
        pytest.param("m", [Fail(503), Fail(503)], 503, id="fallback over budget"),
        pytest.param("m", [Raw(WORD + ERROR)], 200, id="error in the stream"),
        pytest.param("m", [Raw(Dropped(WORD))], 200, id="cut off"),
        pytest.param("m", [Raw(Dropped(WORD + STOP))], 200, id="cut off after its end"),
    ],
)
async def test_no_failure_keeps_the_body(serve, fake, bodies, client, model, replies, status):
    served = await serve(
        {"up": provider("chat", fake, models=tuple(PRICES), max_retries=1)},
        keys=(KeyConfig(name="ann", key="sk-ann", budget=1),),
        pricing=PRICES,
        fallback={"m": ("dear",)},
    )
    fake.script(*replies)
    headers = {"authorization": "Bearer sk-ann"}
    response = await served.post(client, headers=headers, model=model, stream=True)
    await response.read()
    assert response.status == status
    assert not bodies
