"""Where one turn's tools act: its sandbox, and the journal of what they change."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path, PurePath

from crabtalk.agent.tool import Access
from crabtalk.guard.boundary import Boundary
from crabtalk.guard.denied_files import denied_files
from crabtalk.guard.policy import Policy
from crabtalk.guard.sandbox.backends import UNCONFINED, Backend
from crabtalk.guard.sandbox.executor import Process
from crabtalk.guard.sandbox.limits import describe_limit
from crabtalk.guard.sandbox.sandbox import Sandbox
from crabtalk.guard.undo.tracker import ChangeTracker
from crabtalk.runtime.ticket import Ticket
from crabtalk.sessions.capture import Capture

TOO_LARGE = "undo could not take back every change, since {} is too large to keep a copy of"
log = logging.getLogger(__name__)

Confirm = Callable[[Access, str], Awaitable[str]]
"""Asks the owner about something that a command is doing. Returns why not, or nothing for yes."""


class ShellCommand:
    """A command that has started, as the tool that started it sees it."""

    def __init__(
        self, process: Process, capture: Capture, sandbox: Sandbox, place: "Workplace"
    ) -> None:
        self._process = process
        self._capture = capture
        self._sandbox = sandbox
        self._place = place

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    async def wait(self, seconds: float) -> int | None:
        """The time starts again after a question to the user."""
        while True:
            questions_before = self._place.questions_answered
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._process.exited.wait()
            if self.returncode is not None:
                return self.returncode
            await self._place.wait_for_answers()
            if self._place.questions_answered == questions_before:
                return None

    async def end(self) -> None:
        self._place.withdraw_questions()
        await self._process.end()

    async def output(self, more: bool = False) -> str:
        text = self._capture.take(more)
        remarks = [await self._sandbox.remarks(text, failed=bool(self.returncode))]
        if own_remarks := await self._place.after_command(self._process):
            remarks = [*own_remarks, await self._sandbox.remarks("", failed=False)]
        said = "\n".join(filter(None, remarks))
        return f"{text.rstrip()}\n{said}".lstrip("\n") if said else text


class Workplace:
    """Starts one turn's commands, and sees to it that whatever they change can be undone."""

    def __init__(
        self, ticket: Ticket, policy: Policy, capture: Callable[[], Capture], confirm: Confirm
    ) -> None:
        self._ticket = ticket
        self._policy = policy
        self._capture = capture
        self._confirm = confirm
        self._guard = ticket.setup.guard
        self._settings = ticket.setup.config.file.sandbox
        self._starting = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._has_left = False
        self._has_searched = False
        self._tracking: asyncio.Task[object] | None = None
        self._processes: list[Process] = []
        self._unreported: list[Process] = []
        """Those whose changes are found by comparing the folder."""
        self._questions: set[asyncio.Task[object]] = set()
        self._refusals: list[str] = []
        self.questions_answered = 0

    async def backend(self) -> Backend:
        return await self._guard.sandboxes.backend(self._settings.backend)

    async def gap(self, access: Access) -> str:
        """Why the sandbox would not contain this call, if it would not."""
        if access.kind != "execute" or self._policy.bypasses:
            return ""
        backend, programs = await self.backend(), set()
        if not backend.confines_signals:
            from crabtalk.guard.shell import possible_commands

            programs = {PurePath(words[0]).name for words in possible_commands(access.target)}
        return backend.gap(programs, await self._sandbox_boundary())

    async def before_call(self, access: Access, was_approved: bool) -> None:
        """Raises `OSError` if what the call would change cannot be kept."""
        if access.kind != "none":
            await self._find_secrets(access)
        if access.kind == "write":
            await self._track(partial(self._tracker.before_tool_write, Path(access.target)))
        elif access.kind in ("execute", "escape") and self._ticket.session:
            with suppress(OSError):  # On a full disk, each change will ask.
                await self._track(self._tracker.claim_turn)
        if access.kind == "execute" and not (was_approved or self._policy.bypasses):
            await self._ask_if_too_large(access)

    async def after_call(self, access: Access) -> None:
        if access.kind == "write":
            await self._settle()

    async def shell(self, command: str, unsandboxed: bool, stdin: bytes = b"") -> ShellCommand:
        ticket = self._ticket
        backend, environ, boundary = UNCONFINED, ticket.environ, self._policy.boundary
        if not self._has_searched:
            await self._find_secrets(Access("execute"))
        if not unsandboxed:
            backend, boundary = await self.backend(), await self._sandbox_boundary()
            environ = ticket.setup.secrets.withheld_from(environ)
        async with self._starting:
            sandbox = await self._guard.sandboxes.sandbox(
                ticket.session, backend, boundary, self._settings.hosts, environ
            )
        if not backend.reports_changes and (too_large := await self._take_snapshot()):
            ticket.feed.tell(f"Note: {TOO_LARGE.format(too_large)}.")
        self._tracker.before_command()
        capture = self._capture()
        try:
            process = await sandbox.run(
                command,
                ticket.accepted.number,
                environ,
                capture.writing_end,
                stdin,
                self._tracker,
                self._settings,
            )
        finally:
            os.close(capture.writing_end)
        self._processes.append(process)
        if not backend.reports_changes:
            self._unreported.append(process)
        return ShellCommand(process, capture, sandbox, self)

    async def after_command(self, process: Process) -> list[str]:
        """Returns what the model should know of the limits and questions that the command met."""
        if process.returncode is not None:
            await self._settle()
        # It may have made a `.env`, and printed it.
        await self._track(lambda: self._guard.env_files.read(self._tracker.changed_paths()))
        remarks, self._refusals = self._refusals, []
        if process.limit_reached:
            remarks.append(describe_limit(process.limit_reached, self._settings))
        return remarks

    async def wait_for_answers(self) -> None:
        if self._questions:
            await asyncio.wait(self._questions)

    def withdraw_questions(self) -> None:
        for question in self._questions:
            question.cancel()

    async def leave(self, cancelled: bool) -> None:
        self._has_left = True
        self.withdraw_questions()
        session, turn = self._ticket.session, self._ticket.accepted.number
        for news in await self._guard.sandboxes.end_turn(session, turn, cancelled):
            self._ticket.feed.tell(news)
        if self._tracking or self._processes:
            await self._note_outcome(self._tracker.finish)

    @cached_property
    def _tracker(self) -> ChangeTracker:
        ticket = self._ticket
        # A job's check has no session. What it removes still goes to the trash.
        turn = (ticket.session, ticket.accepted.number if ticket.session else int(time.time()))
        return ChangeTracker(
            self._guard.undo,
            ticket.undo_with or turn,
            self._policy.boundary,
            self._policy.runs_later,
            ticket.setup.config.file.retention.trash_bytes,
            self._confirm_from_thread,
        )

    async def _sandbox_boundary(self) -> Boundary:
        """The policy's, with what the user has opened and what a rule hides."""
        policy, hidden = self._policy, set()
        if any(rule.tool == "read" for rule in policy.deny):
            shown = policy.boundary.adjusted(policy.opened_folders, ())
            hidden = await asyncio.to_thread(denied_files, policy.deny, shown)
        return policy.boundary.adjusted(policy.opened_folders, hidden)

    async def _find_secrets(self, access: Access) -> None:
        env_files = self._guard.env_files
        folders = {*self._policy.boundary.user_folders, *self._policy.opened_folders}
        if access.kind in ("read", "write"):
            target = Path(access.target)
            if target.is_dir():
                folders.add(target)
            else:
                env_files.read([access.target])
                if self._has_searched:
                    return
        await asyncio.to_thread(env_files.search, folders)
        self._has_searched = True

    async def _ask_if_too_large(self, access: Access) -> None:
        if (await self.backend()).reports_changes:
            return
        too_large = await self._take_snapshot()
        if too_large and (refusal := await self._confirm(access, TOO_LARGE.format(too_large))):
            raise PermissionError(f"Denied: {refusal}.")

    async def _take_snapshot(self) -> str:
        return str(await self._track(self._tracker.take_snapshot))

    async def _settle(self) -> None:
        await self._note_outcome(self._tracker.settle)
        self._unreported = [process for process in self._unreported if not process.over.done()]
        if self._unreported and not self._has_left:
            await self._take_snapshot()

    async def _note_outcome(self, settle: Callable[[bool], None]) -> None:
        is_quiet = not self._guard.sandboxes.is_busy(self._ticket.session)
        try:
            await self._track(partial(settle, is_quiet))
        except OSError as error:
            log.warning("the journal of session %d is incomplete: %s", self._ticket.session, error)
            self._ticket.feed.tell("Undoing this turn may need --force.")

    async def _track(self, work: Callable[[], object]) -> object:
        """One at a time. A cancel cannot stop the thread, so the next one waits for it."""
        while self._tracking and not self._tracking.done():
            await asyncio.wait([self._tracking])
        self._tracking = asyncio.create_task(asyncio.to_thread(work))
        return await asyncio.shield(self._tracking)

    def _confirm_from_thread(self, path: Path, reason: str) -> bool:
        try:
            return asyncio.run_coroutine_threadsafe(self._ask(path, reason), self._loop).result()
        except (CancelledError, RuntimeError):
            return False

    async def _ask(self, path: Path, reason: str) -> bool:
        """The command waits in its system call meanwhile."""
        question = asyncio.current_task()
        if self._has_left or question is None:
            return False
        self._questions.add(question)
        try:
            refusal = await self._confirm(Access("write", str(path)), reason)
        finally:
            self._questions.discard(question)
            self.questions_answered += 1
        if refusal:
            self._refusals.append(
                f"[The change to {path} was refused: {refusal}. "
                "Do not try it another way; tell the user.]"
            )
        return not refusal
