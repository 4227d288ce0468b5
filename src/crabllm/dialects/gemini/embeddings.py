"""OpenAI's embeddings, asked of Gemini."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from crabllm.dialects.encoding import parse, present
from crabllm.dialects.estimate import text_tokens
from crabllm.dialects.vectors import to_base64
from crabllm.errors import Fault, GatewayError, Unsupported

MAX_BATCH_TEXTS = 100
FLOAT32_MAX = 3.4e38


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
        """An estimate: Gemini does not say."""
        return sum(map(text_tokens, self.texts))


class Vector(Struct):
    """One embedding in Gemini's reply."""

    values: list[Annotated[float, Meta(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]]


class Batch(Struct):
    """Gemini's reply to `batchEmbedContents`."""

    embeddings: list[Vector]


BATCH = msgspec.json.Decoder(Batch)


def batches(asked: EmbeddingRequest, model: str) -> list[bytes]:
    requests = [
        present(
            model=f"models/{model.removeprefix('models/')}",
            content={"parts": [{"text": text}]},
            outputDimensionality=asked.dimensions,
        )
        for text in asked.texts
    ]
    starts = range(0, len(requests), MAX_BATCH_TEXTS)
    return [msgspec.json.encode({"requests": requests[n : n + MAX_BATCH_TEXTS]}) for n in starts]


def answer(asked: EmbeddingRequest, model: str, replies: list[bytes]) -> bytes:
    vectors = [vector.values for reply in replies for vector in parse(reply, BATCH).embeddings]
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
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), asked.tokens)
    return msgspec.json.encode({"object": "list", "data": data, "model": model, "usage": usage})
