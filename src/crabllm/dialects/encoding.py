"""JSON helpers that the codecs share."""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import msgspec

from crabllm.chat import Media, Message
from crabllm.errors import Fault, GatewayError

T = TypeVar("T")
LONG_HISTORY_MESSAGES = 8
UNDONE = object()
SURROGATE = re.compile(rb"\\u[dD]")
ESCAPE = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<half>\\ud[89a-f][0-9a-f]{2})",
    re.IGNORECASE,
)
"""An escaped backslash, a surrogate pair, or half of a pair."""


def memoized(message: Message, work: Callable[..., T], *context: Hashable) -> T:
    """`work(message, *context)`, remembered for as long as the message lives.

    A conversation sends its whole history at every step; this keeps that from being encoded again.
    """
    done: dict[Any, Any] = message.__dict__
    key = (work, *context)
    result: T = done.get(key, UNDONE)
    if result is UNDONE:
        result = done[key] = work(message, *context)
    return result


def memoized_each(
    messages: Sequence[Message], work: Callable[..., T], *context: Hashable
) -> list[T]:
    """`memoized` for a whole history, without visiting each of its messages at every step.

    The first message remembers the results of the last time, and which messages followed it.
    """
    if len(messages) < LONG_HISTORY_MESSAGES:
        return [memoized(message, work, *context) for message in messages]
    notes, key, others = memo_of(messages[0]), (memoized_each, work, *context), tuple(messages[1:])
    known, earlier_results = notes.get(key, ((), []))
    results: list[T] = earlier_results[: 1 + shared_length(known, others)]
    results += [memoized(message, work, *context) for message in messages[len(results) :]]
    notes[key] = others, results
    return results.copy()


def shared_length(first: Sequence[T], second: Sequence[T]) -> int:
    """How many first items two sequences share. It is quick if they differ near their ends."""
    shared, step = min(len(first), len(second)), 2
    while shared and first[:shared] != second[:shared]:
        shared, step = max(shared - step, 0), step * 4
    for one, other in zip(first[shared:], second[shared:], strict=False):
        if one is not other and one != other:
            break
        shared += 1
    return shared


def memo_of(message: Message) -> dict[Any, Any]:
    return message.__dict__


def raw(value: Any) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


def present(**fields: Any) -> dict[str, Any]:
    """The fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


class UnreadableReply(GatewayError):
    """A reply that is valid JSON, but in a shape that is not known here."""


def parse(data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Read something that a provider sent."""
    try:
        try:
            return decoder.decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return decoder.decode(with_sound_unicode(data))
    except msgspec.ValidationError as error:
        raise UnreadableReply(Fault.BROKEN_STREAM, f"the reply is malformed ({error})") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GatewayError(Fault.BROKEN_STREAM, f"the reply is malformed ({error})") from None


def with_sound_unicode(data: bytes) -> bytes:
    """JSON with U+FFFD for each half character that a server cut off at a token's edge."""
    return with_whole_pairs(data if data.isascii() else data.decode(errors="replace").encode())


def with_whole_pairs(data: bytes) -> bytes:
    if not SURROGATE.search(data):
        return data
    return ESCAPE.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], data)


def json_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def json_object(text: str) -> dict[str, Any] | None:
    """The JSON object in `text`, or None if it is not one."""
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def data_url(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{media.data}"


def unfinished() -> GatewayError:
    return GatewayError(Fault.BROKEN_STREAM, "the reply ended before it was complete")
