"""Mend the events of a passing stream in which each has a type, as in Messages and Responses."""

import re
from collections.abc import Callable

import msgspec

from crabllm.dialects.client import Payload
from crabllm.dialects.encoding import parse
from crabllm.dialects.sse import EventSplitter, frame

ANY = msgspec.json.Decoder()
EVENT_NAME = re.compile(rb"^event: ?([\w.]+)", re.MULTILINE)
Completer = Callable[[Payload], list[Payload]]


def completed_frames(frames: bytes, prefixes: tuple[str, ...], complete: Completer) -> bytes:
    """Replaces each event whose type has one of `prefixes` with what `complete` makes of it."""
    parts = frames.split(b"\n\n")[:-1]
    return b"".join(_completed_frame(part + b"\n\n", prefixes, complete) for part in parts)


def filled(given: object, defaults: Payload) -> Payload:
    fields = given if isinstance(given, dict) else {}
    return fields | {name: value for name, value in defaults.items() if fields.get(name) is None}


def _completed_frame(original: bytes, prefixes: tuple[str, ...], complete: Completer) -> bytes:
    data = b"".join(EventSplitter().feed(original)).strip()
    if not data or data == b"[DONE]":
        return original
    event = parse(data, ANY)
    name = EVENT_NAME.search(original)
    if not isinstance(event, dict):
        return b""
    kind = event.get("type") or (name[1].decode() if name else None)
    if not (isinstance(kind, str) and kind.startswith(prefixes)):
        return original
    events = complete(event | {"type": kind})
    if name and events == [event]:
        return original
    return b"".join(frame(each, named=True) for each in events)
