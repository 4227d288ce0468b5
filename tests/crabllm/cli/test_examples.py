"""The configs and commands that CrabLLM's users already have."""

import asyncio
import json
import os
import shlex
import subprocess
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import aiohttp
import pytest
from click.testing import CliRunner
from msgspec.structs import asdict, replace

from crabllm import GatewayConfig
from crabllm.cli import main as crabllm
from crabllm.cli.ctl import main as crabctl
from crabllm.config.source import Source, Sources
from tests import outside
from tests.crabllm.served import body_for
from tests.crabllm.team import BIN, TOKEN, url_of
from tests.fakes.provider import Fail, Raw

SONNET = "claude-sonnet-4-20250514"
VARIABLES = (
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "GROQ_API_KEY",
    "CRABLLM_API_KEY",
    "ADMIN_API_KEY",
)
ENVIRONMENT = {name: f"sk-{name.lower()}" for name in VARIABLES} | {"CRABLLM_ADMIN_TOKEN": TOKEN}
LISTEN = 'listen = "0.0.0.0:8080"\n'
ADMIN = 'admin_token = "${CRABLLM_ADMIN_TOKEN}"\n'
OPENAI = """
[providers.openai]
kind = "openai"
api_key = "${OPENAI_API_KEY}"
models = ["gpt-4o", "gpt-4o-mini"]
"""
ANTHROPIC = f"""
[providers.anthropic]
kind = "anthropic"
api_key = "${{ANTHROPIC_API_KEY}}"
models = ["{SONNET}"]
"""
ALIASES = f'[aliases]\ngpt4 = "gpt-4o"\nclaude = "{SONNET}"\n'
LOGGING, USAGE = '[extensions.logging]\nlevel = "info"\n', "[extensions.usage]\n"


def key(name, secret, *models):
    return f'[[keys]]\nname = "{name}"\nkey = "{secret}"\nmodels = {json.dumps(models)}\n'


def price(model, prompt, completion):
    rates = f"prompt_cost_per_million = {prompt}\ncompletion_cost_per_million = {completion}"
    return f"[pricing.{model}]\n{rates}\n"


def storage(kind, path=None):
    return f'[storage]\nkind = "{kind}"\n' + (f'path = "{path}"\n' if path else "")


def extension(name, **settings):
    return f"[extensions.{name}]\n" + "".join(f"{n} = {value}\n" for n, value in settings.items())


CONTAINER = [LISTEN, ADMIN, OPENAI, ANTHROPIC, storage("sqlite", "/data/crabllm.db")]
CONTAINER += [extension("cache", ttl=300), extension("rate_limit", rpm=60, tpm=100000)]
CONFIGS = {
    "getting started": [LISTEN, OPENAI, ANTHROPIC],
    "a named provider": [OPENAI.replace(".openai", ".my_openai")],
    "two keys": [
        key("team-a", "sk-team-a-secret", "gpt-4o", SONNET),
        key("admin", "sk-admin-secret", "*"),
    ],
    "three keys": [
        key("team-frontend", "sk-frontend-abc123", "gpt-4o-mini"),
        key("team-backend", "sk-backend-xyz789", "gpt-4o", SONNET),
        key("admin", "${ADMIN_API_KEY}", "*"),
    ],
    "no keys": [LISTEN, OPENAI],
    "aliases": [ALIASES],
    "pricing": [price("gpt-4o", 2.50, 10.00), price(SONNET, 3.00, 15.00)],
    "short spellings": [
        *(extension("cache", ttl=3600), extension("rate_limit", rpm=60), USAGE),
        *(extension("budget", default_limit=10000000), LOGGING),
    ],
    "long spellings": [
        *(LOGGING, extension("rate_limit", requests_per_minute=100), USAGE),
        *(extension("cache", ttl_seconds=600), extension("budget", default_budget=100.00)),
    ],
    "cache": [extension("cache", ttl_seconds=3600)],
    "rate limit": [extension("rate_limit", requests_per_minute=60, tokens_per_minute=100000)],
    "usage": [USAGE],
    "budget": [
        extension("budget", default_budget=10.00),
        extension("budget.keys.team-a", budget=50.00),
    ],
    "logging": [LOGGING],
    "admin token": [ADMIN],
    "no docs": ["openapi = false\n"],
    "memory": [storage("memory")],
    "sqlite": [storage("sqlite", "crabllm.db")],
    "redis": [storage("redis", "redis://127.0.0.1:6379")],
    "container": CONTAINER,
    "everything": [
        *(LISTEN, "shutdown_timeout = 30\n", OPENAI, "weight = 2\nmax_retries = 2\ntimeout = 30\n"),
        *(ANTHROPIC, '[providers.ollama]\nkind = "ollama"\nmodels = ["llama3.2"]\n', ALIASES),
        *(key("default", "${CRABLLM_API_KEY}", "*"), price("gpt-4o", 2.50, 10.00)),
        *(extension("rate_limit", rpm=100), USAGE, LOGGING, storage("sqlite", "crabllm.db")),
    ],
}


def compose_config():
    block = (outside.ROOT / "compose.yaml").read_text().partition("content: |\n")[2]
    return [block.partition("\nvolumes:")[0].replace("$$", "$") + "\n"]


@pytest.mark.parametrize(
    "parts",
    [
        pytest.param(parts, id=name, marks=[pytest.mark.outside] * ("redis" in "".join(parts)))
        for name, parts in (CONFIGS | {"compose": compose_config()}).items()
    ],
)
async def test_a_config_serves(parts, serve, fake, request, tmp_path, catalog):
    """Only its addresses and paths are changed, to the test's own."""
    text = "".join(parts)
    text += OPENAI * ("[providers." not in text) + price("gpt-4o", 1, 1) * ("[pricing." not in text)
    config = Sources([Source.parse(Path("crabllm.toml"), text)], ENVIRONMENT).convert(GatewayConfig)
    place = request.getfixturevalue("redis").url if "redis" in text else str(tmp_path / "db")
    settings = asdict(config) | {"storage": replace(config.storage, path=place)}
    providers = {n: replace(p, base_url=fake.url) for n, p in settings.pop("providers").items()}
    served = await serve(providers, **settings)
    served.key = config.keys[-1].key if config.keys else "unused"
    fake.script("ok")
    answer = await served.ask("chat", model="gpt4" if config.aliases else "gpt-4o")
    assert (answer.text, fake.requests[0].body["model"]) == ("ok", "gpt-4o")


async def test_crabctl_manages_a_running_gateway(start, fake, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    config = "".join([*CONTAINER, price("gpt-4o", 2.5, 10)]).replace("/data/", "")
    process = start(
        "serve",
        "--bind",
        "127.0.0.1:0",
        config=config.replace('kind = "openai"', f'base_url = "{fake.url}"'),
    )
    monkeypatch.setenv("CRABCTL_URL", url := await url_of(process))
    monkeypatch.setenv("CRABCTL_TOKEN", TOKEN)

    def run(line, status=0):
        arguments = shlex.split(os.path.expandvars(line))
        with ThreadPoolExecutor(1) as thread:  # The command runs an event loop of its own.
            result = thread.submit(CliRunner().invoke, crabctl, arguments).result()
        assert result.exit_code == status, result.output
        assert "_api_key" not in result.output and "\x1b" not in result.output
        return json.loads(result.stdout) if "--json" in line else " ".join(result.output.split())

    assert "No keys" in run("keys list")
    made = run(f"keys create my-key --models gpt-4o,{SONNET} --rpm 60 --tpm 100000")
    secret = made.partition(" key ")[2].split()[0]
    assert secret not in run("keys get my-key") + run("keys list")
    assert "rpm=120 tpm=100000" in run("keys update my-key --rpm 120")
    assert run("keys update my-key --tpm none --budget 5 --json")["rate_limit"] == {"rpm": 120}
    run(f"keys create team-backend --models gpt-4o,{SONNET} --rpm 120 --tpm 200000")

    fake.script("ok", Fail(400, "\x1b[2J"))
    async with aiohttp.ClientSession(url, headers={"x-api-key": secret}) as http:
        for user in "ab":
            await http.post(
                "/v1/chat/completions", json=body_for("chat", model="gpt-4o", user=user)
            )
    for line in ("usage", "usage --key my-key", "usage --model gpt-4o"):
        assert "my-key gpt-4o 1 100 10 $0.000350" in run(line)
    assert run("usage --key team-backend") == "No usage."
    assert "my-key $5.00 $0.000350" in run("budget")
    for flags in (
        "",
        "--key my-key --limit 50",
        "--limit 20",
        "--since 1713200000000",
        "--since 2024-01-31",
    ):
        assert "my-key gpt-4o openai 200 100 10" in run(f"logs {flags}")
    assert run("cache clear") == "Cleared the cache."
    assert "Deleted" in run("keys delete my-key")

    # These two name real services, and no call is made while they exist.
    run(
        'providers create my-openai --kind openai --api-key "$OPENAI_API_KEY" '
        "--models gpt-4o,gpt-4o-mini --weight 2"
    )
    groq = '--base-url "https://api.groq.com/openai/v1" --models llama-3.3-70b-versatile'
    run(f'providers create groq --kind openai --api-key "$GROQ_API_KEY" {groq}')
    assert "weight 2" in run("providers get my-openai")
    assert "weight 5" in run("providers update my-openai --weight 5")
    assert "my-openai openai - gpt-4o, gpt-4o-mini 5 dynamic" in run("providers list")
    run("providers delete my-openai")
    fake.routes["/models"] = Raw.json({"data": [{"id": "found"}]})
    assert "models found" in run(f"providers create near --kind custom --base-url {fake.url}")

    assert "admin token" in run("--token wrong keys list", 1)
    assert "`rate_limit.rpm`" in run("keys create k --rpm 0", 2)
    assert "Nothing to change" in run("keys update team-backend", 2)
    assert "no key" in run("keys get ../providers", 1)
    assert "Cannot reach" in run("keys list --url http://127.0.0.1:1", 1)
    assert "--url" in run("--url file:///etc budget", 2)
    command = [BIN / "crabctl", "--url", url, "--token", TOKEN, "--json", "keys", "list"]
    listed = await asyncio.to_thread(subprocess.check_output, command, env={})
    assert [row["name"] for row in json.loads(listed)] == ["team-backend"]


async def test_init_writes_a_config_that_serves_and_overwrites_none(
    start, fake, tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-secret")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", fake.url)
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(crabllm, ["init"]).exit_code == 0
    text = (path := tmp_path / "crabllm.toml").read_text()
    assert "sk-ant-secret" not in text and path.stat().st_mode & 0o777 == 0o600
    assert (CliRunner().invoke(crabllm, ["init"]).exit_code, path.read_text()) == (2, text)
    headers = {"x-api-key": tomllib.loads(text)["keys"][0]["key"]}
    fake.script("ok")
    async with aiohttp.ClientSession(await url_of(start("--bind", "127.0.0.1:0"))) as http:
        reply = await http.post("/v1/messages", json=body_for("messages"), headers=headers)
    assert reply.status == 200


def test_openapi_prints_json_or_a_page():
    described = CliRunner().invoke(crabllm, ["openapi", "--format", "json"]).stdout
    assert "patch" in json.loads(described)["paths"]["/v1/admin/providers/{name}"]
    assert CliRunner().invoke(crabllm, ["openapi", "--format", "html"]).stdout[:9] == "<!doctype"
