"""The runtime: takes messages in, finds their sessions, and keeps the turns going."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace as changed

from msgspec.structs import replace

from crabllm.sqlite import OnSetAside
from crabtalk.agent.errors import Refused
from crabtalk.agent.events import Asked, Event, SessionClosed, TurnEnded
from crabtalk.agent.principal import OWNER_SENDER, Principal
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.runtime.admission import (
    acceptance,
    budget_for,
    check,
    joining,
    model_for,
    working_folder,
)
from crabtalk.runtime.attachments import taken_in, with_attachments
from crabtalk.runtime.failures import explained
from crabtalk.runtime.feed import Broadcast, Feed
from crabtalk.runtime.lane import Lane, notify
from crabtalk.runtime.lanes import Lanes
from crabtalk.runtime.outbox import Letter, Outbox
from crabtalk.runtime.output_schema import check_schema
from crabtalk.runtime.post import Post
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.runtime.ticket import Setup, Ticket
from crabtalk.runtime.titles import make_title
from crabtalk.sessions.catalog import SessionInfo
from crabtalk.sessions.fingerprint import fingerprints
from crabtalk.sessions.markers import EndMarkers
from crabtalk.sessions.records import Accepted, Cancelled, Closed, Ended, Retracted, Tainted
from crabtalk.sessions.retractions import Retractions
from crabtalk.sessions.store import SessionStore
from crabtalk.sessions.submission import Submission

END_RETRY_S = 2
"""How often the end of a turn is tried again, while it cannot be written."""
log = logging.getLogger(__name__)


class Runtime:
    def __init__(
        self,
        setup: Setup,
        store: SessionStore,
        tasks: Supervisor,
        on_set_aside: OnSetAside | None = None,
    ) -> None:
        self.setup = setup
        self.store = store
        self.events = Broadcast()
        self.lanes = Lanes(store, Retractions(setup.home.root / "retracted.jsonl"), tasks)
        self.post = Post(Outbox(setup.home.root / "outbox.db", on_set_aside))
        self.tasks = tasks
        self._titling: set[asyncio.Task[None]] = set()
        self.end_markers = EndMarkers(setup.home.sessions)
        self._syncing: dict[Ticket, asyncio.Task[OSError | None]] = {}
        """The turns whose message is not yet on disk, and which must not begin until it is."""
        self._draining = False
        self._drained = asyncio.Event()

    @property
    def busy_sessions(self) -> set[int]:
        return {lane.session.transcript.id for lane in self.lanes if lane.tickets}

    async def submit(self, request: Submission) -> Ticket:
        """Returns once the message is on disk. Its turn runs whatever becomes of the caller."""
        setup, sender = self.setup, request.principal.sender
        check(request)
        if request.schema:
            await check_schema(request.schema)
        if earlier := self.store.keyed(sender, request.key):
            return await self.follow(*earlier)
        stated = request.cwd and working_folder(request.cwd)
        folder = (stated or working_folder("")) if request.same_folder else None
        known = self._find(request, folder)
        agent = known.agent if known else request.agent or DEFAULT_AGENT
        model, window = await model_for(setup, agent, request.model)
        cwd = stated or working_folder(known.cwd if known else "")
        async with taken_in(setup, agent, request) as attachments:
            # Both again: the session may have been made, or the message taken in, meanwhile.
            if known := self._find(request, folder):
                lane = await self.lanes.load(known)
            if earlier := self.store.keyed(sender, request.key):
                return await self.follow(*earlier)
            if request.principal.via != "subagent":  # Its parent is still allowed to finish.
                self._refuse_if_draining()
            if not known:
                lane = self.lanes.create(agent, sender)
            transcript = lane.session.transcript
            accepted = acceptance(request, setup, agent, model, cwd, transcript)
            accepted = with_attachments(accepted, attachments, setup, transcript.id)
        supplied = [Tainted("", request.links)] if request.links else []
        lane.session.append(*map(Tainted, sorted(request.taint)), *supplied, accepted)
        self.store.update(lane.session)
        ticket = self.ticket(transcript.id, agent, accepted, window, undo_with=request.undo_with)
        syncing = self.tasks.create_task(self._sync_message(lane, ticket), name="session log")
        self._syncing[ticket] = syncing
        self.enqueue(lane, ticket)
        if error := await asyncio.shield(syncing):
            raise error
        return ticket

    def ticket(
        self,
        session: int,
        agent: str,
        accepted: Accepted,
        window: int,
        resumed: bool = False,
        parked: bool = False,
        undo_with: tuple[int, int] | None = None,
    ) -> Ticket:
        def also(event: Event) -> None:
            self.events.publish(agent, session, event)
            if isinstance(event, Asked) and (notices := self.post.approval_notices(ticket, event)):
                self.tasks.create_task(self.tell(*notices), name="approval notice")

        ticket = Ticket(
            session=session,
            agent=agent,
            accepted=accepted,
            setup=self.setup,
            window=window,
            feed=Feed(also),
            resumed=resumed,
            parked=parked,
            undo_with=undo_with,
        )
        return ticket

    def enqueue(self, lane: Lane, ticket: Ticket) -> None:
        if not lane.tickets:
            self.tasks.create_task(self._work(lane), name="session")
        lane.waiting.append(ticket)

    async def follow(self, info: SessionInfo, turn: int) -> Ticket:
        """A turn that was accepted before. If its events are gone, it has only its end."""
        lane = await self.lanes.load(info)
        await lane.session.sync()
        if ticket := lane.ticket(turn):
            return ticket
        accepted, ended = await self.store.outcome(self.info(info.id), turn)
        ticket = self._unwatched(info, accepted, 0)
        ticket.feed.publish(ended)
        return ticket

    async def steer(self, session: int, request: Submission) -> None:
        check(request)
        lane, principal = await self.load(session), request.principal
        if not self.store.keyed(principal.sender, request.key):
            lane.steerable(principal)  # Before any file is paid for.
            async with taken_in(self.setup, self.info(session).agent, request) as attachments:
                running, steering = lane.steerable(principal)
                if not self.store.keyed(principal.sender, request.key):
                    accepted = joining(running, request, lane.session.transcript)
                    accepted = with_attachments(accepted, attachments, self.setup, session)
                    lane.session.append(accepted)
                    steering.append(accepted)
                    self.store.update(lane.session)
                    return await self._sync_steering(lane, accepted, steering)
        return await lane.session.sync()

    async def tell(self, *letters: Letter) -> None:
        """For news that is not worth failing over."""
        try:
            await self.post.send(self.setup.config, *letters)
        except OSError as error:
            log.warning("a letter could not be posted: %s", error)

    async def compact(self, session: int) -> str:
        info, setup = self.info(session), self.setup
        self._refuse_if_draining()
        last = (await self.lanes.load(info)).session.transcript.last
        wanted = last.model if last and setup.gateway.serves(last.model) else ""
        model, window = await model_for(setup, info.agent, wanted)
        principal = Principal(sender=info.sender, owner=info.sender == OWNER_SENDER)
        principal = last.principal if last else principal
        budget = budget_for(Submission(text="", principal=principal), setup, info.agent)
        accepted = replace(
            last or Accepted(0, "", principal, working_folder("")), model=model, budget=budget
        )
        lane = await self.load(session)
        text = await lane.compact(self._unwatched(info, accepted, window))
        self.store.update(lane.session)
        return text

    def retract(self, scope: str, texts: Iterable[str], arguments: Iterable[str]) -> None:
        """Take texts out of the prompts of a scope's sessions, except where somebody said them."""
        self.lanes.retract(Retracted(scope, fingerprints(texts), fingerprints(arguments)))

    async def load(self, session: int) -> Lane:
        return await self.lanes.load(self.info(session))

    def loaded(self, session: int) -> Lane | None:
        self.info(session)
        return self.lanes.get(session)

    def info(self, session: int) -> SessionInfo:
        if found := self.store.get(session):
            return found
        if why := self.store.newer.get(session):
            raise Refused(409, why)
        raise Refused(404, f"There is no session {session}. `crabtalk sessions list` shows them.")

    async def close(self, session: int) -> None:
        """End its turns and processes, and take it off the list. Its file stays."""
        info = self.info(session)
        if info.closed:
            raise Refused(404, f"Session {session} is already closed.")
        await (await self.lanes.load(info)).cancel()
        await self.release(session)
        lane = await self.load(session)
        lane.session.append(Closed())
        self.store.update(lane.session)

    async def release(self, session: int) -> None:
        """End what a session has left running, and remove its temporary folder."""
        await notify(self.setup.features, session, SessionClosed())
        await self.setup.guard.sandboxes.close_session(session)

    async def drain(self, seconds: float) -> None:
        """Take no more messages, let the turns finish, and cancel those that take too long."""
        self._draining = True
        try:
            async with asyncio.timeout(seconds):
                for ticket in [ticket for lane in self.lanes for ticket in lane.tickets]:
                    await ticket.feed.ended()
        except TimeoutError:
            log.warning("cancelling the turns that did not finish in time")
        finally:
            await asyncio.gather(*(lane.cancel() for lane in self.lanes))
            self._drained.set()
            if self._titling:
                for late in (await asyncio.wait(self._titling, timeout=2))[1]:
                    late.cancel()

    def _unwatched(self, info: SessionInfo, accepted: Accepted, window: int) -> Ticket:
        ticket = self.ticket(info.id, info.agent, accepted, window)
        return changed(ticket, feed=Feed())

    def _refuse_if_draining(self) -> None:
        if self._draining:
            raise Refused(503, "The daemon is stopping. Try again in a moment.")

    def _find(self, request: Submission, folder: str | None) -> SessionInfo | None:
        principal = request.principal
        if request.session is not None:
            found = self.info(request.session)
        elif request.file:
            if (named := self.store.named(request.file)) is None:
                raise Refused(404, f"There is no session file {request.file[:200]!r}.")
            found = named
        elif request.new:
            return None
        else:
            return self.store.latest(request.agent or DEFAULT_AGENT, principal, folder)
        shared = principal.group and found.scope == principal.scope
        if not (principal.owner or shared or found.sender == principal.sender):
            raise Refused(403, "A guest can only use their own sessions.")
        return found

    async def _sync_message(self, lane: Lane, ticket: Ticket) -> OSError | None:
        """If this fails, the sender is told so, and the turn must never run."""
        try:
            await lane.session.sync()
        except OSError as error:
            lane.give_up(ticket, explained(error, ticket.setup))
            self.end_markers.add(ticket.session, ticket.accepted.number)
            return error
        finally:
            del self._syncing[ticket]
        return None

    async def _sync_steering(self, lane: Lane, message: Accepted, steering: list[Accepted]) -> None:
        """If this fails, the message is withdrawn. One that was heard meanwhile did not fail."""
        try:
            await lane.session.sync()
        except OSError:
            if message.number not in lane.session.transcript.undelivered:
                return
            steering.remove(message)
            withdrawal = Cancelled(message.number)
            try:
                lane.session.append(withdrawal)
            except OSError:
                lane.session.transcript.apply(withdrawal)
            raise

    async def _run_next(self, lane: Lane) -> tuple[Ticket, TurnEnded]:
        """Whatever goes wrong, the turn has an end, and those behind it get their time."""
        ticket = lane.waiting[0]
        if syncing := self._syncing.get(ticket):
            await asyncio.wait([syncing])
        try:
            _, ended = await lane.run_next(self.post)
        except Exception as error:
            ended = TurnEnded(stop="error", message=explained(error, ticket.setup).message)
        number = ticket.accepted.number
        if number in lane.session.transcript.turns.unfinished or lane.session.sync_failed:
            self.end_markers.add(ticket.session, number)
            self.tasks.create_task(self._write_end_later(ticket, ended), name="end of a turn")
        else:
            self.end_markers.remove(ticket.session, number)
        return ticket, ended

    async def _write_end_later(self, ticket: Ticket, ended: TurnEnded) -> None:
        """As soon as there is room, and a last time when the daemon stops."""
        number = ticket.accepted.number
        log.warning("the end of turn %d in session %d is not stored yet", number, ticket.session)
        while self.store.get(ticket.session):
            is_last_try = self._drained.is_set()
            with suppress(OSError):
                await self.post.turn_ended(ticket, ended)
                session = (await self.load(ticket.session)).session
                if number in session.transcript.turns.unfinished:
                    session.append(Ended(number, ended.stop, ended.message))
                    self.store.update(session)
                await session.sync()
                break
            if is_last_try:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(END_RETRY_S):
                    await self._drained.wait()
        self.end_markers.remove(ticket.session, number)

    async def _work(self, lane: Lane) -> None:
        transcript = lane.session.transcript
        while lane.waiting:
            ticket, ended = await self._run_next(lane)
            if transcript.via:  # Nobody will come back to what it left running.
                releasing = self.release(transcript.id)
                await asyncio.wait([self.tasks.create_task(releasing, name="session clean-up")])
            self.store.update(lane.session)
            lane.retire(ticket, ended)
            if ended.stop == "done" and not (transcript.title or lane.titling):
                lane.titling = True
                task = self.tasks.create_task(self._title(lane, ticket, ended.content))
                self._titling.add(task)
                task.add_done_callback(self._titling.discard)
        self.lanes.touch(transcript.id)

    async def _title(self, lane: Lane, ticket: Ticket, answer: str) -> None:
        try:
            title, cost = await make_title(ticket, answer)
            # Somebody may have named it meanwhile.
            self.store.set_title(lane.session, lane.session.transcript.title or title, cost)
        except OSError as error:
            log.warning("session %d could not be titled: %s", ticket.session, error)
        except Exception:
            log.exception("session %d could not be titled", ticket.session)
        finally:
            lane.titling = False
