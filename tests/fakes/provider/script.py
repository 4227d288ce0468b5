"""What a test can tell the fake provider to do."""

import hashlib
import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Call:
    name: str
    arguments: str
    id: str = ""
    namespace: str = ""
    """Only Responses has these."""


def call(name, /, **arguments):
    return Call(name, json.dumps(arguments))


@dataclass
class Gate:
    """Holds a reply back, after its first text, until the test opens it."""

    reached: threading.Event = field(default_factory=threading.Event)
    opened: threading.Event = field(default_factory=threading.Event)

    def hold(self):
        self.reached.set()
        self.opened.wait(60)


@dataclass
class Say:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    phase: str = ""
    """What Responses says the text is: `commentary` or `final_answer`."""
    truncated: bool = False
    """Stop at the token limit."""
    cut: bool = False
    """Close the stream without finishing."""
    error: str = ""
    """End the stream with this error in place of a finish."""
    finish_reason: str = ""
    """End with this one. Only Chat Completions reads it."""
    gate: Gate | None = None
    prompt_tokens: int = 100
    cached_tokens: int = 0
    output_tokens: int = 10


def use(name, /, **arguments):
    return Say(calls=[call(name, **arguments)])


@dataclass
class Fail:
    status: int
    message: str = "it failed"
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Raw:
    """A reply of exactly these bytes, or chunks of bytes."""

    body: bytes | Iterable[bytes]
    content_type: str = "text/event-stream"
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def json(cls, payload, status=200):
        return cls(json.dumps(payload).encode(), "application/json", status)


class Rejected(Exception):
    """A real provider would answer this request with a 400."""


def require(condition, complaint):
    if not condition:
        raise Rejected(complaint)


def without_marks(value):
    """A request, or a part of one, as a provider's cache compares it."""
    if isinstance(value, list):
        return [without_marks(v) for v in value if not (isinstance(v, dict) and "cachePoint" in v)]
    if isinstance(value, dict):
        return {name: without_marks(v) for name, v in value.items() if name != "cache_control"}
    return value


def seal(dialect, text):
    """A signature that only its own dialect accepts."""
    return hashlib.sha256(f"{dialect}:{text}".encode()).hexdigest()


def spoken(say):
    """The text in pieces, held at the gate after the first."""
    first, *rest = pieces(say.text) or [""]
    yield from filter(None, [first])
    if say.gate:
        say.gate.hold()
    yield from rest


def pieces(text):
    """Text as a model streams it."""
    size = max(4, len(text) // 200)
    return [text[start : start + size] for start in range(0, len(text), size)]


def sse(payload, event=None):
    head = f"event: {event}\n" if event else ""
    return f"{head}data: {json.dumps(payload, ensure_ascii=False)}\n\n".encode()
