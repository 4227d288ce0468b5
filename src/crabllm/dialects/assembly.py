"""Build a message from a stream's events, or put interleaved events in order."""

from collections import deque
from collections.abc import Iterator

from msgspec.structs import replace

from crabllm.chat import (
    Block,
    CallDelta,
    CallStart,
    Event,
    Finish,
    Message,
    Opaque,
    Text,
    TextDelta,
    Thinking,
    ThinkingDelta,
    ThinkingEnd,
    ToolCall,
)
from crabllm.dialects.encoding import json_object


class MessageBuilder:
    """Builds a message from a stream's events."""

    def __init__(self) -> None:
        self._blocks: list[tuple[Block, list[str]]] = []
        self._arguments: dict[int, list[str]] = {}

    def add(self, event: Event) -> None:
        match event:
            case TextDelta():
                self._continuing(Text("", phase=event.phase)).append(event.text)
            case ThinkingDelta():
                self._continuing(Thinking("")).append(event.text)
            case ThinkingEnd():
                pieces = [] if event.redacted else self._continuing(Thinking(""))
                if not event.redacted:
                    self._blocks.pop()
                self._blocks.append((Thinking("", event.signature, event.redacted), pieces))
            case CallStart():
                call = ToolCall(event.id, event.name, "", event.signature)
                self._blocks.append((call, self._arguments.setdefault(event.index, [])))
            case CallDelta():
                self._arguments[event.index].append(event.arguments)
            case Opaque():
                self._blocks.append((event, []))

    def message(self) -> Message:
        blocks = (_filled(block, "".join(pieces)) for block, pieces in self._blocks)
        return Message("assistant", tuple(blocks))

    def _continuing(self, empty: Block) -> list[str]:
        if not self._blocks or self._blocks[-1][0] != empty:
            self._blocks.append((empty, []))
        return self._blocks[-1][1]


def _filled(block: Block, text: str) -> Block:
    if isinstance(block, ToolCall):
        return replace(block, arguments=text or "{}")
    return replace(block, text=text) if isinstance(block, Text | Thinking) else block


class EventSequencer:
    """Reorders a stream so that each tool call ends before the next block begins."""

    def __init__(self) -> None:
        self._open: int | None = None
        self._arguments: dict[int, list[str]] = {}
        self._held: deque[Event] = deque()

    def feed(self, event: Event) -> Iterator[Event]:
        if self._open is None and not isinstance(event, (CallStart, CallDelta)):
            yield event
            return
        if isinstance(event, CallDelta):
            self._arguments.setdefault(event.index, []).append(event.arguments)
            if event.index == self._open:
                yield event
        else:
            self._held.append(event)
        while self._held and (isinstance(event, Finish) or self._may_move_on()):
            if self._open is not None and not self._arguments.get(self._open):
                yield CallDelta(self._open, "{}")
            following, self._open = self._held.popleft(), None
            yield following
            if isinstance(following, CallStart):
                self._open = following.index
                if early := "".join(self._arguments.get(following.index, ())):
                    yield CallDelta(following.index, early)

    def _may_move_on(self) -> bool:
        if self._open is None:
            return True
        pieces = self._arguments.get(self._open) or [""]
        return pieces[-1].rstrip().endswith("}") and json_object("".join(pieces)) is not None
