"""Provider kinds that an installed package adds."""

import subprocess
import sys

import pytest

from crabllm import ConfigError, Gateway, GatewayConfig, Message, ProviderConfig, Request
from crabllm.config.checking import checked
from crabllm.config.schema import BUILT_IN_KINDS
from crabllm.providers import KINDS
from tests.fakes.provider import Say

ENTRY_POINTS = """\
[crabllm.providers]
acme = acme_provider:Acme
missing = acme_missing:Acme
function = acme_provider:function
crashing = acme_provider:Crashing
openai = acme_missing:Acme
"""
MODULE = """\
from crabllm import OpenAIProvider

class Acme(OpenAIProvider):
    async def address(self, request):
        url, headers = await super().address(request)
        return url, {**headers, "x-acme-region": self.config.region}

class Crashing(OpenAIProvider):
    def __init__(self, name, config, preset, resources):
        raise RuntimeError(f"no luck with {config.api_key}")

def function():
    pass
"""
HELLO = Request(model="m", messages=(Message.of("user", "Hello"),))


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    metadata = tmp_path / "site" / "acme_provider-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-provider\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    (metadata.parent / "acme_provider.py").write_text(MODULE)
    monkeypatch.syspath_prepend(metadata.parent)
    yield
    sys.modules.pop("acme_provider", None)


def config_of(**providers):
    return checked({"providers": providers}, GatewayConfig)


async def test_an_installed_kind_serves_calls(fake, tmp_path):
    fake.script(Say("Hi"))
    config = config_of(mine={"kind": "acme", "base_url": fake.url, "models": ["m"], "region": "eu"})
    async with Gateway(config, home=tmp_path) as gateway:
        reply = await gateway.complete(HELLO)
    assert (reply.provider, reply.message.text) == ("mine", "Hi")
    assert fake.requests[0].headers["x-acme-region"] == "eu"


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("missing", "No module named 'acme_missing'"),
        ("function", "not a subclass of crabllm.Provider"),
        ("crashing", "RuntimeError: no luck with [redacted]"),
    ],
)
async def test_a_broken_kind_is_reported_and_the_others_serve(fake, tmp_path, caplog, kind, cause):
    fake.script(Say("Hi"))
    shared = {"base_url": fake.url, "models": ["m"]}
    config = config_of(
        bad={"kind": kind, "api_key": "a-long-secret", **shared}, good={"kind": "openai", **shared}
    )
    async with Gateway(config, home=tmp_path) as gateway:
        assert (await gateway.complete(HELLO)).provider == "good"
    (warning,) = [record.message for record in caplog.records if "left out" in record.message]
    assert f"provider 'bad': its kind '{kind}'" in warning
    assert cause in warning


def test_wrong_settings_are_still_errors(tmp_path):
    with pytest.raises(ConfigError, match=r"providers\.p\.kind: must be one of: acme, anthropic"):
        config_of(p={"kind": "acne"})
    with pytest.raises(ConfigError, match="provider 'p': kind must be one of: acme"):
        Gateway(GatewayConfig(providers={"p": ProviderConfig(kind="acne")}), home=tmp_path)
    with pytest.raises(ConfigError, match="provider 'p': needs a base_url"):
        Gateway(config_of(p={"kind": "acme"}), home=tmp_path)


def test_built_in_kinds_search_no_packages(tmp_path):
    assert set(BUILT_IN_KINDS) == set(KINDS)
    program = """if True:
        import sys
        from crabllm import Gateway, GatewayConfig
        from crabllm.config.checking import checked
        Gateway(checked({"providers": {"p": {"kind": "anthropic"}}}, GatewayConfig))
        assert "importlib.metadata" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, check=True)
