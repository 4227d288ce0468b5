"""How events reach watchers. Publishing never waits, so no watcher can hold a turn up."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence

from msgspec import Struct

from crabtalk.agent.errors import Refused
from crabtalk.agent.events import Event, Notice, TurnEnded

MAX_BACKLOG = 20_000


class EventFeed:
    """One turn's events, kept so that each watcher reads at its own pace from any point."""

    def __init__(self, on_event: Callable[[Event], None] = lambda _: None) -> None:
        self._events: list[Event] = []
        self._grown = asyncio.Event()
        self._on_event = on_event
        self.end: TurnEnded | None = None

    @property
    def so_far(self) -> Sequence[Event]:
        return self._events

    def publish(self, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, TurnEnded):
            self.end = event
        self._grown.set()
        self._grown.clear()
        self._on_event(event)

    def tell(self, text: str) -> None:
        if text:
            self.publish(Notice(text))

    async def read(self, after: int = 0) -> AsyncGenerator[tuple[int, Event]]:
        """Events with their numbers, which count from 1. The last is always the `TurnEnded`."""
        position = min(after, len(self._events) - 1 if self.end else len(self._events))
        while True:
            while position == len(self._events):
                await self._grown.wait()
            event = self._events[position]
            position += 1
            yield position, event
            if isinstance(event, TurnEnded):
                return

    async def ended(self) -> TurnEnded:
        while self.end is None:
            await self._grown.wait()
        return self.end


class SessionEvent(Struct, frozen=True):
    """An event, with the session that it is from."""

    agent: str
    session: int
    event: Event


class Broadcast:
    """Every session's events, live."""

    def __init__(self) -> None:
        self._queues: set[asyncio.Queue[SessionEvent]] = set()

    def publish(self, agent: str, session: int, event: Event) -> None:
        for queue in list(self._queues):
            try:
                queue.put_nowait(SessionEvent(agent, session, event))
            except asyncio.QueueFull:
                self._queues.remove(queue)

    async def subscribe(self) -> AsyncGenerator[SessionEvent]:
        queue: asyncio.Queue[SessionEvent] = asyncio.Queue(MAX_BACKLOG)
        self._queues.add(queue)
        try:
            while queue in self._queues or not queue.empty():
                yield await queue.get()
        finally:
            self._queues.discard(queue)
        raise Refused(429, f"This subscriber fell {MAX_BACKLOG:,} events behind. Subscribe again.")
