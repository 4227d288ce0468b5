import urllib.error
import urllib.request

import psutil
import pytest

from crabllm import Gateway, GatewayConfig, Message, ProviderConfig, Request
from crabllm.providers.local import pool
from tests.crabllm.providers.local.test_managed_server import alive, until

pytestmark = [pytest.mark.outside, pytest.mark.timeout(600)]
QUESTION = (Message.of("user", "What is the capital of France?"),)


async def test_a_converted_model_is_started_and_talks_sense(real_model, tmp_path):
    config = GatewayConfig(providers={"local": real_model.provider})
    async with Gateway(config, home=tmp_path) as gateway:
        assert await gateway.context_window(real_model.name) == 8192
        request = Request(model=real_model.name, messages=QUESTION, max_tokens=12)
        reply = await gateway.complete(request)
    assert "Paris" in reply.message.text
    assert reply.usage.output > 0
    assert reply.cost_usd == 0


async def test_a_server_that_the_user_runs_is_asked_for_its_window(real_server, tmp_path):
    provider = ProviderConfig(
        kind="llamacpp", base_url=real_server.url, api_key=real_server.key, models=("m",)
    )
    async with Gateway(GatewayConfig(providers={"mine": provider}), home=tmp_path) as gateway:
        assert await gateway.context_window("m") == 8192
        reply = await gateway.complete(Request(model="m", messages=QUESTION, max_tokens=12))
    assert "Paris" in reply.message.text


def test_the_server_refuses_callers_without_its_key(real_server):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{real_server.url}/v1/chat/completions", b"{}")


def servers():
    return [child for child in psutil.Process().children() if "--port" in child.cmdline()]


@pytest.fixture(params=["llamacpp", "mlx"])
def pulled(request, tmp_path):
    (tmp_path / "models").mkdir()
    if request.param == "mlx":
        (tmp_path / "models" / "small.mlx").symlink_to(request.getfixturevalue("real_mlx"))
    else:
        (tmp_path / "models" / "small.gguf").symlink_to(request.getfixturevalue("real_model").name)


async def test_a_pulled_model_starts_on_demand_answers_and_is_evicted(
    pulled, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool, "IDLE_TIMEOUT_S", 2)
    others = servers()
    messages = (Message.of("system", "Answer."), *QUESTION)
    async with Gateway(GatewayConfig(), home=tmp_path) as gateway:
        assert (gateway.models, await gateway.context_window("small")) == (["small"], 8192)
        reply = await gateway.complete(Request(model="small", messages=messages, max_tokens=7))
        assert ("Paris" in reply.message.text, reply.cost_usd) == (True, 0)
        (server,) = set(servers()) - set(others)
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"http://127.0.0.1:{server.cmdline()[-1]}/v1/completions", b"{}")
        await until(lambda: not alive(server.pid))
