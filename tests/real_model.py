"""A small real model under a real llama-server, for tests marked `outside`.

The model is downloaded once, into $CRABTALK_TEST_CACHE or the system's temporary folder.
Import the fixtures that a test module uses.
"""

import asyncio
import os
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import pytest

from crabllm import ProviderConfig
from crabllm.providers.base import Resources
from crabllm.providers.local import llama
from crabllm.providers.local.download import FetchError
from crabllm.providers.local.model_store import gguf_of, weights_of
from crabllm.providers.local.pool import ServerPool
from crabllm.providers.local.pull import Pull

NAME = "smollm2-360m"
FOR_MLX = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(
    os.environ.get("CRABTALK_TEST_CACHE")
    or Path(tempfile.gettempdir()) / f"crabtalk-test-cache-{os.getuid()}"
)
# Read at import, before any test's environment is cleaned.
NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name == "HF_ENDPOINT" or name.lower().endswith("_proxy")
}


@dataclass(frozen=True)
class RealModel:
    name: str
    """What requests call it: the path of its file, so that it works from any home."""

    @property
    def provider(self):
        """For a gateway that starts and stops the server itself. Replies are deterministic."""
        return ProviderConfig(kind="llamacpp", models=(self.name,))


@dataclass(frozen=True)
class RealServer:
    url: str
    """Without `/v1`."""
    key: str
    model: str


@pytest.fixture(scope="session")
def real_model():
    if llama.find(CACHE) is None:
        pytest.skip("needs llama-server on PATH or in $LLAMA_SERVER")
    if not gguf_of(CACHE, NAME).exists():
        _pull(NAME)
    return RealModel(str(gguf_of(CACHE, NAME)))


@pytest.fixture(scope="session")
def real_mlx():
    """The folder of a model for mlx-lm."""
    pytest.importorskip("mlx.core")
    if not weights_of(CACHE, FOR_MLX).exists():
        _pull(FOR_MLX)
    return weights_of(CACHE, FOR_MLX)


def _pull(name):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_ENDPOINT", raising=False)
        for variable, value in NETWORK.items():
            patch.setenv(variable, value)
        try:
            _run(_run(Pull.named(name, CACHE)).run(lambda *_: None))
        except FetchError as error:
            pytest.skip(f"needs the model {name}: {error}")


@pytest.fixture(scope="session")
def real_server(real_model, tmp_path_factory):
    """A running llama-server, as a user would have one."""
    resources = Resources(tmp_path_factory.mktemp("llama"))
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start():
        return await resources.shared(ServerPool).server(llama.launch(CACHE, NAME, None))

    try:
        server = asyncio.run_coroutine_threadsafe(start(), loop).result()
        yield RealServer(server.url, server.key, NAME)
    finally:
        asyncio.run_coroutine_threadsafe(resources.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _run(coroutine):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(coroutine)
