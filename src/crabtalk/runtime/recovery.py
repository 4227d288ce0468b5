"""After a crash: take up the turns that were accepted and never ended."""

import logging

from msgspec.structs import replace

from crabtalk.agent.errors import Refused
from crabtalk.agent.events import Stopped
from crabtalk.context.prompt import LARGEST_WINDOW
from crabtalk.runtime.admission import model_for
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.turn import CANCELLED
from crabtalk.sessions.catalog import SessionInfo
from crabtalk.sessions.records import Accepted, Resumed

MAX_RESUMES = 3
PARKED = (
    f"It is parked, because the daemon died each of the {MAX_RESUMES} times that it went on. "
    "Send a message in that session to try again."
)
ALREADY_OVER = Stopped("error", "It had failed, and its end could not be stored at the time.")
log = logging.getLogger(__name__)


async def recover(runtime: Runtime) -> None:
    """Before any new message is taken, so that each session keeps its order."""
    unfinished = runtime.store.listing(-1, unfinished=True)
    runtime.end_markers.keep_only({info.id for info in unfinished})
    for info in reversed(unfinished):
        try:
            await _resume(runtime, info)
        except (OSError, Refused) as error:
            log.warning("session %d cannot be taken up: %s", info.id, error)
        except Exception:
            log.exception("session %d cannot be taken up", info.id)


async def _resume(runtime: Runtime, info: SessionInfo) -> None:
    unfinished = (await runtime.lanes.load(info)).session.transcript.turns.unfinished
    terms = [(a, *await _terms(runtime, info.agent, a)) for a in list(unfinished.values())]
    lane = await runtime.lanes.load(info)
    turns, first = lane.session.transcript.turns, True
    for accepted, window, hindrance in terms:
        number, principal = accepted.number, accepted.principal
        # Its sender has heard that it failed, so it was not cut short by a crash.
        was_over = runtime.end_markers.has(info.id, number)
        if number in turns.cancelled:
            hindrance = CANCELLED
        elif was_over:
            hindrance = ALREADY_OVER
        elif turns.resumes[number] >= MAX_RESUMES:
            hindrance = Stopped("error", PARKED)
        elif first and not hindrance:
            # Counted before it runs, or a turn that kills the daemon would do so for ever.
            lane.session.append(Resumed(number))
            first = False
        # Only a client that gets its answers from the outbox comes back for its questions.
        principal = replace(principal, attended=principal.attended and bool(accepted.deliver))
        parked = hindrance is not None and hindrance.stop == "error"
        accepted = replace(accepted, principal=principal)
        ticket = runtime.ticket(info.id, info.agent, accepted, window, not was_over, parked)
        if hindrance:
            lane.give_up(ticket, hindrance)
        runtime.enqueue(lane, ticket)
        log.info("session %d, turn %d: %s", info.id, number, hindrance or "resumed")
    await lane.session.sync()


async def _terms(runtime: Runtime, agent: str, accepted: Accepted) -> tuple[int, Stopped | None]:
    """The window, and why the turn cannot run, if it cannot."""
    if accepted.principal.via == "subagent":
        return LARGEST_WINDOW, Stopped("cancelled", "The turn that it worked for was cut short.")
    try:
        return (await model_for(runtime.setup, agent, accepted.model))[1], None
    except Refused as error:
        return LARGEST_WINDOW, Stopped("error", f"It cannot go on. {error}")
