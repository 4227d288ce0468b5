"""The real local embedder, downloaded once beside the real model, for tests marked `outside`."""

import asyncio
import shutil

import pytest

from crabtalk.index.embedder import EmbedderError
from crabtalk.index.local import LocalEmbedder
from tests.real_model import CACHE, NETWORK


@pytest.fixture(scope="session")
def give_embedder():
    """Puts the model's files into a home."""
    cached = LocalEmbedder(CACHE)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("HF_ENDPOINT", raising=False)
        for name, value in NETWORK.items():
            patch.setenv(name, value)
        try:
            with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
                runner.run(cached.download())
        except EmbedderError as error:
            pytest.skip(f"needs the embedding model: {error}")
    return lambda home: shutil.copytree(cached.folder, LocalEmbedder(home).folder)
