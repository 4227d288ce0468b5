"""See to it that a turn which has ended is never resumed, even if its end could not be stored."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

from crabtalk.agent.events import TurnEnded
from crabtalk.config.home import Home
from crabtalk.runtime.notifier import Notifier
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.markers import EndMarkers
from crabtalk.sessions.records import Ended
from crabtalk.sessions.store import SessionStore

RETRY_S = 2
log = logging.getLogger(__name__)


class UnstoredEnds:
    """Marks such a turn as over, and writes its end as soon as the disk has room."""

    def __init__(
        self, home: Home, store: SessionStore, notifier: Notifier, tasks: Supervisor
    ) -> None:
        self.markers = EndMarkers(home.sessions)
        self._store = store
        self._notifier = notifier
        self._tasks = tasks
        self._pending: Counter[int] = Counter()
        self._stopping = asyncio.Event()

    def __contains__(self, session: int) -> bool:
        return session in self._pending

    def ensure_stored(self, session_log: SessionLog, turn: QueuedTurn, ended: TurnEnded) -> None:
        if turn.number in session_log.transcript.turns.unfinished or session_log.sync_failed:
            log.warning(
                "the end of turn %d in session %d is not stored yet", turn.number, turn.session
            )
            self.markers.add(turn.session, turn.number)
            self._pending[turn.session] += 1
            self._tasks.create_task(
                self._keep_trying(session_log, turn, ended), name="end of a turn"
            )
        else:
            self.markers.remove(turn.session, turn.number)

    def try_a_last_time(self) -> None:
        self._stopping.set()

    async def _keep_trying(
        self, session_log: SessionLog, turn: QueuedTurn, ended: TurnEnded
    ) -> None:
        try:
            while self._store.get(turn.session):
                is_last_try = self._stopping.is_set()
                with suppress(OSError):
                    await self._store_end(session_log, turn, ended)
                    break
                if is_last_try:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(RETRY_S):
                        await self._stopping.wait()
            self.markers.remove(turn.session, turn.number)
        finally:
            self._pending -= Counter([turn.session])

    async def _store_end(self, session_log: SessionLog, turn: QueuedTurn, ended: TurnEnded) -> None:
        await self._notifier.announce_end(turn, ended, session_log.transcript)
        if turn.number in session_log.transcript.turns.unfinished:
            session_log.append(Ended(turn.number, ended.stop, ended.message))
            self._store.update(session_log)
        await session_log.sync()
