"""OpenAI's embeddings, asked of `/api/embed`. Ollama's OpenAI route cuts a long text silently."""

import msgspec
from msgspec import Struct

from crabllm.dialects.embeddings import EmbeddingRequest, Float32, openai_reply
from crabllm.dialects.encoding import parse, present


class Embedded(Struct):
    """Ollama's reply."""

    embeddings: list[list[Float32]]
    prompt_eval_count: int = 0


EMBEDDED = msgspec.json.Decoder(Embedded)


def encode(asked: EmbeddingRequest, model: str, window: int | None) -> bytes:
    body = present(
        model=model,
        input=asked.texts,
        dimensions=asked.dimensions,
        truncate=False,
        options={"num_ctx": window} if window else None,
    )
    return msgspec.json.encode(body)


def answer(asked: EmbeddingRequest, model: str, reply: bytes) -> bytes:
    embedded = parse(reply, EMBEDDED)
    tokens = embedded.prompt_eval_count or asked.tokens
    return openai_reply(asked, model, embedded.embeddings, tokens)
