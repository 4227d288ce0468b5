"""Learning's two parts, wired to the gateway and the sessions: the nightly pass, and proposals."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from crabllm import Caller, Cap, GatewayError, Message, Request, Text
from crabtalk.agent.errors import Refused
from crabtalk.agent.events import SessionClosed, TurnEnded
from crabtalk.agent.feature import Feature
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.config.times import machine_zone, time_of_day, zone_named
from crabtalk.context.size import BYTES_PER_TOKEN
from crabtalk.context.summary import as_text, shortened
from crabtalk.features import proposals
from crabtalk.features.memory.consolidation import Pass
from crabtalk.features.memory.store import Memory
from crabtalk.features.schedule.routine import INTERRUPTED, Attempt, Result, Routine
from crabtalk.features.schedule.timetable import Cron
from crabtalk.runtime.admission import model_for
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.outbox import Letter
from crabtalk.runtime.ticket import Setup, day_cap
from crabtalk.sessions.records import now

NAME = "learning"
MAX_CHARACTERS = 60_000
log = logging.getLogger(__name__)


class Lesson(Struct, frozen=True):
    session: int
    record: str
    untrusted: bool
    local_only: bool


class Asker:
    """Model calls for one piece of learning, within the cap of one job."""

    def __init__(self, setup: Setup, local_only: bool) -> None:
        limits = setup.config.file.limits
        caps = (Cap(f"job {NAME} {now()}", limits.job_usd, limits.job_tokens), day_cap(limits))
        self._caller = Caller({"agent": DEFAULT_AGENT, "job": NAME}, caps, local_only)
        self._setup, self._model = setup, ""
        self.cost_usd = 0.0

    async def room(self) -> int:
        """In characters. The answer may be as long again."""
        wanted = self._setup.config.file.learning.model
        self._model, window = await model_for(self._setup, DEFAULT_AGENT, wanted)
        return min(window * BYTES_PER_TOKEN // 3, MAX_CHARACTERS)

    async def ask(self, instruction: str, text: str) -> str:
        messages = (Message.of("user", text),)
        request = Request(model=self._model, system=(Text(instruction),), messages=messages)
        reply = await self._setup.gateway.complete(request, caller=self._caller)
        self.cost_usd += reply.cost_usd or 0
        return reply.message.text


class Learning:
    def __init__(self, runtime: Callable[[], Runtime], memory: Memory) -> None:
        self._runtime, self._memory = runtime, memory
        self._lessons: asyncio.Queue[Lesson] = asyncio.Queue(4)
        self.feature = Feature(observe=self._observe)

    def routines(self) -> list[Routine]:
        file = self._runtime().setup.config.file
        if not file.learning.enabled:
            return []
        at, zone = time_of_day(file.learning.at), file.system.timezone or "UTC"
        with suppress(ValueError):
            zone = file.system.timezone or machine_zone()
        nightly = Cron(f"{at.minute} {at.hour} * * *", zone_named(zone))
        # A laptop sleeps at night, and does it when it wakes.
        day = 23 * 3600
        return [Routine(name=NAME, label="Learning", timetable=nightly, work=self._tidy, grace=day)]

    async def review_turns(self) -> None:
        while True:
            lesson = await self._lessons.get()
            try:
                await self._review(lesson)
            except (GatewayError, Refused, OSError) as error:
                log.warning("session %d was not reviewed: %s", lesson.session, error)

    async def _tidy(self, attempt: Attempt) -> Result:
        if attempt.resumed:
            return INTERRUPTED
        setup = self._runtime().setup
        # Agents share one memory, so what one of them must keep here, all must.
        asker = Asker(setup, any(agent.local_only for agent in setup.config.agents.values()))
        diary, seen = setup.home.root / "LEARNING.md", set(attempt.memo.split())
        work = Pass(self._memory, diary, asker.ask, 0, seen)
        try:
            work.room = await asker.room()
            await work.run()
        except (GatewayError, Refused) as error:
            return Result("failed", str(error), 0, asker.cost_usd, " ".join(seen | work.settled))
        detail = f"Entries changed: {work.changed}. Rewrites rejected: {work.rejected}."
        detail += f" See {diary}." * bool(work.changed or work.rejected)
        return Result("done", detail, 0, asker.cost_usd, " ".join(work.settled))

    async def _observe(self, session: int, event: TurnEnded | SessionClosed) -> None:
        lane = self._runtime().lanes.get(session)
        if not (lane and lane.tickets and isinstance(event, TurnEnded) and event.stop == "done"):
            return
        accepted, transcript = lane.tickets[0].accepted, lane.session.transcript
        mine = accepted.principal.scope == "owner" and not accepted.principal.via
        if not (mine and self._runtime().setup.config.file.learning.enabled):
            return
        steered = transcript.last and transcript.last.steers == accepted.number
        corrected = steered or (accepted.number > 1 and proposals.CORRECTION.search(accepted.text))
        if (corrected or event.steps >= proposals.LONG_RUN) and not self._lessons.full():
            record = "\n\n".join(as_text(transcript.entries, 1000))
            lesson = Lesson(session, record, bool(transcript.taint), accepted.budget.local_only)
            self._lessons.put_nowait(lesson)

    async def _review(self, lesson: Lesson) -> None:
        setup = self._runtime().setup
        known = [proposal.name for proposal in proposals.waiting(setup.home)]
        if len(known) >= proposals.MAX_WAITING:
            return
        known += [path.parent.name for path in setup.home.skills.glob("*/SKILL.md")][:200]
        asker = Asker(setup, lesson.local_only)
        text = f"Skills that exist: {', '.join(known) or 'none'}\n\n"
        text += shortened(lesson.record, await asker.room())
        answer = setup.secrets.redact(await asker.ask(proposals.INSTRUCTION, text))
        if name := proposals.propose(setup.home, answer, lesson.session, lesson.untrusted):
            news = f"I propose a skill, `{name}`. `crabtalk skills proposals` shows it."
            await self._runtime().tell(
                Letter(f"skill-{name}-{now()}", "owner", news, lesson.session)
            )
