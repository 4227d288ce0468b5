"""What changes a session's history outside a turn: a summary, an undo, a rewind, or forgetting."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

import msgspec

from crabtalk.agent.errors import Refused
from crabtalk.config.text import utf8
from crabtalk.context.summary import NoSummary
from crabtalk.guard.undo.revert import CannotUndo, Edits, Reverted
from crabtalk.runtime.compactor import CompactionInputs, Compactor
from crabtalk.runtime.model import Model
from crabtalk.runtime.rights import Rights
from crabtalk.runtime.services import Services
from crabtalk.runtime.settings import Settings
from crabtalk.sessions.fingerprint import without
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Note, Retracted

log = logging.getLogger(__name__)


class History:
    """Guards one session's history, so that only one thing changes it at a time."""

    def __init__(self, session_log: SessionLog, services: Services) -> None:
        self.lock = asyncio.Lock()
        """Held by a turn, a compaction or an undo."""
        self.compactor = Compactor(session_log, services.tasks, self._store_summary_when_idle)
        self._log = session_log
        self._services = services

    @property
    def is_changing(self) -> bool:
        return self.lock.locked() or self.compactor.draft is not None

    async def compact(self, rights: Rights, settings: Settings, model: Model, schema: str) -> str:
        """Summarise all of it, once the running turn, if there is one, has ended."""
        async with self.lock:
            inputs = self._unattended(rights, settings, model, schema)
            try:
                inputs.pipeline.close_open_calls(cancelled=False)
                return await self.compactor.compact(inputs)
            except NoSummary as error:
                raise Refused(502, f"The history is kept as it is: {error}.") from None
            finally:
                await inputs.pipeline.workspace.leave(cancelled=False)

    async def revert(
        self, reverse: Callable[[int, Edits], Reverted], edits: Edits, verb: str
    ) -> Reverted:
        """Undo or redo, and tell the model of it."""
        async with self.lock:
            try:
                done = await asyncio.to_thread(reverse, self._log.transcript.id, edits)
            except CannotUndo as error:
                raise Refused(409, str(error)) from None
            self._tell_model(verb, done)
        return done

    async def rewind(self, turn: int, conversation: bool, files: bool, edits: Edits) -> Reverted:
        """Go back to just before a turn. The files go first, since only they can refuse."""
        async with self.lock:
            done = Reverted(turn)
            if files:
                undo_since, session = self._services.guard.undo.undo_since, self._log.transcript.id
                try:
                    done = await asyncio.to_thread(undo_since, session, turn, edits)
                except CannotUndo as error:
                    raise Refused(409, str(error)) from None
            if conversation:
                self.compactor.abandon()
                self._log.rewind(turn)
            elif done.restored or done.removed:
                self._tell_model("undid", done)
            await self._log.sync()
        return done

    def retract(self, retracted: Retracted) -> None:
        transcript, prints = self._log.transcript, (*retracted.texts, *retracted.arguments)
        texts = transcript.texts() if retracted.scope in transcript.scopes else ()
        if any(without(text, prints) != text for text in texts):
            self.compactor.abandon()  # It was reading what is now forgotten.
            try:
                self._log.append(retracted)
            except OSError as error:  # Such as a deleted file, which must not stop the others.
                log.warning("%s could not record what was forgotten: %s", self._log.path, error)
                transcript.apply(retracted)

    def _tell_model(self, verb: str, done: Reverted) -> None:
        paths = utf8(", ".join([*done.restored, *done.removed][:30]))
        self._log.append(Note(f"[The user {verb} your changes to: {paths}]"))

    def _unattended(
        self, rights: Rights, settings: Settings, model: Model, schema: str
    ) -> CompactionInputs:
        """Nobody watches this work, so nothing in it may ask."""
        principal = msgspec.structs.replace(rights.principal, attended=False)
        audience = msgspec.structs.replace(rights.audience, principal=principal)
        rights = replace(rights, audience=audience)
        pipeline = self._services.pipeline(rights, settings, self._log)
        return CompactionInputs(rights, settings, model, pipeline, schema)

    async def _store_summary_when_idle(self) -> None:
        """A running turn takes it up at its next step. This is for when there is none."""
        async with self.lock:
            if draft := self.compactor.draft:
                try:
                    begun = draft.inputs
                    inputs = self._unattended(
                        begun.rights, begun.settings, begun.model, begun.schema
                    )
                    await self.compactor.store_summary(inputs)
                    await inputs.pipeline.workspace.leave(cancelled=False)
                except Exception:
                    log.exception("the summary of %s could not be stored", self._log.path)
