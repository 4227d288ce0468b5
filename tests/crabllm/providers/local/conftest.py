import pytest

from crabllm.providers.local import download
from tests.crabllm.providers.local.hub import Hub
from tests.real_model import real_mlx, real_model, real_server  # noqa: F401


@pytest.fixture
def hub(monkeypatch):
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("GITHUB_API_URL", hub.url)
        monkeypatch.setenv("OLLAMA_REGISTRY_URL", hub.url)
        monkeypatch.setattr(download, "RETRY_DELAY_S", 0)
        yield hub
