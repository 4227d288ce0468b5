"""What clients' requests have in common when they are read for translation."""

import base64
import mimetypes
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from crabllm.chat import (
    Block,
    CacheMark,
    JsonOutput,
    Media,
    Message,
    Role,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
)
from crabllm.dialects.history_cache import HistoryCache, ReadHistory
from crabllm.dialects.request_body import decode_part
from crabllm.dialects.signatures import SignatureEnvelope
from crabllm.errors import GatewayError, Unsupported, invalid

T = TypeVar("T")
Limit = Annotated[int, Meta(ge=1)]
NO_PARAMETERS = {"type": "object", "properties": {}}
TEXT_TYPES = ("text/", "application/json", "application/xml", "application/x-yaml")


class CacheControl(Struct):
    """A block's `cache_control`."""

    ttl: str | None = None


class Cacheable(Struct, kw_only=True):
    """The base of the blocks that may have a `cache_control`."""

    cache_control: CacheControl | None = None

    @property
    def mark(self) -> CacheMark | None:
        if self.cache_control is None:
            return None
        return "1h" if self.cache_control.ttl == "1h" else "5m"


class Format(Struct):
    """OpenAI's structured output. Chat nests the last three under `json_schema`."""

    type: str = "json_schema"
    json_schema: "Format | None" = None
    name: str | None = None
    schema: dict[str, Any] | None = None
    strict: bool | None = None

    def output(self, place: str) -> JsonOutput | None:
        if self.type in ("text", "json_object"):
            return None if self.type == "text" else JsonOutput()
        if self.type != "json_schema":
            raise cannot_carry(place, f"of type {self.type[:50]!r}")
        given = self.json_schema or self
        schema = needed(given.schema, f"{place}.schema")
        return JsonOutput(schema, given.name or "response", bool(given.strict))


class HistoryBuilder:
    """Gathers a client's items into neutral messages. Opening system messages become `system`."""

    def __init__(self, system: Iterable[Text] = (), cache: HistoryCache | None = None) -> None:
        self.system = list(system)
        self.messages: tuple[Message, ...] = ()
        """Complete once `each_unread` has been gone through."""
        self._cache = cache
        self._turns: list[tuple[Role, list[Block]]] = []
        """Those after `messages`."""
        self._for_call: SignatureEnvelope | None = None
        self._is_reusable = True

    def each_unread(
        self, items: Sequence[Raw], shape: type[T], field: str
    ) -> Iterator[tuple[T, str]]:
        """Each item to add, with its place in the request. Those in the cache are not given."""
        cache, own_system = self._cache, len(self.system)
        items = [*cache.earlier_items, *items] if cache else items
        known = cache.find(items) if cache else None
        start, reused = known.shared_with(items) if known else (0, 0)
        boundaries = []
        if known and start:
            self.system += known.system
            self.messages = tuple(known.messages[:reused])
            boundaries = list(known.boundaries[: bisect_right(known.boundaries, (start, reused))])
        for position in range(start, len(items)):
            place = f"{field}[{position}]"
            yield decode_part(items[position], shape, place), place
            # What the model said could still be continued by the next item.
            is_closed = bool(self._turns) and self._turns[-1][0] != "assistant"
            if is_closed and self._is_reusable and not self._for_call:
                boundaries.append((position + 1, reused + len(self._turns)))
        new = [Message(role, tuple(blocks)) for role, blocks in self._turns]
        self.messages += tuple(map(cache.finish, new) if cache else new)
        if cache:
            read = ReadHistory(items, self.system[own_system:], self.messages, boundaries)
            cache.keep(read, reused)

    def read_again_next_time(self) -> None:
        """The item being read changes more than the history, such as the tools."""
        self._is_reusable = False

    def add(self, role: Role, blocks: Sequence[Block]) -> None:
        """What the model said in a row is one turn, however the client cut it up."""
        is_opening = not (self._turns or self.messages)
        if role == "system" and is_opening and all(isinstance(b, Text) for b in blocks):
            self.system += [block for block in blocks if isinstance(block, Text)]
        elif role == "assistant" and self._turns and self._turns[-1][0] == role:
            self._turns[-1][1].extend(blocks)
        elif blocks:
            self._turns.append((role, list(blocks)))

    def add_piece(self, piece: Text | Thinking) -> None:
        """Something that the model said, which a client may keep in the pieces that it came in."""
        role, blocks = self._turns[-1] if self._turns else ("user", [])
        last = blocks[-1] if role == "assistant" and blocks else None
        if isinstance(last, Text | Thinking) and last == type(piece)(last.text):
            blocks[-1] = type(piece)(last.text + piece.text)
        elif piece.text:
            self.add("assistant", [piece])

    def answered_call(self, call_id: str | None, name: str | None, place: str) -> str:
        """The id of the call that a result is for, in a dialect whose results need not say."""
        earlier = ((message.role, message.blocks) for message in reversed(self.messages))
        answered = set()
        for role, blocks in chain(reversed(self._turns), earlier):
            answered |= {block.call_id for block in blocks if isinstance(block, ToolResult)}
            if role == "assistant":
                calls = [b for b in blocks if isinstance(b, ToolCall) and b.id not in answered]
                fitting = [call for call in calls if call.id == call_id]
                fitting += [call for call in calls if not name or call.name == name]
                if fitting:
                    return fitting[0].id
                break
        raise invalid(place, "is a tool's result, but the turn before it has no such call.")

    def add_thinking(self, envelope: SignatureEnvelope, text: str) -> None:
        if envelope.for_call:
            self._for_call = envelope
        elif (thinking := envelope.thinking(text)) != Thinking(""):
            self.add("assistant", [thinking])

    def add_call(self, call: ToolCall) -> None:
        if self._for_call:
            call, self._for_call = replace(call, signature=self._for_call.signature), None
        self.add("assistant", [call])

    def add_result(
        self,
        call_id: str,
        content: Sequence[Text | Media],
        failed: bool = False,
        mark: CacheMark | None = None,
    ) -> None:
        """A mark inside a result moves to the result, the only place that every provider has."""
        mark = mark or next((part.cache for part in content if part.cache), None)
        bare = tuple(replace(part, cache=None) if part.cache else part for part in content)
        self.add("tool", [ToolResult(call_id, bare, failed, mark)])


def needed(value: T | None, place: str) -> T:
    if value is None:
        raise invalid(place, "is required.")
    return value


def cannot_carry(place: str, what: str = "") -> Unsupported:
    subject = f"`{place}` {what}".rstrip()
    return Unsupported(
        f"{subject} cannot be translated to its API. Leave that out, or use a model whose "
        "provider speaks your client's own API",
        param=place,
    )


def not_served(place: str) -> GatewayError:
    """For a dialect that is always translated, so that no other provider would help."""
    return invalid(place, "is not supported by this gateway. Leave it out.")


def refuse_given(request: Struct, *names: str) -> None:
    for name in names:
        if getattr(request, name) not in (None, False, [], ""):
            raise cannot_carry(name)


def media_at(url: str, place: str, default_type: str, name: str = "") -> Text | Media:
    """What a `data:` or web URL holds."""
    if url.startswith("data:"):
        head, _, data = url[5:].partition(",")
        if not head.endswith(";base64") or not data:
            raise invalid(place, "must be a data URL such as data:image/png;base64,...")
        return inline(head.partition(";")[0] or default_type, data, place, name)
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https"):
        raise invalid(place, "must be an http(s) URL or a base64 data URL.")
    guessed = mimetypes.types_map.get(f".{parts.path.rpartition('.')[2].lower()}", "")
    known = guessed.startswith("image/") or guessed == "application/pdf"
    return Media(guessed if known else default_type, url=url, name=name)


def file_of(data: str, place: str, name: str) -> Text | Media:
    """OpenAI's `file_data`: a data URL, or bare base64 whose type the name tells."""
    guessed = mimetypes.types_map.get(f".{name.rpartition('.')[2].lower()}", "application/pdf")
    if data.startswith("data:"):
        return media_at(data, place, guessed, name)
    return inline(guessed, data, place, name)


def inline(media_type: str, data: str, place: str, name: str = "") -> Text | Media:
    """A text file becomes text, which every provider takes."""
    media_type = media_type.lower().replace("image/jpg", "image/jpeg")
    if not media_type.startswith(TEXT_TYPES):
        return Media(media_type, data, name=name)
    try:
        return titled(name, base64.b64decode(data).decode())
    except ValueError:
        raise invalid(place, "must be UTF-8 text in base64.") from None


def titled(title: str | None, text: str) -> Text:
    return Text(f"{title}\n\n{text}" if title else text)
