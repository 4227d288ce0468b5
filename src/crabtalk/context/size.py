"""How full the prompt is, and where it can be cut."""

import math
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct

from crabllm import Message
from crabllm.dialects.encoding import memoized_each
from crabllm.dialects.estimate import TOKENS_PER_IMAGE
from crabtalk.sessions.pictures import media_in
from crabtalk.sessions.transcript import Entry, Transcript

# Cautious: English has about four bytes a token, but code, numbers and Chinese have about three.
BYTES_PER_TOKEN = 3
SOFT_SHARE = 0.65
HARD_SHARE = 0.9


class CompactionThresholds(Struct, frozen=True):
    """The prompt sizes, in tokens, at which compaction should and must happen."""

    window: int
    soft: int
    hard: int

    @classmethod
    def of(cls, window: int, threshold: int | None) -> "CompactionThresholds":
        hard = int(window * HARD_SHARE)
        return cls(window, min(threshold or int(window * SOFT_SHARE), hard), hard)

    @property
    def wait(self) -> int:
        """The size at which a request waits for a summary that is still being written."""
        return min(math.ceil(self.soft * HARD_SHARE / SOFT_SHARE), self.hard)

    @property
    def tail(self) -> int:
        """How much of the newest history is kept word for word."""
        return min(self.soft // 4, 40_000)


def tokens_in(text: str) -> int:
    return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)


def size_of(entries: Iterable[Entry]) -> int:
    return sum(memoized_each([entry.message for entry in entries], _size))


def estimated_tokens(transcript: Transcript) -> int:
    head_tokens = len(msgspec.json.encode(transcript.head)) // BYTES_PER_TOKEN
    return head_tokens + size_of(transcript.entries)


def used_tokens(transcript: Transcript) -> int:
    """What the provider last counted, plus an estimate for what is newer."""
    if not transcript.measured:
        return estimated_tokens(transcript)
    counted = transcript.context_tokens + size_of(transcript.entries[transcript.measured :])
    # A server that silently cuts the prompt reports only what it kept.
    return max(counted, estimated_tokens(transcript) // 2)


def cut_point(entries: Sequence[Entry], tail: int) -> int:
    """Where the kept part begins: never between a call and its results, and never after the end."""
    cut = len(entries)
    size = 0
    for index in reversed(range(len(entries))):
        size += size_of([entries[index]])
        if size > tail and cut < len(entries):
            break
        if entries[index].message.role != "tool" and entries[index].kind != "note":
            cut = index
    return cut


def _size(message: Message) -> int:
    media = [len(each.data) for each in media_in(message)]
    text = len(msgspec.json.encode(message.blocks)) - sum(media)
    return text // BYTES_PER_TOKEN + TOKENS_PER_IMAGE * len(media)


def room_for_text(window: int) -> int:
    """How many characters to give a model that is to rewrite them. Its answer may be as long."""
    return min(window * BYTES_PER_TOKEN // 3, 60_000)
