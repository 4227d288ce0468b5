"""How a message becomes a turn: `Sessions` finds its session, whose queue runs one at a time."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile

from crabtalk.agent.errors import Refused
from crabtalk.agent.events import Asked, Event, Stopped, TurnEnded
from crabtalk.agent.principal import Principal
from crabtalk.config.formats import NewerFormat
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.runtime import admission
from crabtalk.runtime.approvals import SessionApprovals
from crabtalk.runtime.attachments import taken_in, with_attachments
from crabtalk.runtime.chat_history import has_said
from crabtalk.runtime.failures import explained
from crabtalk.runtime.feed import Broadcast, EventFeed
from crabtalk.runtime.history import History
from crabtalk.runtime.idle_cache import IdleCache
from crabtalk.runtime.people import identified
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.runtime.services import Services
from crabtalk.runtime.settings import LiveSettings, Settings
from crabtalk.runtime.titles import Titler
from crabtalk.runtime.turn import CANCELLED, Turn
from crabtalk.runtime.unstored_ends import UnstoredEnds
from crabtalk.sdk import ApprovalNeeded, SessionClosed, TurnFinished
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.pages import SessionPages
from crabtalk.sessions.records import Accepted, Cancelled, Tainted
from crabtalk.sessions.retractions import Retractions
from crabtalk.sessions.store import SessionStore
from crabtalk.sessions.submission import Submission, working_folder
from crabtalk.sessions.transcript import Transcript

KEPT_FEEDS = 4
"""Of a session's latest turns, for clients that come back to them."""
log = logging.getLogger(__name__)


class Sessions:
    """The sessions that are in memory, and the way into them."""

    def __init__(self, store: SessionStore, settings: LiveSettings, services: Services) -> None:
        home = settings.current.home
        self.store = store
        self.events = Broadcast()
        self.retractions = Retractions(home.root / "retracted.jsonl")
        self.unstored_ends = UnstoredEnds(home, store, services.notifier, services.tasks)
        self.titler = Titler(store, services.tasks)
        self.is_draining = False
        self._settings = settings
        self._services = services
        self._loaded = IdleCache[Session](on_unload=self._keep_approvals)
        self._approvals: dict[int, SessionApprovals] = {}
        """What was allowed "for this session" in those that are not loaded."""
        self._loading = asyncio.Lock()

    def __iter__(self) -> Iterator["Session"]:
        return iter(self._loaded)

    async def submit(self, request: Submission) -> QueuedTurn:
        """Returns once the message is on disk. Its turn runs whatever becomes of the caller."""
        settings, gateway, sender = (
            self._settings.current,
            self._services.gateway,
            request.principal.sender,
        )
        await admission.check(request)
        request = self._from_known_person(request)
        if earlier := self.store.keyed(sender, request.key):
            return await self._earlier_turn(earlier[0].id, earlier[1])
        known = admission.session_for(request, self.store)
        taint = await self._taint_of(request, request.deliver, known.id if known else None)
        agent = known.agent if known else request.agent or DEFAULT_AGENT
        cwd = working_folder(request.cwd or (known.cwd if known else ""))
        settings = settings.in_folder(cwd)
        model, window = await admission.model_for(settings, gateway, agent, request.model)

        async with taken_in(settings, gateway, agent, request) as attachments:
            # Both again: the session may have been made, or the message taken in, meanwhile.
            known = admission.session_for(request, self.store)
            session = await self.load(known.id) if known else None
            if earlier := self.store.keyed(sender, request.key):
                return await self._earlier_turn(earlier[0].id, earlier[1])
            if request.principal.via != "subagent":  # Its parent is still allowed to finish.
                self.refuse_if_draining()
            session = session or self._add(self.store.create(agent, sender))
            accepted = admission.accept(
                request, settings, agent, model, cwd, session.log.transcript
            )
            accepted = with_attachments(accepted, attachments, settings, session.id)

        if request.has_whole_environ:
            settings = replace(settings, caller_environ=request.environ)
        queued = self.new_turn(session.id, agent, accepted, window, settings)
        queued = replace(queued, undo_with=request.undo_with)
        links = [Tainted("", request.links)] if request.links else []
        await session.accept(queued, [*map(Tainted, sorted(taint)), *links])
        return queued

    async def steer(self, session_id: int, request: Submission) -> None:
        """Add a message to the turn that is running."""
        await admission.check(request)
        request = self._from_known_person(request)
        session, principal = await self.load(session_id), request.principal
        settings, agent = (
            self._settings.current,
            admission.session_info(self.store, session_id).agent,
        )
        if not self.store.keyed(principal.sender, request.key):
            turn = session.steerable_turn(principal)  # Before any file is paid for.
            settings = settings.in_folder(turn.queued.accepted.cwd)
            if taint := await self._taint_of(request, turn.queued.accepted.chat, session_id):
                session.log.append(*map(Tainted, sorted(taint)))
            async with taken_in(settings, self._services.gateway, agent, request) as attachments:
                running = session.steerable_turn(principal).queued.accepted
                if not self.store.keyed(principal.sender, request.key):
                    message = admission.steering(running, request, session.log.transcript)
                    await session.steer(
                        with_attachments(message, attachments, settings, session_id)
                    )
                    return
        await session.log.sync()

    def new_turn(
        self,
        session: int,
        agent: str,
        accepted: Accepted,
        window: int,
        settings: Settings | None = None,
    ) -> QueuedTurn:
        feed = EventFeed(partial(self._pass_on, session, agent, accepted))
        return QueuedTurn(
            session=session,
            agent=agent,
            accepted=accepted,
            settings=settings or self._settings.current.in_folder(accepted.cwd),
            window=window,
            feed=feed,
        )

    def get(self, session_id: int) -> "Session | None":
        """If it is in memory."""
        return self._loaded.get(session_id)

    async def load(self, session_id: int) -> "Session":
        """Raises `Refused`."""
        info = admission.session_info(self.store, session_id)
        if self.get(session_id) is None:
            async with self._loading:
                if self.get(session_id) is None:
                    try:
                        session = self._add(await self.store.open(info))
                    except NewerFormat as error:
                        raise Refused(409, f"{error}.") from None
                    for retracted in self.retractions.since(info.updated):
                        session.history.retract(retracted)
        return self._loaded.use(session_id)

    def drop(self, session_id: int) -> None:
        """Forget a session that is being deleted."""
        self._loaded.remove(session_id)
        self._approvals.pop(session_id, None)

    async def release(self, session_id: int) -> None:
        """End what a session has left running, and remove its temporary folders."""
        await _release(session_id, self._services)

    def refuse_if_draining(self) -> None:
        if self.is_draining:
            raise Refused(503, "The daemon is stopping. Try again in a moment.")

    def _from_known_person(self, request: Submission) -> Submission:
        principal = identified(self._settings.current.config, request.principal)
        return request if principal is request.principal else replace(request, principal=principal)

    async def _taint_of(self, request: Submission, chat: str, session: int | None) -> set[str]:
        """What the agent said in another conversation may repeat a stranger's words."""
        taint = set(request.taint)
        if request.quotes_agent:
            transcript = (await self.load(session)).log.transcript if session else Transcript()
            outbox = self._services.notifier.outbox
            if not await has_said(outbox, chat, transcript, request.quotes_agent):
                taint.add("guest")
        return taint

    async def _earlier_turn(self, session_id: int, number: int) -> QueuedTurn:
        """A turn that was accepted before. If its events are gone, it has only its end."""
        session = await self.load(session_id)
        await session.log.sync()
        if queued := session.find_turn(number):
            return queued
        info = admission.session_info(self.store, session_id)
        accepted, ended = await self.store.outcome(info, number)
        queued = replace(self.new_turn(session_id, info.agent, accepted, 0), feed=EventFeed())
        queued.feed.publish(ended)
        return queued

    def _add(self, session_log: SessionLog) -> "Session":
        session_id = session_log.transcript.id
        session = Session(
            session_log,
            self._approvals.pop(session_id, SessionApprovals()),
            self.store,
            self._services,
            self.unstored_ends,
            self.titler,
            on_idle=partial(self._loaded.touch, session_id),
        )
        self._loaded.add(session_id, session)
        return session

    def _keep_approvals(self, session: "Session") -> None:
        if session.approvals and not session.log.transcript.closed:
            self._approvals[session.id] = session.approvals

    def _pass_on(self, session: int, agent: str, accepted: Accepted, event: Event) -> None:
        self.events.publish(agent, session, event)
        if isinstance(event, Asked) and event.approval:
            needed = ApprovalNeeded(session, agent, accepted, event.id, event.approval.tool)
            services = self._services
            services.tasks.create_task(services.plugins.emit(needed), name="approval notice")


class Session:
    """One loaded session: its log, and the queue that gives it one turn at a time."""

    def __init__(
        self,
        session_log: SessionLog,
        approvals: SessionApprovals,
        store: SessionStore,
        services: Services,
        unstored_ends: UnstoredEnds,
        titler: Titler,
        on_idle: Callable[[], None],
    ) -> None:
        self.id = session_log.transcript.id
        self.log = session_log
        self.approvals = approvals
        self.history = History(session_log, services)
        self.turn: Turn | None = None
        """The one that is running."""
        self._store = store
        self._services = services
        self._unstored_ends = unstored_ends
        self._titler = titler
        self._on_idle = on_idle
        self._first: QueuedTurn | None = None
        self._waiting: deque[QueuedTurn] = deque()
        self._finished: deque[QueuedTurn] = deque(maxlen=KEPT_FEEDS)
        self._playing: asyncio.Task[None] | None = None
        self._given_up: dict[QueuedTurn, Stopped] = {}
        self._syncing: dict[QueuedTurn, asyncio.Task[OSError | None]] = {}
        """The turns whose message is not yet on disk, and which must not begin until it is."""

    @cached_property
    def pages(self) -> SessionPages:
        return SessionPages(self.log)

    @property
    def queue(self) -> list[QueuedTurn]:
        """The running turn and those behind it."""
        return [self._first, *self._waiting] if self._first else list(self._waiting)

    @property
    def is_running_task(self) -> bool:
        return any(queued.accepted.principal.via == "task" for queued in self.queue)

    @property
    def is_idle(self) -> bool:
        is_written_to = self.id in self._titler or self.id in self._unstored_ends
        return not (self.queue or self.history.is_changing or is_written_to)

    async def accept(self, queued: QueuedTurn, taint: Sequence[Tainted]) -> None:
        """Store a message and queue its turn. Raises `OSError`, and then the turn never runs."""
        self.log.append(*taint, queued.accepted)
        self._store.update(self.log)
        syncing = self._services.tasks.create_task(self._sync(queued), name="session log")
        self._syncing[queued] = syncing
        self.enqueue(queued)
        if error := await asyncio.shield(syncing):
            raise error

    def enqueue(self, queued: QueuedTurn) -> None:
        if not self.queue:
            self._services.tasks.create_task(self._work(), name="session")
        self._waiting.append(queued)

    def find_turn(self, number: int) -> QueuedTurn | None:
        """With 0, the running turn or else the latest."""
        known = [*self.queue, *reversed(self._finished)]
        return next((queued for queued in known if number in (0, queued.number)), None)

    def steerable_turn(self, principal: Principal) -> Turn:
        if not self.turn or self.turn.steering is None:
            raise Refused(409, "No turn is running in this session. Send an ordinary message.")
        if not principal.is_same_person(self.turn.queued.accepted.principal):
            raise Refused(409, "The running turn is somebody else's. Send an ordinary message.")
        return self.turn

    async def steer(self, message: Accepted) -> None:
        """If it cannot be stored, it is withdrawn. One that was heard meanwhile did not fail."""
        steering = self.steerable_turn(message.principal).steering
        assert steering is not None
        self.log.append(message)
        steering.append(message)
        self._store.update(self.log)
        try:
            await self.log.sync()
        except OSError:
            if message.number not in self.log.transcript.undelivered:
                return
            steering.remove(message)
            try:
                self.log.append(Cancelled(message.number))
            except OSError:
                self.log.transcript.apply(Cancelled(message.number))
            raise

    def give_up(self, queued: QueuedTurn, why: Stopped) -> None:
        """A waiting turn will end so, unheard, when its time comes."""
        self._given_up.setdefault(queued, why)

    async def cancel(self, number: int = 0) -> None:
        """End one turn, or with 0 all of them."""
        queue = self.queue
        chosen = [queued for queued in queue if number in (0, queued.number)]
        for queued in chosen:
            self.give_up(queued, CANCELLED)
            with suppress(OSError):  # Even on a full disk it must stop.
                self.log.append(Cancelled(queued.number))
        if not number:
            self.history.compactor.abandon()
        # Only once: a second cancellation would interrupt a tool's cleaning up.
        if self._playing and queue[0] in chosen and not self._playing.cancelling():
            self._playing.cancel()
        for queued in takewhile(chosen.__contains__, queue):
            await queued.feed.ended()

    async def _sync(self, queued: QueuedTurn) -> OSError | None:
        try:
            await self.log.sync()
        except OSError as error:
            self.give_up(queued, explained(error, queued.settings))
            self._unstored_ends.markers.add(self.id, queued.number)
            return error
        finally:
            del self._syncing[queued]
        return None

    async def _work(self) -> None:
        """Run the waiting turns. Whatever goes wrong, each has an end, and the next its time."""
        while self._waiting:
            queued = self._waiting[0]
            if queued in self._syncing:
                await asyncio.wait([self._syncing[queued]])
            async with self.history.lock:
                self._first = self._waiting.popleft()
                try:
                    ended = await self._run(queued)
                except Exception as error:
                    ended = TurnEnded(
                        stop="error", message=explained(error, queued.settings).message
                    )
            await self._retire(queued, ended)
        self._on_idle()

    async def _run(self, queued: QueuedTurn) -> TurnEnded:
        services, spans = self._services, self._services.guard.spans
        for plugin in services.plugins:
            with services.plugins.surviving(plugin):
                await plugin.before_turn(queued.rights.audience)
        turn = self.turn = Turn(queued, self.log, self.history.compactor, self.approvals, services)
        if spans:
            spans.begin_turn(self.id, queued.agent, queued.accepted.model)
        if self.log.bad_lines:
            lines = ", ".join(map(str, self.log.bad_lines[:10]))
            queued.feed.tell(f"Skipped damaged lines in {self.log.path}: {lines}.")
            self.log.bad_lines = []
        if queued in self._given_up:
            turn.give_up(self._given_up[queued])
        else:
            async with asyncio.TaskGroup() as tasks:
                self._playing = tasks.create_task(turn.play())
            self._playing = None
        ended = await turn.finish()
        finished = TurnFinished(self.id, queued.agent, queued.accepted, ended, self.log.transcript)
        await services.plugins.emit(finished)
        if spans:
            spans.end_turn(self.id, ended)
        return ended

    async def _retire(self, queued: QueuedTurn, ended: TurnEnded) -> None:
        """Take the turn off the queue, and let its watchers know that it has ended."""
        self._unstored_ends.ensure_stored(self.log, queued, ended)
        if self.log.transcript.via:  # Nobody will come back to what a job or a subagent left.
            releasing = _release(self.id, self._services)
            await asyncio.wait(
                [self._services.tasks.create_task(releasing, name="session clean-up")]
            )
        self._store.update(self.log)
        turn, self.turn, self._first = self.turn, None, None
        self._given_up.pop(queued, None)
        self._finished.append(queued)
        queued.feed.publish(ended)
        if turn and ended.stop == "done":
            self._titler.name_if_untitled(self.log, queued, turn.model, ended.content)


async def _release(session_id: int, services: Services) -> None:
    await services.plugins.emit(SessionClosed(session_id))
    await services.guard.sandboxes.close_session(session_id)
