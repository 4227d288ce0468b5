"""A provider's `headers`."""

import pytest

from crabllm import ConfigError, Gateway, GatewayConfig, ProviderConfig
from crabllm.config.source import Source, Sources
from crabllm.providers.listing import list_models
from tests.crabllm.served import UPSTREAMS, provider
from tests.fakes.provider import Fail, Raw

WORKSPACE = {"Anthropic-Workspace-Id": "wrkspc_0123456789"}
ADMIN = {"authorization": "Bearer admin-secret"}


@pytest.mark.parametrize("upstream", UPSTREAMS)
async def test_they_go_with_every_call(serve, fake, upstream):
    served = await serve({"up": provider(upstream, fake, headers=WORKSPACE)})
    fake.script("ok")
    await served.ask("chat")
    assert fake.requests[0].headers["anthropic-workspace-id"] == "wrkspc_0123456789"


async def test_they_go_with_a_listing_and_join_a_clients_betas(serve, fake):
    headers = {"anthropic-beta": "ours", "X-Api-Key": "other-key", "x-unset": ""}
    served = await serve({"up": provider("messages", fake, headers=headers)})
    fake.routes["/models"] = Raw.json({"data": []})
    fake.script("ok")
    await list_models(served.gateway.registry.providers["up"])
    await served.post("messages", headers={"anthropic-beta": "theirs"})
    listing, call = (request.headers for request in fake.requests)
    assert (listing["x-api-key"], call["anthropic-beta"]) == ("other-key", "theirs,ours")
    assert "x-unset" not in call


async def test_a_value_that_an_error_quotes_is_hidden(serve, fake):
    served = await serve({"up": provider("chat", fake, headers={"x-auth": "Bearer 0123456789"})})
    fake.script(Fail(400, "The token 0123456789 is wrong"))
    assert "0123456789" not in await (await served.post("chat")).text()


async def test_anthropics_demand_for_a_workspace_names_the_setting(serve, fake):
    served = await serve({"up": provider("messages", fake)})
    fake.script(Fail(400, "anthropic-workspace-id is required when authenticating with this key"))
    assert "headers = { anthropic-workspace-id" in await (await served.post("chat")).text()


@pytest.mark.parametrize("headers", [{"a b": "c"}, {"a": "b\r\nc: d"}, {"Content-Length": "1"}])
def test_one_that_would_break_the_request_is_refused(tmp_path, headers):
    config = GatewayConfig(providers={"openai": ProviderConfig(headers=headers)})
    with pytest.raises(ConfigError, match="headers"):
        Gateway(config, home=tmp_path)


def test_a_value_may_come_from_the_environment(tmp_path):
    source = Source.parse(tmp_path / "a.toml", 'headers = { x-team = "${TEAM}" }')
    assert Sources([source], {"TEAM": "web"}).convert(ProviderConfig).headers == {"x-team": "web"}


async def test_the_admin_api_masks_them_and_a_mask_erases_none(serve, fake):
    served = await serve({}, admin_token="admin-secret", open=True)
    settings = {"name": "up", "base_url": fake.url, "models": ["m"], "headers": WORKSPACE}
    reply = await served.http.post("/v1/admin/providers", json=settings, headers=ADMIN)
    shown = (await reply.json())["headers"]
    assert shown == {"Anthropic-Workspace-Id": "****"}
    patch = {"headers": shown | {"x-new": "1"}}
    await served.http.patch("/v1/admin/providers/up", json=patch, headers=ADMIN)
    assert served.gateway.registry.providers["up"].config.headers == WORKSPACE | {"x-new": "1"}
