"""The two encodings of an embedding in OpenAI's API: a list of numbers, and base64."""

import base64
import re
import struct
from collections.abc import Sequence

import msgspec

from crabllm.errors import Fault, GatewayError

FIRST_VECTOR = re.compile(rb'"embedding"\s*:\s*(["\[])')


def to_base64(vector: Sequence[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()


def from_base64(text: str) -> list[float]:
    return [number for (number,) in struct.iter_unpack("<f", base64.b64decode(text))]


def in_encoding(reply: bytes, encoding_format: str | None) -> bytes:
    """The reply with its vectors as they were asked for, since many servers ignore the request."""
    first = FIRST_VECTOR.search(reply)
    wants_base64 = encoding_format == "base64"
    if first is None or (first[1] == b'"') == wants_base64:
        return reply
    convert = to_base64 if wants_base64 else from_base64
    try:
        fields = msgspec.json.decode(reply)
        for item in fields["data"]:
            item["embedding"] = convert(item["embedding"])
    except (ValueError, LookupError, TypeError, OverflowError, struct.error):
        raise GatewayError(Fault.BROKEN_STREAM, "its embeddings are malformed") from None
    return msgspec.json.encode(fields)
