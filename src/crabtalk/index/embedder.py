"""What turns text into vectors."""

from array import array
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Protocol

from msgspec import Struct

from crabllm import Caller, Fault, Gateway, GatewayError, extras
from crabtalk.index.vectors import Vector

MIN_SPLIT_CHARS = 100


class EmbedderError(Exception):
    """No vectors can be made now. The message names the cause and the mend."""


class Embedder(Protocol):
    """A model that turns texts into vectors."""

    @property
    def model(self) -> str: ...

    @property
    def notice(self) -> str:
        """What a person should know before it is used."""

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        """Raises `EmbedderError`."""


class GatewayEmbedder(Struct, frozen=True):
    """The embedding model that the settings name, called through the gateway."""

    gateway: Gateway
    model: str
    caller: Caller
    notice: str = ""

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        if not find_spec("numpy"):
            raise EmbedderError(f"Searching by meaning {extras.advice('embeddings')}")
        try:
            vectors = await self._embed_fitting(texts)
        except GatewayError as error:
            raise EmbedderError(f"The embedding model {self.model} failed: {error}") from None
        return [array("f", vector).tobytes() for vector in vectors]

    async def _embed_fitting(self, texts: Sequence[str]) -> list[list[float]]:
        """A text that is too long for the model gets the mean of the vectors of its halves."""
        try:
            return await self.gateway.embed(self.model, texts, caller=self.caller)
        except GatewayError as error:
            if error.fault is not Fault.OVERFLOW or max(map(len, texts)) < MIN_SPLIT_CHARS:
                raise
        if len(texts) > 1:
            middle = len(texts) // 2
            earlier = await self._embed_fitting(texts[:middle])
            return earlier + await self._embed_fitting(texts[middle:])
        text, middle = texts[0], len(texts[0]) // 2
        first, second = await self._embed_fitting([text[:middle], text[middle:]])
        return [[(a + b) / 2 for a, b in zip(first, second, strict=True)]]
