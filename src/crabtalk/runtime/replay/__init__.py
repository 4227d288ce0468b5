"""Run a recorded session through today's harness, and find where the two part."""

from dataclasses import replace as changed
from pathlib import Path

from msgspec.structs import replace

from crabtalk.agent.errors import Refused
from crabtalk.config.formats import NewerFormat
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.runtime.replay.findings import Findings, Report
from crabtalk.runtime.replay.recorded_log import RecordedLog, RecordedRun
from crabtalk.runtime.replay.turn import ReplayTurn
from crabtalk.runtime.services import Services
from crabtalk.runtime.settings import Settings
from crabtalk.sessions.records import Delegated
from crabtalk.sessions.store import file_of, first_ids


async def replay(settings: Settings, services: Services, session: int) -> Report:
    """With its subagents' sessions. Raises `Refused`."""
    report = Report([session])
    files = first_ids(settings.home)
    for each in report.sessions:
        try:
            await _replay_one(settings, services, each, file_of(files, each), report)
        except Refused as error:
            if each == session:
                raise
            report.notes.append(f"A subagent was left out. {error}")
    return report


async def _replay_one(
    settings: Settings, services: Services, session: int, path: Path | None, report: Report
) -> None:
    if path is None:
        raise Refused(404, f"There is no session {session}. `crabtalk sessions list` shows them.")
    try:
        recorded = RecordedLog(path)
    except NewerFormat as error:
        raise Refused(409, f"{error}.") from None
    damage = f"{path} has {len(recorded.bad_lines)} damaged lines, which were skipped."
    if not recorded.runs:
        problem = f"Session {session} has no turn that crabtalk recorded for replay."
        raise Refused(409, f"{problem} {damage}" if recorded.bad_lines else problem)
    settings = settings.in_folder(recorded.runs[0].accepted.cwd)
    if recorded.agent not in settings.config.agents:
        raise Refused(
            404, f"Session {session}'s agent, {recorded.agent!r}, is no longer configured."
        )
    if recorded.bad_lines:
        report.notes.append(damage)
    for folder in sorted({run.accepted.cwd for run in recorded.runs}):
        if not Path(folder).is_dir():
            report.notes.append(f"The folder {folder} is gone, which may explain differences.")
    findings = Findings(report, session, settings.secrets.redact)
    for run in recorded.runs:
        recorded.begin(run)
        queued = _as_queued_today(settings, session, recorded.agent, run)
        await ReplayTurn(queued, recorded, findings, services).replay()
    helpers = [record.session for record in recorded.records if isinstance(record, Delegated)]
    report.sessions += [each for each in dict.fromkeys(helpers) if each not in report.sessions]


def _as_queued_today(settings: Settings, session: int, agent: str, run: RecordedRun) -> QueuedTurn:
    """The message as it would be taken on today."""
    accepted, terms, today = run.accepted, run.terms, settings.config.agents[agent]
    # There is no model today if the daemon had found it by a key that this shell lacks.
    model = accepted.model
    if model == terms.model and today.model:
        model = today.model
    mode = "plan" if today.read_only else accepted.mode
    queued = QueuedTurn(
        session=session,
        agent=agent,
        accepted=replace(accepted, model=model, mode=mode, voice=False),
        settings=settings,
        window=terms.window,
    )
    # A window that is not configured would have to be asked of the provider.
    window = queued.request_settings.context_window
    return changed(queued, window=window) if window and window != terms.context_window else queued
