"""Embedding through the gateway."""

from array import array

from crabllm import Caller, Gateway, GatewayConfig, ProviderConfig
from crabtalk.index.embedder import GatewayEmbedder
from tests.fakes.provider import ollama


async def test_a_text_that_is_too_long_for_the_model_is_read_in_parts(fake, tmp_path):
    fake.routes["/api/embed"] = ollama.embed
    settings = ProviderConfig(base_url=fake.url, models=("e",))
    async with Gateway(GatewayConfig(providers={"ollama": settings}), home=tmp_path) as gateway:
        embedder = GatewayEmbedder(gateway, "e", Caller())
        vectors = await embedder.embed(["crab", "word " * 399 + "crab "])
    assert [list(array("f", vector)) for vector in vectors] == [[1, 0], [0.5, 199.5]]
