"""A client's JSON body: checked and patched at its top level, and otherwise left as bytes."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from crabllm.errors import Fault, GatewayError, invalid

T = TypeVar("T")
MAX_VALUES = 2_000_000
"""Each costs far more decoded than written, and no model's window has room for this many."""
MAX_MODEL_NAME_CHARS = 512
FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
REMOVE = object()
LARGE_BODY_BYTES = 16 << 10
NULL, TRUE = msgspec.Raw(b"null"), msgspec.Raw(b"true")
HALF_PAIR = re.compile(rb"\\ud[89ab]..(?!\\ud[c-f])", re.IGNORECASE)


class FieldCheck(Struct, frozen=True):
    """What a field must be, as told by how its JSON starts. Any field may be null."""

    words: str
    start: re.Pattern[bytes]
    needed: bool = False
    """Whether it may not be left out, null or an empty array."""

    def __or__(self, other: "FieldCheck") -> "FieldCheck":
        either = re.compile(self.start.pattern + b"|" + other.start.pattern)
        return FieldCheck(f"{self.words} or {other.words}", either)

    def required(self) -> "FieldCheck":
        start = re.compile(rb"(?!\[\s*\])(?:%b)" % self.start.pattern)
        return FieldCheck(self.words, start, needed=True)

    def refusal(self, name: str, value: msgspec.Raw) -> GatewayError:
        if value == NULL:
            return invalid(name, f"is required, and must be {self.words}.")
        takes_arrays = self.start.match(b"[0]")
        if takes_arrays and LIST.start.match(value):
            return invalid(name, "must not be empty.")
        return invalid(name, f"must be {self.words}.")


TEXT = FieldCheck("a string", re.compile(rb'"'))
LIST = FieldCheck("an array", re.compile(rb"\["))
OBJECT = FieldCheck("an object", re.compile(rb"\{"))
FLAG = FieldCheck("true or false", re.compile(rb"[tf]"))
NUMBER = FieldCheck("a number, not below 0", re.compile(rb"\d"))
COUNT = FieldCheck("a whole number, not below 0", re.compile(rb"\d+\Z"))
MODEL = TEXT.required()
CHAT_CHECKS = {"stream": FLAG, "temperature": NUMBER, "top_p": NUMBER, "tools": LIST}


class RequestBody:
    """A client's JSON body, decoded only at its top level."""

    def __init__(self, data: bytes, checks: Mapping[str, FieldCheck]) -> None:
        self.data = data = data.removeprefix(b"\xef\xbb\xbf")
        refuse_too_many_values(data)
        self.fields = fields = _decoded(FIELDS.decode, data)
        if not data.isascii():
            _decoded(bytes.decode, data)  # What was skipped over has not been checked.
        self.model = _model_name(bytes(fields.get("model", NULL)))
        for name, check in checks.items():
            if name in fields or check.needed:
                value = fields.get(name, NULL)
                if not check.start.match(value) and (check.needed or value != NULL):
                    raise check.refusal(name, value)
        self.streamed = fields.get("stream") == TRUE

    def get(self, name: str) -> Any:
        return _decoded(msgspec.json.decode, self.fields[name]) if name in self.fields else None

    def holds(self, words: bytes) -> bool:
        """`words` must have no comma, since a `ContinuedBody` is searched in two parts."""
        return contains(self.data, words)

    def scan_history(self, history: str, scan: Callable[[msgspec.Raw], T]) -> list[T]:
        """What `scan` finds in each part of the field `history`. A part is a JSON value."""
        return [scan(self.fields[history])] if history in self.fields else []

    def patched(self, model: str, changes: Mapping[str, Any] | None = None) -> bytes:
        if model == self.model and not changes:
            return self.data
        if model == self.model and changes and self.fields.keys().isdisjoint(changes):
            added = {name: value for name, value in changes.items() if value is not REMOVE}
            if added:  # As for every stream. Encoding a large body anew would copy it many times.
                opening = memoryview(self.data)[: self.data.rindex(b"}")]
                return b"".join((opening, b",", msgspec.json.encode(added)[1:]))
        fields = {**self.fields, "model": model, **(changes or {})}
        return msgspec.json.encode({k: value for k, value in fields.items() if value is not REMOVE})

    def mended(self, mend: Callable[[dict[str, Any]], None]) -> "RequestBody":
        """A copy that `mend` has changed in place. A history of the wrong shape is left to fail."""
        whole = decode(self.data, dict[str, Any])
        before = msgspec.json.encode(whole)
        try:
            mend(whole)
        except (TypeError, LookupError, AttributeError):
            return self
        after = msgspec.json.encode(whole)
        return self if after == before else RequestBody(after, {})


@lru_cache(256)
def _model_name(field: bytes) -> str:
    if not MODEL.start.match(field):
        raise MODEL.refusal("model", msgspec.Raw(field))
    name: str = _decoded(msgspec.json.decode, field)
    if len(name) > MAX_MODEL_NAME_CHARS or not name.isprintable():
        raise invalid("model", f"must be a name of at most {MAX_MODEL_NAME_CHARS} characters.")
    return name


def contains(data: bytes, words: bytes) -> bool:
    if len(data) < LARGE_BODY_BYTES:
        return data.find(words) >= 0
    return bool(_memmem()(data, len(data), words, len(words)))


@cache
def _memmem() -> Callable[[bytes, int, bytes, int], int | None]:
    """The C library's search, which is four times as fast as `in`."""
    import ctypes

    search = ctypes.PyDLL(None).memmem
    search.argtypes, search.restype = (ctypes.c_char_p, ctypes.c_size_t) * 2, ctypes.c_void_p
    return search


def decode(data: bytes, shape: type[T]) -> T:
    """Read a client's request, or raise an error that names the field at fault."""
    return _decoded(lambda data: msgspec.json.decode(data, type=shape), data)


def top_level(data: bytes) -> dict[str, msgspec.Raw]:
    """The fields of a client's body, none of them decoded."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    refuse_too_many_values(data)
    return _decoded(FIELDS.decode, data)


def refuse_too_many_values(data: bytes) -> None:
    if len(data) > MAX_VALUES and sum(map(data.count, (b",", b"[", b"{"))) > MAX_VALUES:
        problem = f"The body holds more than {MAX_VALUES:,} values. Send less at once."
        raise GatewayError(Fault.BAD_REQUEST, problem, status=413)


def with_top_level(data: bytes, changes: Mapping[str, Any]) -> bytes:
    """A client's body with other values in these fields. The rest is not decoded."""
    return msgspec.json.encode({**top_level(data), **changes})


def decode_part(data: msgspec.Raw, shape: type[T], place: str) -> T:
    """The same for a part of a request, which stands at `place`."""
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        problem, _, inner_place = str(error).partition(" - at `$")
        raise invalid(place + inner_place.rstrip("`"), f"is not valid: {problem}.") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return decode(bytes(data), shape)  # Which raises the error in our words.


def _decoded(read: Callable[[Any], T], data: bytes | msgspec.Raw) -> T:
    try:
        return read(data)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        if place:
            raise invalid(place.rstrip("`"), f"is not valid: {problem}.") from None
        problem = f"The body must be a JSON object with the right fields: {problem}."
    except msgspec.DecodeError as error:
        problem = f"The body is not valid JSON: {error}."
        if HALF_PAIR.search(data):
            problem += " It may hold half of a surrogate pair: cut text between whole characters."
    except UnicodeError:
        problem = "The body is not valid JSON: it must be UTF-8, and not compressed."
    except RecursionError:
        problem = "The body is nested too deeply."
    raise GatewayError(Fault.BAD_REQUEST, problem)
