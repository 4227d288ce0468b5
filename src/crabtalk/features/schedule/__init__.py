"""Jobs that run by the clock, and the tools with which the agent makes them."""

from typing import Annotated

import msgspec
from msgspec import Meta

from crabllm import ConfigError
from crabtalk.agent.errors import Refused
from crabtalk.agent.feature import Feature
from crabtalk.agent.silence import SILENT
from crabtalk.agent.tool import Access, Arguments, Tool, ToolError, Turn
from crabtalk.features.schedule.crons import Job
from crabtalk.features.schedule.job import local_time, submission_of
from crabtalk.features.schedule.jobs import Jobs
from crabtalk.features.schedule.routine import Routine
from crabtalk.features.schedule.timetable import shortest_gap

SHORTEST_GAP = 60
UNATTENDED = (
    "This run was started by a schedule or a webhook, and nobody can answer. Its time has come: "
    "do it now, and do not schedule it. Your last message is sent to the user; if there is "
    f"nothing worth sending, reply with {SILENT} alone."
)
WHEN = "Cron fields (`0 8 * * 1-5`), `every 30m`, `in 2 hours`, or a time (`2030-01-31T09:00`)."


class Schedule(Arguments, frozen=True):
    """Schedule a job or reminder (cron) for later, once or repeatedly."""

    schedule: Annotated[str, Meta(description=WHEN)]
    prompt: Annotated[str, Meta(description="What to do then. The run knows nothing else.")]
    tz: Annotated[str, Meta(description="An IANA zone, if not the user's own.")] = ""
    quiet: Annotated[str, Meta(description="Hours to skip: 23:00-07:00.")] = ""
    when: Annotated[str, Meta(description="A shell command: run only if its output changed.")] = ""
    once: bool = False
    here: Annotated[bool, Meta(description="Run in this conversation, not a fresh one.")] = False

    def access(self, turn: Turn) -> Access:
        given = {name: value for name, value in msgspec.structs.asdict(self).items() if value}
        return Access("schedule", msgspec.json.encode(given).decode())


class ListJobs(Arguments, frozen=True):
    """List the scheduled jobs and reminders (cron)."""


class Unschedule(Arguments, frozen=True):
    """Cancel a scheduled job or reminder (cron)."""

    id: int

    def access(self, turn: Turn) -> Access:
        return Access("schedule", f"job {self.id}")


def features(jobs: Jobs) -> tuple[Feature, Feature]:
    """One for making jobs, and one for their runs."""

    def describe(job: Job, routine: Routine | str) -> str:
        due = None if isinstance(routine, str) else jobs.next_run(routine)
        next_run = (
            f"next runs {local_time(job, due):%a %F %R} ({job.tz or 'UTC'})" if due else "is off"
        )
        return f"Job {job.id} ({job.schedule}) {next_run}: {(job.prompt or job.skill)[:200]}"

    def visible(turn: Turn) -> dict[Job, Routine | str]:
        listed = jobs.listing().items()
        return {j: r for j, r in listed if submission_of(j).principal.scope == turn.principal.scope}

    async def schedule(call: Schedule, turn: Turn) -> str:
        try:
            job, routine = jobs.settled(_job_for(call, turn, jobs))
            if not job.once and shortest_gap(routine.timetable, jobs.clock.now()) < SHORTEST_GAP:
                raise ToolError("A job that you make runs at most once a minute: `every 1m`.")
            job = await jobs.add(job)
        except (Refused, ConfigError) as error:
            raise ToolError(f"Not scheduled. {error}") from None
        return f"{describe(job, jobs.listing()[job])}\nTell the user its next run, with the zone."

    async def list_jobs(call: ListJobs, turn: Turn) -> str:
        return "\n".join(describe(*pair) for pair in visible(turn).items()) or "There are no jobs."

    async def unschedule(call: Unschedule, turn: Turn) -> str:
        if all(job.id != call.id for job in visible(turn)):
            return f"There is no job {call.id}; nothing to cancel."
        try:
            await jobs.remove(call.id)
        except (Refused, ConfigError) as error:
            raise ToolError(str(error)) from None
        return f"Cancelled job {call.id}."

    async def context(turn: Turn) -> str:
        return UNATTENDED

    making = Feature(
        tools=[
            Tool("schedule", Schedule, schedule, deferred=True),
            Tool("list_jobs", ListJobs, list_jobs, overlaps=True, deferred=True),
            Tool("unschedule", Unschedule, unschedule, deferred=True),
        ]
    )
    return making, Feature(offered=lambda a: a.principal.via == "job", context=context)


def _job_for(call: Schedule, turn: Turn, jobs: Jobs) -> Job:
    maker = jobs.host.on_behalf(turn.session)
    start, _, end = call.quiet.partition("-")
    return Job(
        id=0,
        schedule=call.schedule,
        prompt=call.prompt,
        session=turn.session * call.here,
        quiet_start=start,
        quiet_end=end,
        once=call.once,
        tz=call.tz,
        deliver=maker.deliver or "owner",
        when=call.when,
        agent=maker.agent,
        model=maker.model,
        cwd=maker.cwd,
        sender=maker.principal.sender,
        guest=not maker.principal.owner,
        group=maker.principal.group,
        mode=maker.mode,
        allow=maker.allow,
        marks=tuple(sorted(maker.taint)),
        local_only=bool(maker.parent_budget and maker.parent_budget.local_only),
        env=tuple(maker.environ.items()),
    )
