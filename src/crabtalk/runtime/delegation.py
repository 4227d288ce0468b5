"""Subagents: turns in sessions of their own, which work for a running turn."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace as changed

from msgspec.structs import replace

from crabtalk.agent.errors import Refused
from crabtalk.agent.events import Answered, Asked, TaskChanged, TaskState, ToolsStarted, TurnEnded
from crabtalk.config.names import EXPLORER
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.ticket import Ticket
from crabtalk.sessions.records import Delegated, Tainted
from crabtalk.sessions.submission import Submission
from crabtalk.sessions.transcript import links_in


class Delegation:
    def __init__(self, runtime: Callable[[], Runtime]) -> None:
        self._runtime = runtime
        self._running: Counter[int] = Counter()
        """By depth, so that tasks which wait for their own tasks cannot hold every place."""
        self._freed = asyncio.Event()

    async def run(self, session: int, tasks: Sequence[tuple[str, str]]) -> list[TurnEnded]:
        children = [Child(self._runtime(), session, n, *task) for n, task in enumerate(tasks, 1)]
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(self._in_turn(child)) for child in children]
        return [task.result() for task in running]

    async def _in_turn(self, child: "Child") -> TurnEnded:
        child.report("queued", child.message)
        try:
            async with self._place(child.parent.ticket):
                ended = await child.run()
        except asyncio.CancelledError:
            child.report("failed", "Cancelled.")
            raise
        except (Refused, OSError) as error:
            ended = TurnEnded(stop="error", message=str(error))
        child.report("finished" if ended.stop == "done" else "failed", ended.message)
        return ended

    @asynccontextmanager
    async def _place(self, parent: Ticket) -> AsyncIterator[None]:
        depth = len(parent.accepted.lineage)
        while self._running[depth] >= parent.setup.config.file.system.tasks.max_concurrent:
            await self._freed.wait()
        self._running[depth] += 1
        try:
            yield
        finally:
            self._running[depth] -= 1
            self._freed.set()
            self._freed.clear()


class Child:
    def __init__(self, runtime: Runtime, session: int, number: int, agent: str, text: str) -> None:
        lane = runtime.loaded(session)
        assert lane
        assert lane.current
        self.parent, self.message = lane.current, text
        self._runtime, self._log = runtime, lane.session
        self._config = runtime.setup.config
        self._news = TaskChanged(number, agent, "queued")

    def report(self, state: TaskState, detail: str = "") -> None:
        self.parent.ticket.feed.publish(replace(self._news, state=state, detail=detail[:300]))

    async def run(self) -> TurnEnded:
        # A cancel must not come between the accepting of its message and our knowing of it.
        starting = asyncio.create_task(self._runtime.submit(self._submission()))
        seconds = self._config.file.system.tasks.task_timeout
        try:
            ticket = await asyncio.shield(starting)
            try:
                return await self._follow(ticket, seconds)
            except TimeoutError:
                pass
        finally:
            await asyncio.wait([starting])
            if not starting.exception():
                await self._settle(starting.result())
        late = f"It took over {seconds:g} s, the task_timeout in [system.tasks]."
        return replace(await ticket.feed.ended(), stop="error", message=late)

    def _submission(self) -> Submission:
        ticket, transcript, agent = self.parent.ticket, self._log.transcript, self._news.agent
        follows = agent == EXPLORER and self._config.agents[agent].model == self._config.model
        return changed(
            ticket.on_behalf(self.message, "subagent", transcript.taint),
            agent=agent,
            model=ticket.accepted.model if follows else "",
            undo_with=ticket.undo_with or (ticket.session, ticket.accepted.number),
            mode=self.parent.toolbox.policy.mode,
            links=tuple(link for link in links_in(self.message) if link in transcript.links),
        )

    async def _follow(self, ticket: Ticket, seconds: float) -> TurnEnded:
        """The time that a person takes over a question is not counted."""
        self._news = replace(self._news, session=ticket.session)
        self.parent.ticket.questions.below.append(ticket.questions)
        self.report("in progress")
        clock, waiting = asyncio.get_running_loop().time, set[str]()
        try:
            async with asyncio.timeout(seconds) as limit:
                async for _, event in ticket.feed.read():
                    if isinstance(event, Asked):
                        if deadline := limit.when():
                            seconds = deadline - clock()
                            limit.reschedule(None)
                        waiting.add(event.id)
                        self.report("blocked", "needs your approval")
                        self.parent.ticket.feed.publish(self._attributed(event))
                    elif isinstance(event, Answered):
                        waiting.discard(event.id)
                        self.parent.ticket.feed.publish(event)
                        if not waiting:
                            limit.reschedule(clock() + seconds)
                            self.report("in progress")
                    elif isinstance(event, ToolsStarted):
                        calls = (f"{call.name} {call.arguments[:80]}" for call in event.calls)
                        self.report("in progress", ", ".join(calls))
        finally:
            self.parent.ticket.questions.below.remove(ticket.questions)
            for question in waiting:
                self.parent.ticket.feed.publish(Answered(question))
        return await ticket.feed.ended()

    def _attributed(self, asked: Asked) -> Asked:
        if not (approval := asked.approval):
            return asked
        reason = f"{approval.reason}; asked by the subagent {self._news.agent}"
        return replace(asked, approval=replace(approval, reason=reason))

    async def _settle(self, ticket: Ticket) -> None:
        """End it if need be. What it spent, was refused and has read counts for its parent."""
        lane = await self._runtime.load(ticket.session)
        await lane.cancel(ticket.accepted.number)
        ended, theirs = await ticket.feed.ended(), lane.session.transcript
        self.parent.toolbox.gate.denied += ended.denied
        links = tuple(link for link in links_in(ended.content) if link in theirs.links)
        self._log.append(
            *map(Tainted, sorted(theirs.taint - self._log.transcript.taint)),
            *([Tainted("", links)] if links else []),
            Delegated(ticket.session, ended.cost_usd),
        )
