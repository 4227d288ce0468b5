"""The runtime, as jobs see it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from crabtalk.agent.errors import Refused
from crabtalk.agent.events import TurnEnded
from crabtalk.config.load import Config
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.runtime import admission
from crabtalk.runtime.check import run_check
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.outbox import Letter
from crabtalk.sessions.submission import Submission


class JobHost:
    def __init__(self, runtime: Callable[[], Runtime], refresh: Callable[[], None]) -> None:
        self._runtime, self._refresh = runtime, refresh
        self._checking = asyncio.Lock()

    @property
    def config(self) -> Config:
        return self._runtime().setup.config

    async def vet(self, submission: Submission) -> None:
        admission.check(submission)
        known = submission.session and self._runtime().info(submission.session)
        admission.working_folder(submission.cwd)
        agent = known.agent if known else submission.agent or DEFAULT_AGENT
        await admission.model_for(self._runtime().setup, agent, submission.model)

    async def run(self, submission: Submission) -> tuple[int, TurnEnded]:
        self._refresh()  # A rule that was added by hand holds tonight, though no client has come.
        ticket = await self._runtime().submit(submission)
        return ticket.session, await ticket.feed.ended()

    def has_taken(self, submission: Submission) -> bool:
        return bool(self._runtime().store.keyed(submission.principal.sender, submission.key))

    async def check(self, submission: Submission, command: str) -> str:
        self._refresh()
        async with self._checking:
            return await run_check(self._runtime(), submission, command)

    async def send(
        self, letter: str, to: str, text: str, session: int = 0, files: tuple[str, ...] = ()
    ) -> None:
        await self._runtime().post.send(self.config, Letter(letter, to, text, session, files=files))

    async def close(self, session: int) -> None:
        with suppress(Refused):
            await self._runtime().close(session)

    def on_behalf(self, session: int) -> Submission:
        lane = self._runtime().loaded(session)
        assert lane
        ticket = lane.tickets[0]
        model = ticket.accepted.model
        return replace(
            ticket.on_behalf("", "job", lane.session.transcript.taint),
            agent=ticket.agent,
            model="" if model == ticket.settings.model else model,
            deliver=ticket.accepted.deliver,
        )
