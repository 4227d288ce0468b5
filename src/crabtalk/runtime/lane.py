"""One loaded session: its log, and the queue that gives it one turn at a time."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace as changed
from itertools import takewhile

from msgspec.structs import replace

from crabtalk.agent.errors import Refused
from crabtalk.agent.events import SessionClosed, Stopped, TurnEnded
from crabtalk.agent.feature import Feature
from crabtalk.agent.principal import Principal
from crabtalk.config.text import utf8
from crabtalk.context.summary import NoSummary
from crabtalk.guard.undo.revert import CannotUndo, Edits, Reverted
from crabtalk.runtime.compactor import Compactor
from crabtalk.runtime.failures import explained
from crabtalk.runtime.feed import Feed
from crabtalk.runtime.gate import SessionApprovals
from crabtalk.runtime.post import Post
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.runtime.ticket import Ticket
from crabtalk.runtime.toolbox import Toolbox
from crabtalk.runtime.turn import CANCELLED, RunningTurn
from crabtalk.sessions.fingerprint import without
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Accepted, Cancelled, Note, Retracted

KEPT_FEEDS = 4
log = logging.getLogger(__name__)


class Lane:
    def __init__(self, session: SessionLog, tasks: Supervisor) -> None:
        self.session = session
        self.approved = SessionApprovals()
        self.waiting: deque[Ticket] = deque()
        self.finished: deque[Ticket] = deque(maxlen=KEPT_FEEDS)
        self.current: RunningTurn | None = None
        self.titling = False
        self.compactor = Compactor(session, tasks, self._store_summary_when_idle)
        self._changing = asyncio.Lock()
        """Held by whatever changes the history: a turn, a compaction or an undo."""
        self._taken: Ticket | None = None
        self._playing: asyncio.Task[None] | None = None
        self._given_up: dict[Ticket, Stopped] = {}

    @property
    def tickets(self) -> list[Ticket]:
        """The running turn and those behind it."""
        return [*([self._taken] if self._taken else []), *self.waiting]

    @property
    def is_idle(self) -> bool:
        return not (self.tickets or self.titling or self._changing.locked() or self.compactor.draft)

    def ticket(self, turn: int) -> Ticket | None:
        """With 0, the running turn or else the latest."""
        tickets = [*self.tickets, *reversed(self.finished)]
        return next((ticket for ticket in tickets if turn in (0, ticket.accepted.number)), None)

    def steerable(self, principal: Principal) -> tuple[Accepted, list[Accepted]]:
        """The running turn's message, and the list of those that will join it."""
        turn = self.current
        if not turn or turn.steering is None:
            raise Refused(409, "No turn is running in this session. Send an ordinary message.")
        if not principal.is_same_person(turn.ticket.accepted.principal):
            raise Refused(409, "The running turn is somebody else's. Send an ordinary message.")
        return turn.ticket.accepted, turn.steering

    def give_up(self, ticket: Ticket, why: Stopped) -> None:
        """A waiting turn will end so, unheard, when its time comes."""
        self._given_up.setdefault(ticket, why)

    async def cancel(self, turn: int = 0) -> None:
        """End one turn, or all."""
        tickets = self.tickets
        chosen = [ticket for ticket in tickets if turn in (0, ticket.accepted.number)]
        for ticket in chosen:
            self.give_up(ticket, CANCELLED)
            with suppress(OSError):  # Even on a full disk it must stop.
                self.session.append(Cancelled(ticket.accepted.number))
        if not turn:
            self.compactor.abandon()
        # Only once: a second cancellation would interrupt a tool's cleaning up.
        if self._playing and tickets[0] in chosen and not self._playing.cancelling():
            self._playing.cancel()
        for ticket in takewhile(chosen.__contains__, tickets):
            await ticket.feed.ended()

    async def run_next(self, post: Post) -> tuple[Ticket, TurnEnded]:
        """Run the first waiting turn. The caller announces its end, with `retire`."""
        async with self._changing:
            ticket = self.waiting.popleft()
            self._taken = ticket
            try:
                toolbox = Toolbox(ticket, self.session, self.approved)
            except Exception as error:
                return ticket, TurnEnded(
                    stop="error", message=explained(error, ticket.setup).message
                )
            self.current = RunningTurn(toolbox, self.session, self.compactor)
            return ticket, await self._run(self.current, post)

    def retire(self, ticket: Ticket, ended: TurnEnded) -> None:
        self.current = self._taken = None
        self._given_up.pop(ticket, None)
        self.finished.append(ticket)
        ticket.feed.publish(ended)

    async def compact(self, ticket: Ticket) -> str:
        """Once the running turn, if there is one, has ended."""
        async with self._changing:
            toolbox = self._between_turns(ticket)
            try:
                toolbox.pipeline.close_open_calls(cancelled=False)
                return await self.compactor.compact(toolbox)
            except NoSummary as error:
                raise Refused(502, f"The history is kept as it is: {error}.") from None
            finally:
                await toolbox.workplace.leave(cancelled=False)

    async def revert(
        self, reverse: Callable[[int, Edits], Reverted], edits: Edits, verb: str
    ) -> Reverted:
        """Undo or redo, and tell the model of it."""
        if self.tickets:
            raise Refused(409, "A turn is running in this session. Cancel it, or let it finish.")
        async with self._changing:
            try:
                done = await asyncio.to_thread(reverse, self.session.transcript.id, edits)
            except CannotUndo as error:
                raise Refused(409, str(error)) from None
            paths = utf8(", ".join([*done.restored, *done.removed][:30]))
            self.session.append(Note(f"[The user {verb} your changes to: {paths}]"))
        return done

    def retract(self, retracted: Retracted) -> None:
        transcript, prints = self.session.transcript, (*retracted.texts, *retracted.arguments)
        texts = transcript.texts() if retracted.scope in transcript.scopes else ()
        if any(without(text, prints) != text for text in texts):
            self.compactor.abandon()  # It was reading what is now forgotten.
            try:
                self.session.append(retracted)
            except OSError as error:  # Such as a deleted file, which must not stop the others.
                log.warning("%s could not record what was forgotten: %s", self.session.path, error)
                transcript.apply(retracted)

    async def _run(self, turn: RunningTurn, post: Post) -> TurnEnded:
        ticket, spans = turn.ticket, turn.ticket.setup.guard.spans
        if spans:
            spans.begin_turn(ticket.session, ticket.agent, ticket.accepted.model)
        if self.session.bad_lines:
            lines = ", ".join(map(str, self.session.bad_lines[:10]))
            turn.toolbox.tell(f"Skipped damaged lines in {self.session.path}: {lines}.")
            self.session.bad_lines = []
        if ticket in self._given_up:
            turn.give_up(self._given_up[ticket])
        else:
            async with asyncio.TaskGroup() as tasks:
                self._playing = tasks.create_task(turn.play())
            self._playing = None
        ended = await turn.finish(post)
        await notify(ticket.setup.features, ticket.session, ended)
        if spans:
            spans.end_turn(ticket.session, ended)
        return ended

    def _between_turns(self, ticket: Ticket) -> Toolbox:
        """For work that nobody is watching."""
        principal = replace(ticket.accepted.principal, attended=False)
        accepted = replace(ticket.accepted, principal=principal)
        unwatched = changed(ticket, accepted=accepted, feed=Feed())
        return Toolbox(unwatched, self.session, SessionApprovals())

    async def _store_summary_when_idle(self) -> None:
        """A running turn takes it up at its next step. This is for when there is none."""
        async with self._changing:
            if draft := self.compactor.draft:
                try:
                    toolbox = self._between_turns(draft.ticket)
                    await self.compactor.take_up(toolbox)
                    await toolbox.workplace.leave(cancelled=False)
                except Exception:
                    log.exception("the summary of %s could not be stored", self.session.path)


async def notify(
    features: Sequence[Feature], session: int, event: TurnEnded | SessionClosed
) -> None:
    for feature in features:
        try:
            if feature.observe:
                await feature.observe(session, event)
        except Exception:
            log.exception("a feature failed to take in %s", event)
