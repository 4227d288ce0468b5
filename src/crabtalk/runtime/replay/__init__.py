"""Run a recorded session through today's harness, and find where the two part."""

from dataclasses import replace as changed
from pathlib import Path

from msgspec.structs import replace

from crabtalk.agent.errors import Refused
from crabtalk.config.formats import NewerFormat
from crabtalk.runtime.feed import Feed
from crabtalk.runtime.replay.findings import Findings, Report
from crabtalk.runtime.replay.rehearsal import Rehearsal
from crabtalk.runtime.replay.tape import Take, Tape
from crabtalk.runtime.ticket import Setup, Ticket
from crabtalk.sessions.records import Delegated
from crabtalk.sessions.store import file_of, first_ids


async def replay(setup: Setup, session: int) -> Report:
    """With its subagents' sessions. Raises `Refused`."""
    features = (replace(f, context=None) if f.context_drifts else f for f in setup.features)
    setup, report = changed(setup, features=tuple(features)), Report([session])
    files = first_ids(setup.home)
    for each in report.sessions:
        try:
            await _replay_one(setup, each, file_of(files, each), report)
        except Refused as error:
            if each == session:
                raise
            report.notes.append(f"A subagent was left out. {error}")
    return report


async def _replay_one(setup: Setup, session: int, path: Path | None, report: Report) -> None:
    if path is None:
        raise Refused(404, f"There is no session {session}. `crabtalk sessions list` shows them.")
    try:
        tape = Tape(path)
    except NewerFormat as error:
        raise Refused(409, f"{error}.") from None
    damage = f"{path} has {len(tape.bad_lines)} damaged lines, which were skipped."
    if not tape.takes:
        problem = f"Session {session} has no turn that crabtalk recorded for replay."
        raise Refused(409, f"{problem} {damage}" if tape.bad_lines else problem)
    if tape.agent not in setup.config.agents:
        raise Refused(404, f"Session {session}'s agent, {tape.agent!r}, is no longer configured.")
    if tape.bad_lines:
        report.notes.append(damage)
    for folder in sorted({take.accepted.cwd for take in tape.takes}):
        if not Path(folder).is_dir():
            report.notes.append(f"The folder {folder} is gone, which may explain differences.")
    findings = Findings(report, session, setup.secrets.redact)
    for take in tape.takes:
        tape.begin(take)
        await Rehearsal(_ticket(setup, session, tape.agent, take), tape, findings).rehearse()
    helpers = [record.session for record in tape.records if isinstance(record, Delegated)]
    report.sessions += [each for each in dict.fromkeys(helpers) if each not in report.sessions]


def _ticket(setup: Setup, session: int, agent: str, take: Take) -> Ticket:
    """The message as it would be taken on today."""
    accepted, terms, settings = take.accepted, take.terms, setup.config.agents[agent]
    # There is no model today if the daemon had found it by a key that this shell lacks.
    model = (accepted.model == terms.model and settings.model) or accepted.model
    mode = "plan" if settings.read_only else accepted.mode
    ticket = Ticket(
        session=session,
        agent=agent,
        accepted=replace(accepted, model=model, mode=mode, voice=False),
        setup=setup,
        window=terms.window,
        feed=Feed(),
    )
    # A window that is not configured would have to be asked of the provider.
    window = ticket.terms.context_window
    return changed(ticket, window=window) if window and window != terms.context_window else ticket
