"""The sessions that are in memory. An idle one leaves after a while, or when many are idle."""

import asyncio
from collections.abc import Iterator

from crabtalk.agent.errors import Refused
from crabtalk.config.formats import NewerFormat
from crabtalk.runtime.gate import SessionApprovals
from crabtalk.runtime.lane import Lane
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.sessions.catalog import SessionInfo
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Retracted
from crabtalk.sessions.retractions import Retractions
from crabtalk.sessions.store import SessionStore

MAX_IDLE = 64
IDLE_SECONDS = 15 * 60


class Lanes:
    def __init__(self, store: SessionStore, retractions: Retractions, tasks: Supervisor) -> None:
        self._store, self._retractions, self._tasks = store, retractions, tasks
        self._lanes: dict[int, Lane] = {}
        """The least recently used first."""
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._approved: dict[int, SessionApprovals] = {}
        """What was allowed "for this session" in those that are not loaded."""
        self._loading = asyncio.Lock()

    def __iter__(self) -> Iterator[Lane]:
        return iter(list(self._lanes.values()))

    def get(self, session: int) -> Lane | None:
        return self._lanes.get(session)

    def create(self, agent: str, sender: str) -> Lane:
        return self._add(self._store.create(agent, sender))

    async def load(self, info: SessionInfo) -> Lane:
        if info.id not in self._lanes:
            async with self._loading:
                if info.id not in self._lanes:
                    try:
                        lane = self._add(await self._store.open(info))
                    except NewerFormat as error:
                        raise Refused(409, f"{error}.") from None
                    for retracted in self._retractions.since(info.updated):
                        lane.retract(retracted)
        self.touch(info.id)
        return self._lanes[info.id]

    def retract(self, retracted: Retracted) -> None:
        for lane in self:
            lane.retract(retracted)
        self._retractions.add(retracted)

    def drop(self, session: int) -> None:
        """For a session that has no turn left, and is being deleted."""
        if session in self._lanes:
            self._unload(session)
        self._approved.pop(session, None)

    def touch(self, session: int) -> None:
        self._lanes[session] = self._lanes.pop(session)
        if session in self._timers:
            self._timers[session].cancel()
        loop = asyncio.get_running_loop()
        self._timers[session] = loop.call_later(IDLE_SECONDS, self._expire, session)
        for idle in [s for s, lane in self._lanes.items() if lane.is_idle][:-MAX_IDLE]:
            self._unload(idle)

    def _add(self, log: SessionLog) -> Lane:
        session = log.transcript.id
        lane = self._lanes[session] = Lane(log, self._tasks)
        lane.approved = self._approved.pop(session, lane.approved)
        self.touch(session)
        return lane

    def _expire(self, session: int) -> None:
        if self._lanes[session].is_idle:
            self._unload(session)
        else:
            self.touch(session)

    def _unload(self, session: int) -> None:
        self._timers.pop(session).cancel()
        lane = self._lanes.pop(session)
        if lane.approved and not lane.session.transcript.closed:
            self._approved[session] = lane.approved
