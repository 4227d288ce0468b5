"""Look back at a long or corrected turn, and propose a skill, when `[learning]` is on."""

import asyncio
import logging

from msgspec import Struct

from crabllm import GatewayError
from crabtalk.context.size import room_for_text
from crabtalk.context.summary import as_text, shortened
from crabtalk.plugins.skills import proposals
from crabtalk.sdk import Host, Letter, Refused, TurnFinished
from crabtalk.sessions.records import now

JOB_NAME = "learning"
MAX_WAITING_REVIEWS = 4
log = logging.getLogger(__name__)


class Review(Struct, frozen=True):
    """A conversation that may hold a skill."""

    session: int
    record: str
    untrusted: bool
    local_only: bool


class Learning:
    """Reviews turns one at a time, in the background."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._reviews: asyncio.Queue[Review] = asyncio.Queue(MAX_WAITING_REVIEWS)

    def consider(self, turn: TurnFinished) -> None:
        message = turn.message
        transcript = turn.transcript
        is_owners = message.principal.scope == "owner" and not message.principal.via
        if not (
            is_owners and turn.ended.stop == "done" and self._host.config.file.learning.enabled
        ):
            return
        was_steered = transcript.last is not None and transcript.last.steers == message.number
        is_correction = message.number > 1 and proposals.CORRECTION.search(message.text)
        was_long = turn.ended.steps >= proposals.LONG_TURN_STEPS
        if (was_steered or is_correction or was_long) and not self._reviews.full():
            record = "\n\n".join(as_text(transcript.entries, 1000))
            review = Review(turn.session, record, bool(transcript.taint), message.budget.local_only)
            self._reviews.put_nowait(review)

    async def review_turns(self) -> None:
        while True:
            review = await self._reviews.get()
            try:
                await self._review(review)
            except (GatewayError, Refused, OSError) as error:
                log.warning("session %d was not reviewed: %s", review.session, error)

    async def _review(self, review: Review) -> None:
        host = self._host
        home = self._host.home
        known = [proposal.name for proposal in proposals.waiting(home)]
        if len(known) >= proposals.MAX_WAITING:
            return
        known += [path.parent.name for path in home.skills.glob("*/SKILL.md")][:200]
        model = await host.job_model(JOB_NAME, host.config.file.learning.model, review.local_only)
        text = f"Skills that exist: {', '.join(known) or 'none'}\n\n"
        text += shortened(review.record, room_for_text(model.window))
        answer = host.redact(await model.ask(proposals.INSTRUCTION, text))
        if name := proposals.propose(home, answer, review.session, review.untrusted):
            news = f"I propose a skill, `{name}`. `crabtalk skills proposals` shows it."
            await host.send(Letter(f"skill-{name}-{now()}", "owner", news, review.session))
