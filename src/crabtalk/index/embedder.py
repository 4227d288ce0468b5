"""What turns text into vectors."""

from array import array
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Protocol

from msgspec import Struct

from crabllm import Caller, Gateway, GatewayError, extras
from crabtalk.index.vectors import Vector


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
            vectors = await self.gateway.embed(self.model, texts, caller=self.caller)
        except GatewayError as error:
            raise EmbedderError(f"The embedding model {self.model} failed: {error}") from None
        return [array("f", vector).tobytes() for vector in vectors]
