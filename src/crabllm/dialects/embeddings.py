"""OpenAI's embeddings request and reply, for the providers that have a shape of their own."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from crabllm.dialects.estimate import text_tokens
from crabllm.dialects.vectors import to_base64
from crabllm.errors import Fault, GatewayError, Unsupported

FLOAT32_MAX = 3.4e38
Float32 = Annotated[float, Meta(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]


class EmbeddingRequest(Struct):
    """A request for embeddings, in OpenAI's shape."""

    input: str | list[Any]
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    encoding_format: Literal["float", "base64"] | None = None

    @property
    def texts(self) -> list[str]:
        texts = [self.input] if isinstance(self.input, str) else self.input
        if not all(isinstance(text, str) for text in texts):
            raise Unsupported("it embeds text, not tokens. Send `input` as strings", param="input")
        return texts

    @property
    def tokens(self) -> int:
        """An estimate, for a provider that does not say."""
        return sum(map(text_tokens, self.texts))


def openai_reply(
    asked: EmbeddingRequest, model: str, vectors: list[list[float]], tokens: int
) -> bytes:
    if len(vectors) != len(asked.texts):
        problem = f"it gave {len(vectors)} vectors for {len(asked.texts)} texts"
        raise GatewayError(Fault.BROKEN_STREAM, problem)
    packed = asked.encoding_format == "base64"
    data = [
        {
            "object": "embedding",
            "index": index,
            "embedding": to_base64(vector) if packed else vector,
        }
        for index, vector in enumerate(vectors)
    ]
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), tokens)
    return msgspec.json.encode({"object": "list", "data": data, "model": model, "usage": usage})
