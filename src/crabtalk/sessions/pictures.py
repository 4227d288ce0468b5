"""The pictures in a message, tool results included."""

import hashlib
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from crabllm import Media, Message, Text, ToolResult
from crabllm.chat import Block
from crabllm.dialects.encoding import memoized


def pictures_in(message: Message) -> dict[str, Media]:
    """By their digests."""
    return memoized(message, _by_digest)


def with_descriptions(message: Message, texts: Mapping[str, str]) -> Message:
    """The message with each picture replaced by the text that `texts` has for its digest."""

    def part(old: Text | Media) -> Text | Media:
        if isinstance(old, Media) and _digest(old) in texts:
            return Text(texts[_digest(old)])
        return old

    def block(old: Block) -> Block:
        if isinstance(old, ToolResult):
            return replace(old, content=tuple(map(part, old.content)))
        return part(old) if isinstance(old, Media) else old

    return Message(message.role, tuple(map(block, message.blocks)))


def media_in(message: Message) -> Iterator[Media]:
    for block in message.blocks:
        parts = block.content if isinstance(block, ToolResult) else (block,)
        yield from (part for part in parts if isinstance(part, Media))


def _by_digest(message: Message) -> dict[str, Media]:
    return {_digest(media): media for media in media_in(message)}


def _digest(media: Media) -> str:
    return hashlib.sha256((media.data or media.url).encode()).hexdigest()[:12]
