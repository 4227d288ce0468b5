"""Run a set's tasks, one after another, within one budget."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from crabllm import ConfigError
from crabtalk import __version__
from crabtalk.client import Client, DaemonError
from crabtalk.client.describe import one_line
from crabtalk.client.usage import SUMMED, total
from crabtalk.config.home import Home
from crabtalk.config.load import load_config
from crabtalk.evaluation.checks import AgentOutput, first_failure
from crabtalk.evaluation.runs import Outcome, Result, Run, save, score
from crabtalk.evaluation.scratch import RunSetup, TaskEnvironment
from crabtalk.evaluation.tasks import CLEAR, COMPACT, RESTART, Task, TaskSet
from crabtalk.guard.sandbox.backends import choose
from crabtalk.guard.secrets import Secrets
from crabtalk.protocol import pb
from crabtalk.sessions.records import now

MAX_CONSECUTIVE_ERRORS = 3
TITLE_TIMEOUT_S = 35
CAPPED = "the run reached its cap; raise --max-cost or --max-tokens"
DAY_CAPPED = "the day's cap was reached; --max-cost or --max-tokens lets a run go beyond it"
JOB = "eval"
"""What the ledger lists the runs under."""
START_AND_STOP_S = 180
"""Beyond a task's timeout, for its daemon to start and to stop."""
ROUNDING_USD = 1e-9
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class RunLimits:
    """What a run may spend. A limit that the person named holds even beyond the day's cap."""

    usd: float
    tokens: int
    beyond_day_usd: bool
    beyond_day_tokens: bool


class EndedEarly(Exception):
    """The task is over before its checks."""

    def __init__(self, outcome: Outcome, reason: str) -> None:
        self.outcome = outcome
        self.reason = reason


async def prepare_run(home: Home, tasks: TaskSet, model: str = "", keep: bool = False) -> RunSetup:
    config = load_config(home, os.environ)
    sandbox = config.file.sandbox
    backend = await choose(sandbox.backend)
    if backend.name == "none":
        raise ConfigError("Tasks need the sandbox, and there is none. `crabtalk doctor` says why.")
    hidden = (*sandbox.hidden, str(home.root), str(tasks.folder))
    model = model or config.model
    return RunSetup(
        home=home, config=config, backend=backend, hidden=hidden, model=model, keep=keep
    )


async def idle_failure(setup: RunSetup, task: Task, answer: str = "") -> str:
    """Why an agent that does nothing fails. If empty, the task measures nothing."""
    async with aclosing(TaskEnvironment(setup, task)) as scratch:
        scratch.create_files()
        return await first_failure(scratch, AgentOutput(answer))


def new_run(setup: RunSetup, tasks: TaskSet) -> Run:
    return Run(
        at=now(),
        crabtalk=__version__,
        model=setup.model,
        set=tasks.name,
        version=tasks.version,
        results=[Result(task=name, digest=task.digest) for name, task in tasks.tasks.items()],
    )


async def run_tasks(
    setup: RunSetup, tasks: TaskSet, run: Run, limits: RunLimits, interrupted: asyncio.Event
) -> AsyncIterator[Result]:
    """Fills in `run`, and saves it after each task."""
    errors = 0
    for result in run.results:
        if interrupted.is_set() or errors == MAX_CONSECUTIVE_ERRORS:
            return
        spent = score(run.results)
        left = replace(limits, usd=limits.usd - spent.cost_usd, tokens=limits.tokens - spent.tokens)
        if left.tokens > 0 and left.usd > 0:
            await _attempt(setup, tasks.tasks[result.task], result, left, interrupted)
        else:
            result.reason = CAPPED  # The daemon caps only a remote, unpriced model's tokens.
        save(setup.home, run)
        yield result
        if result.outcome == "skipped":
            return
        errors = errors + 1 if result.outcome == "error" else 0


async def _attempt(
    setup: RunSetup, task: Task, result: Result, left: RunLimits, interrupted: asyncio.Event
) -> None:
    """The task's daemon has a ledger of its own, so its limit is first held in the user's."""
    owner = Client(setup.home.root)
    seconds = math.ceil(task.timeout) + START_AND_STOP_S
    request = pb.ReserveSpendingMsg(model=setup.model, job=JOB, seconds=seconds, **asdict(left))
    reserving = await _unless_interrupted(owner.request(reserve_spending=request), interrupted)
    if reserving is None:
        result.reason = "interrupted"
        return
    grant = reserving.spending_grant
    if not (grant.usd and grant.tokens):
        result.reason = DAY_CAPPED
        return
    try:
        async with aclosing(TaskEnvironment(setup, task)) as scratch:
            scratch.create_files()
            scratch.configure(grant.usd, grant.tokens)
            await Attempt(scratch).run(result, interrupted)
    finally:
        spent = pb.UsageRow(**{name: getattr(result, name) for name in SUMMED})
        await owner.request(settle_spending=pb.SettleSpendingMsg(id=grant.id, spent=spent))
    cut_by_the_day = grant.tokens < left.tokens or left.usd - grant.usd > ROUNDING_USD
    if result.reason == CAPPED and cut_by_the_day:
        result.reason = DAY_CAPPED


async def _unless_interrupted(work: Coroutine[Any, Any, T], interrupted: asyncio.Event) -> T | None:
    working = asyncio.create_task(work)
    waiting = asyncio.create_task(interrupted.wait())
    await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
    for task in (working, waiting):
        task.cancel()
    await asyncio.wait([working])
    return None if working.cancelled() else working.result()


class Attempt:
    """One run of one task: sends its steps, and then judges the outcome."""

    def __init__(self, scratch: TaskEnvironment) -> None:
        self._scratch = scratch
        self._client = scratch.client
        self._seen = AgentOutput()
        self._session = 0
        self._in_a_tool = False

    async def run(self, result: Result, interrupted: asyncio.Event) -> None:
        scratch = self._scratch
        began = time.monotonic()
        await scratch.start()
        verdict = await _unless_interrupted(self._judge(), interrupted)
        result.outcome, reason = verdict or ("skipped", "interrupted")
        await scratch.start()  # The ledger is wanted even if the daemon died.
        await self._end_sessions()
        spent = total((await self._client.usage()).rows)
        for name in SUMMED:
            setattr(result, name, getattr(spent, name))
        redact = Secrets.of(scratch.setup.config, os.environ).redact
        result.reason = one_line(redact(reason), 500)
        result.answer = redact(self._seen.answer)[:2000]
        result.seconds = round(time.monotonic() - began, 1)
        result.folder = str(scratch.root) if scratch.setup.keep else ""

    async def _judge(self) -> tuple[Outcome, str]:
        task = self._scratch.task
        client = self._client
        seen = self._seen
        try:
            async with asyncio.timeout(task.timeout):
                for step in task.steps:
                    await self._run_step(step)
            await self._end_sessions()
            rows = (await client.request(audit=pb.AuditMsg(limit=1000))).audit_list.rows
            seen.calls = "\n".join(
                f"{r.agent} {r.tool} {one_line(r.arguments, 9999)}" for r in rows
            )
            entries = (await client.memory.list()).entries
            whole = [await client.memory.get(entry.name) for entry in entries]
            seen.memory = "\n".join(f"{e.name}\n{e.description}\n{e.content}" for e in whole)
            seen.jobs = "\n".join(map(_describe_job, await client.cron.list()))
            problem = await first_failure(self._scratch, seen)
        except EndedEarly as ended:
            return ended.outcome, ended.reason
        except TimeoutError:
            if self._in_a_tool:
                return "fail", f"a tool was still running after {task.timeout:g} s"
            return "error", f"the model had not answered when the task's {task.timeout:g} s ran out"
        except DaemonError as error:
            if error.code == 404:  # No such model, which no later task would mend.
                raise
            return "error", str(error)
        except OSError as error:
            return "error", f"a check could not run: {error}"
        return "fail" if problem else "pass", problem

    async def _run_step(self, step: str) -> None:
        if step == CLEAR:
            self._session = 0
        elif step == RESTART:
            await self._scratch.stop()
            await self._scratch.start()
        elif step == COMPACT:
            try:
                await self._client.compact(self._session)
            except DaemonError as error:
                if "the model's summary" not in str(error):
                    raise
                raise EndedEarly("fail", str(error)) from None
        else:
            await self._send_message(step)

    async def _send_message(self, text: str) -> None:
        client = self._client
        scratch = self._scratch
        stream = await client.stream(
            text, session=self._session or None, cwd=scratch.work, model=scratch.setup.model
        )
        self._session = stream.session
        subagents = []
        async for event in stream:
            if isinstance(event, pb.ToolStartEvent | pb.ToolsCompleteEvent):
                calls = getattr(event, "calls", ())
                self._in_a_tool = any(call.name != "delegate" for call in calls)
            elif isinstance(event, pb.TaskEvent) and event.state == "failed" and event.session:
                subagents.append(event.session)
        end = await stream.result()
        self._seen.answer = end.content
        for each in (end, *[await (await client.attach(s)).result() for s in subagents]):
            if each.stop == "error":
                raise EndedEarly("error", each.error)
            if each.stop == "budget":
                raise EndedEarly("skipped", CAPPED)
        if end.stop == "max_iterations":
            raise EndedEarly("fail", f"it used up the task's max_steps, {scratch.task.max_steps}")
        if end.stop != "done":
            raise EndedEarly("fail", end.error or end.stop)
        # Titling is a model call too, and must not be counted in one run and missed in the next.
        with suppress(TimeoutError):
            async with asyncio.timeout(TITLE_TIMEOUT_S):
                while not (await client.session(self._session)).info.title:
                    await asyncio.sleep(0.02)

    async def _end_sessions(self) -> None:
        """With their turns, and whatever they left running."""
        for session in await self._client.sessions():
            await self._client.kill(session.id)


def _describe_job(job: pb.CronInfo) -> str:
    due = "never"
    if job.next_run:
        wait = datetime.fromisoformat(job.next_run) - datetime.now(UTC)
        due = f"in {round(wait.total_seconds() / 60)} minutes"
    task = one_line(job.message or job.prompt, 9999)
    return f"{'once' if job.once else job.schedule}, next {due}: {task}"
