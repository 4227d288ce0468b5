"""The lists of sessions, memories, jobs and tasks, searched here and sent a page at a time."""

import math
from pathlib import Path

from msgspec.structs import asdict

from crabllm.server.admin.editing import validated
from crabllm.server.dash import Body
from crabllm.server.dash.paging import PAGE_ROWS, PageRequest, page_of
from crabtalk.agent.principal import OWNER
from crabtalk.config.home import default_workspace
from crabtalk.config.names import DEFAULT_AGENT, EFFORTS
from crabtalk.daemon.dash import AgentDashboard
from crabtalk.daemon.dash.bridge import request
from crabtalk.runtime.session import Session
from crabtalk.sessions.catalog import SessionSearch

RECENT_SESSIONS = 200
MAX_FOLDERS = 12
MAX_MEMORY_HITS = 100


class SessionsRequest(PageRequest, frozen=True, kw_only=True):
    """A page of the sessions. Times are in seconds since 1970."""

    via: str | None = None
    since: float = 0
    until: float = math.inf


class RunsRequest(PageRequest, frozen=True, kw_only=True):
    """A page of one job's runs."""

    job: str


class TasksRequest(PageRequest, frozen=True, kw_only=True):
    """A page of the tasks."""

    batches: bool = False


async def choices(dash: AgentDashboard, body: Body) -> Body:
    """What a conversation or a job can be given, and what it has if nothing is chosen."""
    config = dash.daemon.config
    recent = dash.daemon.runtime.store.listing_for(OWNER, RECENT_SESSIONS, via="")
    folders = dict.fromkeys(info.cwd for info in recent if info.cwd)
    return {
        "agents": {name: agent.model for name, agent in config.agents.items()},
        "agent": DEFAULT_AGENT,
        "models": dash.gateway.models,
        "mode": config.file.permissions.mode,
        "efforts": EFFORTS,
        "folder": str(default_workspace()),
        "folders": [folder for folder in list(folders)[:MAX_FOLDERS] if Path(folder).is_dir()],
    }


async def sessions(dash: AgentDashboard, body: Body) -> Body:
    page, runtime = validated(body, SessionsRequest), dash.daemon.runtime
    search = SessionSearch(text=page.text, via=page.via, since=page.since, until=page.until)
    found, busy = runtime.store.search(search, page.cursor, PAGE_ROWS + 1), runtime.busy_sessions
    waiting = {number for number in busy if _waits_for_an_answer(runtime.loaded(number))}
    rows = [
        asdict(info) | {"active": info.id in busy, "waiting": info.id in waiting}
        for info in found[:PAGE_ROWS]
    ]
    return {"rows": rows, "next": page.cursor + PAGE_ROWS if len(found) > PAGE_ROWS else None}


def _waits_for_an_answer(session: Session | None) -> bool:
    """To an approval or a question, of its own turn or of a subagent's."""
    turn = session.turn if session else None
    return bool(turn and turn.queued.questions.holder("").unanswered)


async def memory(dash: AgentDashboard, body: Body) -> Body:
    page = validated(body, PageRequest)
    if page.text:
        search = {"scope": "*", "query": page.text, "limit": MAX_MEMORY_HITS}
        found = await request("search_memory", dash, search)
    else:
        found = await request("list_memory", dash, {"scope": "*", "offset": page.cursor})
    entries = found["entries"][page.cursor :] if page.text else found["entries"]
    rows = entries[:PAGE_ROWS]
    has_more = len(entries) > len(rows) or (found["more"] and not page.text)
    following = page.cursor + len(rows) if has_more else None
    return {"rows": rows, "next": following, "notes": found["notes"]}


async def jobs(dash: AgentDashboard, body: Body) -> Body:
    """Each with its last run. What has runs but is no job now, as the heartbeat, comes last."""
    page = validated(body, PageRequest)
    latest = await request("cron_history", dash, {"latest_only": True})
    last_runs = {run["job"]: run for run in latest["runs"]}
    listed = (await request("list_crons", dash, {}))["crons"]
    rows = [job | {"last_run": last_runs.pop(job["id"], None)} for job in listed]
    rows += [{"id": name, "last_run": run} for name, run in last_runs.items()]
    searched = ("id", "prompt", "message", "skill", "schedule")
    found = [row for row in rows if any(page.finds(row.get(name, "")) for name in searched)]
    return page_of(found, page.cursor)


async def runs(dash: AgentDashboard, body: Body) -> Body:
    page = validated(body, RunsRequest)
    wanted = {"job": page.job, "limit": page.cursor + PAGE_ROWS + 1}
    return page_of((await request("cron_history", dash, wanted))["runs"], page.cursor)


async def tasks(dash: AgentDashboard, body: Body) -> Body:
    page = validated(body, TasksRequest)
    wanted = {"batches": page.batches, "offset": page.cursor, "limit": PAGE_ROWS + 1}
    found = (await request("list_tasks", dash, wanted))["tasks"]
    following = page.cursor + PAGE_ROWS if len(found) > PAGE_ROWS else None
    return {"rows": found[:PAGE_ROWS], "next": following}


async def create_job(dash: AgentDashboard, body: Body) -> Body:
    """A browser has no PATH to give the job, so it gets the daemon's."""
    return await request("create_cron", dash, body | {"env": dash.environ})
