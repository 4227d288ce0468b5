"""Addresses, credentials and the network's ways, for each kind of provider."""

import asyncio
import ssl
import subprocess
import sys
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from crabllm import (
    ConfigError,
    Gateway,
    GatewayConfig,
    GatewayError,
    Message,
    ProviderConfig,
    Request,
)
from crabllm.providers import Resources, make_provider
from crabllm.providers.base import UpstreamRequest
from crabllm.providers.presets import providers_in, with_every_model
from crabllm.routing.table import RoutingTable
from tests.crabllm.served import provider
from tests.fakes.provider import Fail, FakeProvider
from tests.outside import program

AZURE = "https://r.openai.azure.com"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta"


async def ask(home, config, text="hello", model="m"):
    async with Gateway(GatewayConfig(providers={"up": config}), home=home) as gateway:
        events = gateway.stream(Request(model=model, messages=(Message.of("user", text),)))
        try:
            await anext(events)
            return (await anext(events)).text
        finally:
            await events.aclose()


@pytest.mark.parametrize(
    ("name", "settings", "url"),
    [
        ("groq", {}, "https://api.groq.com/openai/v1/chat/completions"),
        ("kimi", {"kind": "openai"}, "https://api.moonshot.ai/v1/chat/completions"),
        ("xai", {"api": "responses"}, "https://api.x.ai/v1/responses"),
        (
            "cloudflare",
            {"account_id": "a1"},
            "https://api.cloudflare.com/client/v4/accounts/a1/ai/v1/chat/completions",
        ),
        ("gemini", {}, f"{GOOGLE}/models/m:generateContent"),
        ("x", {"base_url": f"{GOOGLE}/openai/"}, f"{GOOGLE}/openai/chat/completions"),
        (
            "x",
            {"kind": "google", "base_url": "http://h"},
            "http://h/v1beta/models/m:generateContent",
        ),
        ("x", {"kind": "anthropic", "base_url": "http://h/v1/"}, "http://h/v1/messages"),
        (
            "x",
            {"base_url": AZURE, "api_version": "2024-02-01"},
            f"{AZURE}/openai/deployments/m/chat/completions?api-version=2024-02-01",
        ),
        ("x", {"base_url": f"{AZURE}/openai/v1"}, f"{AZURE}/openai/v1/chat/completions"),
        ("x", {"base_url": AZURE, "api": "responses"}, f"{AZURE}/openai/v1/responses"),
        (
            "bedrock",
            {"region": "eu-west-1"},
            "https://bedrock-runtime.eu-west-1.amazonaws.com/model/m/converse",
        ),
    ],
)
async def test_each_kind_knows_its_address(tmp_path, name, settings, url):
    made = make_provider(name, ProviderConfig(api_key="KEY", **settings), Resources(tmp_path))
    address, headers = await made.address(UpstreamRequest("chat", "m", b"{}"))
    assert address == url
    assert any(value.endswith("KEY") for value in headers.values())


@pytest.mark.parametrize(
    ("name", "settings", "mend"),
    [
        ("azure", {}, "base_url"),
        ("bedrock", {}, "region"),
        ("cloudflare", {}, "account_id"),
        ("deepseek", {"kind": "anthropic"}, "base_url"),
        ("anthropic", {"api": "responses"}, "kinds"),
        ("x", {"ca_file": "/nowhere.pem"}, "ca_file"),
        ("x", {"proxy": "socks5://h"}, "proxy"),
    ],
)
def test_settings_that_cannot_work_name_the_mend(tmp_path, name, settings, mend):
    with pytest.raises(ConfigError, match=mend):
        make_provider(name, ProviderConfig(**settings), Resources(tmp_path))


@pytest.mark.parametrize("token", ["", "session/token+="])
@pytest.mark.parametrize("model", ["us.amazon.nova-v1:0", "arn:aws:bedrock:r:1:profile/a b"])
async def test_botocore_signs_what_was_sent_the_same_way(fake, tmp_path, model, token):
    fake.script("ok")
    await ask(tmp_path, provider("converse", fake, session_token=token), model=model)
    (sent,) = fake.requests
    signed = {name: sent.headers[name] for name in ("content-type", "host")}
    theirs = AWSRequest("POST", fake.url + sent.path, signed, sent.raw)
    moment = datetime.strptime(sent.headers["x-amz-date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    with patch("botocore.auth.get_current_datetime", return_value=moment):
        SigV4Auth(Credentials("AKID", "s", token or None), "bedrock", "us-east-1").add_auth(theirs)
    assert sent.headers["authorization"] == theirs.headers["Authorization"]
    assert sent.headers.get("x-amz-security-token", "") == token


async def test_no_credential_reaches_an_error(fake, tmp_path):
    fake.script(Fail(403, "The canonical string was x-amz-security-token:long-session-token"))
    with pytest.raises(GatewayError, match=r"token:\[redacted\]\. Check .*secret_key"):
        await ask(tmp_path, provider("converse", fake, session_token="long-session-token"))


def test_keys_in_the_environment_open_each_services_models(tmp_path):
    def route(model, **environ):
        configs = with_every_model(providers_in(environ))
        providers = [make_provider(n, c, Resources(tmp_path)) for n, c in configs.items()]
        return [deployment.name for deployment in RoutingTable(providers, {}).find(model)]

    assert route("anything", GOOGLE_API_KEY="k") == [("google", "anything")]
    keys = dict.fromkeys(("GEMINI_API_KEY", "GROQ_API_KEY", "OPENROUTER_API_KEY"), "k")
    assert route("gemini-9", **keys) == [("google", "gemini-9")]
    assert route("groq/llama", **keys) == [("groq", "llama")]
    assert route("meta/llama", **keys) == [("openrouter", "meta/llama")]
    assert route("zebra", **keys) == []


@pytest.mark.outside
async def test_a_private_ca_is_trusted_through_a_proxy_only_when_named(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=llm.test"
    files = ["-addext", "subjectAltName=DNS:llm.test", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *making.split(), *files], check=True, capture_output=True)
    context, fake, asked = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), FakeProvider(), []
    context.load_cert_chain(certificate, key)
    fake.socket = context.wrap_socket(fake.socket, server_side=True)

    async def pipe(reader, writer):
        while data := await reader.read(65_536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection(*fake.server_address)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(
            pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True
        )

    with fake:
        proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
        address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        settings = {"base_url": "https://llm.test", "max_retries": 0}
        with pytest.raises(GatewayError, match="TLS certificate"):
            await ask(tmp_path, provider("chat", fake, proxy=address, **settings))
        monkeypatch.setenv("HTTPS_PROXY", address)
        fake.script("ok")
        assert (
            await ask(tmp_path, provider("chat", fake, ca_file=str(certificate), **settings))
            == "ok"
        )
        proxy.close()
    assert [line.split()[:2] for line in asked] == [[b"CONNECT", b"llm.test:443"]] * 2


def test_building_a_gateway_loads_only_what_it_needs():
    script = (
        "import sys, crabllm as c; p = c.ProviderConfig(models=('m',))\n"
        "c.Gateway(c.GatewayConfig(providers={'anthropic': p})); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    dialects = {
        f"crabllm.dialects.{d}" for d in ("chat", "responses", "gemini", "converse", "client")
    }
    assert "crabllm.dialects.messages" in loaded
    assert not {"aiohttp", "uvicorn", "crabllm.server", *dialects} & set(loaded)
