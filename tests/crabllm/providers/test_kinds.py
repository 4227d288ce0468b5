"""Addresses, credentials and the network's ways, for each kind of provider."""

import asyncio
import json
import ssl
import subprocess
import sys
from contextlib import aclosing
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from crabllm import (
    ConfigError,
    Fault,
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
from tests.fakes.provider import Fail, FakeProvider, Raw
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


@pytest.mark.parametrize(
    ("setting", "root"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        (":1234", "http://127.0.0.1:1234"),
        ("::1", "http://[::1]:11434"),
        ('"box.example/ollama"', "http://box.example:11434/ollama"),
    ],
)
async def test_ollama_is_found_where_its_own_client_looks(tmp_path, monkeypatch, setting, root):
    monkeypatch.setenv("OLLAMA_HOST", setting)
    made = make_provider("ollama", ProviderConfig(), Resources(tmp_path))
    assert (await made.address(UpstreamRequest("chat", "m", b"{}")))[
        0
    ] == f"{root}/v1/chat/completions"


async def test_ollama_is_asked_for_the_window_that_it_really_uses(fake, tmp_path):
    loaded = []
    fake.routes["/api/ps"] = lambda _: Raw.json({"models": loaded})
    fake.routes["/api/generate"] = lambda _: (
        loaded.append({"name": "m:latest", "context_length": 4096}) or Raw.json({})
    )
    config = provider("chat", fake, kind="ollama", context_window=32_768)
    async with Gateway(GatewayConfig(providers={"up": config}), home=tmp_path) as gateway:
        assert await gateway.context_window("m") == 4096
    with pytest.raises(GatewayError, match=r"4096 tokens.*OLLAMA_CONTEXT_LENGTH") as caught:
        await ask(tmp_path, config, "word " * 10_000)
    assert caught.value.fault is Fault.OVERFLOW


DENSE = "the cat sat on a mat. "  # Seven tokens in 22 bytes.
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "a1+" * 20_000}}
RUSSIAN = "Правительство опубликовало новые правила. "  # Eight tokens for XLM-RoBERTa.


def calling(text):
    return {"content": None, "tool_calls": [{"function": {"arguments": json.dumps({"a": text})}}]}


@pytest.mark.parametrize(
    ("message", "fits"),
    [
        ({"content": DENSE * 580}, True),
        ({"content": DENSE * 590}, False),
        ({"content": [PICTURE, {"type": "text", "text": DENSE * 580}]}, True),
        ({"content": [PICTURE, {"type": "text", "text": DENSE * 590}]}, False),
        (calling(DENSE * 590), False),
        (calling(RUSSIAN * 500), True),
        ({"content": RUSSIAN * 500}, True),
        ({"content": RUSSIAN * 900}, False),
        ({"content": "政府公布了新规定。" * 800}, True),
        ({"content": "政府公布了新规定。" * 1500}, False),
        ({"content": f"{' ' * 32}pass\n" * 1000}, True),
        ({"content": "ok", "reasoning": DENSE * 590}, True),
        ({"content": [DENSE * 590]}, True),
    ],
)
async def test_a_dense_prompt_that_ollama_would_cut_is_refused(fake, tmp_path, message, fits):
    fake.routes["/api/ps"] = Raw.json({"models": [{"name": "m", "context_length": 4096}]})
    errand = UpstreamRequest("chat", "m", json.dumps({"messages": [message]}).encode())
    async with aclosing(Resources(tmp_path)) as resources:
        made = make_provider("ollama", ProviderConfig(base_url=fake.url), resources)
        if fits:
            assert (await made.address(errand))[0] == f"{fake.url}/v1/chat/completions"
        else:
            with pytest.raises(GatewayError, match="4096 tokens"):
                await made.address(errand)


async def test_tools_count_towards_ollamas_window(fake, tmp_path):
    fake.routes["/api/ps"] = Raw.json({"models": [{"name": "m", "context_length": 4096}]})
    half = {"description": DENSE * 300}
    tool = {"function": {**half, "parameters": {"properties": {"a": half}}}}
    errand = UpstreamRequest("chat", "m", json.dumps({"messages": [], "tools": [tool]}).encode())
    async with aclosing(Resources(tmp_path)) as resources:
        made = make_provider("ollama", ProviderConfig(base_url=fake.url), resources)
        with pytest.raises(GatewayError, match="4096 tokens"):
            await made.address(errand)


async def test_an_ollama_model_without_tools_is_explained(fake, tmp_path):
    fake.script(Fail(400, "registry.ollama.ai/library/m:latest does not support tools"))
    with pytest.raises(GatewayError, match=r"support tools\. Use a model .*ollama show"):
        await ask(tmp_path, provider("chat", fake, kind="ollama"))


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
