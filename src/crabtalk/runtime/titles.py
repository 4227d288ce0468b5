"""Name a session after its first exchange."""

import asyncio
import logging

from crabllm import GatewayError
from crabtalk.context.prompt import SMALL_WINDOW_TOKENS
from crabtalk.runtime.model import Model
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.store import SessionStore

INSTRUCTION = "Give this conversation a title of 3 to 6 words. Reply with the title alone."
TITLE_TIMEOUT_S = 30
SHUTDOWN_WAIT_S = 2
log = logging.getLogger(__name__)


class Titler:
    """Gives sessions their titles, in the background."""

    def __init__(self, store: SessionStore, tasks: Supervisor) -> None:
        self._store = store
        self._tasks = tasks
        self._naming: dict[int, asyncio.Task[None]] = {}

    def __contains__(self, session: int) -> bool:
        return session in self._naming

    def name_if_untitled(
        self, session_log: SessionLog, turn: QueuedTurn, model: Model, answer: str
    ) -> None:
        if not (session_log.transcript.title or turn.session in self):
            task = self._tasks.create_task(
                self._name(session_log, turn, model, answer), name="title"
            )
            self._naming[turn.session] = task
            task.add_done_callback(lambda _: self._naming.pop(turn.session))

    async def finish(self) -> None:
        """Wait a moment for the titles that are under way, and cancel the rest."""
        if self._naming:
            _, late = await asyncio.wait(self._naming.values(), timeout=SHUTDOWN_WAIT_S)
            for task in late:
                task.cancel()

    async def _name(
        self, session_log: SessionLog, turn: QueuedTurn, model: Model, answer: str
    ) -> None:
        try:
            title, cost = await _make_title(turn, model, answer)
            # Somebody may have named it meanwhile.
            self._store.set_title(session_log, session_log.transcript.title or title, cost)
        except OSError as error:
            log.warning("session %d could not be titled: %s", turn.session, error)
        except Exception:
            log.exception("session %d could not be titled", turn.session)


async def _make_title(turn: QueuedTurn, model: Model, answer: str) -> tuple[str, float]:
    """The title and what it cost. Where the model cannot help, the message's first words do."""
    # Before they are cut, since a part of a secret is no longer known for one.
    text, answer = map(turn.settings.secrets.redact, (turn.accepted.text, answer))
    # A small local model has one prompt cache, and the next turn needs it more.
    if model.window > SMALL_WINDOW_TOKENS and not turn.accepted.principal.via:
        exchange = f"User: {text[:1000]}\n\nAssistant: {answer[:500]}"
        try:
            async with asyncio.timeout(TITLE_TIMEOUT_S):
                reply = await model.ask(INSTRUCTION, exchange, max_tokens=200)
            return _tidy(reply.message.text) or _tidy(text), reply.cost_usd or 0.0
        except (GatewayError, TimeoutError) as error:
            log.info("no title for session %d: %s", turn.session, error)
    return _tidy(text), 0.0


def _tidy(text: str) -> str:
    line = text.strip()[:300].partition("\n")[0].removeprefix("Title:")
    words = "".join(c if c.isprintable() else " " for c in line).strip(" \"'*#`.").split()
    return " ".join(words[:6])[:60]
