"""The daemon's wire protocol: the messages in `pb`, and their framing."""

import asyncio

from google.protobuf.message import Message

from crabtalk.config.loading import load_at_first_use
from crabtalk.config.names import MAX_TEXT

# protobuf imports its pure Python messages even when it uses its compiled ones, and that takes as
# long as all the rest of it.
load_at_first_use("google.protobuf.internal.python_message")

from crabtalk.protocol import crabtalk_pb2 as pb  # noqa: E402

__all__ = ["MAX_FRAME", "MAX_TEXT", "FrameError", "frame", "pb", "read_frame"]

MAX_FRAME = 16 << 20


class FrameError(Exception):
    """The connection can no longer be understood."""


def frame(message: Message) -> bytes:
    payload = message.SerializeToString()
    if len(payload) > MAX_FRAME:
        raise FrameError(f"a frame of {len(payload):,} bytes is over the limit of 16 MiB")
    return len(payload).to_bytes(4, "big") + payload


async def read_frame(reader: asyncio.StreamReader, limit: int = MAX_FRAME) -> bytes | None:
    """The next payload, or None once the other side has gone."""
    try:
        size = int.from_bytes(await reader.readexactly(4), "big")
        if size > limit:
            raise FrameError(f"a frame of {size:,} bytes is over the limit of {limit:,}")
        return await reader.readexactly(size)
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
