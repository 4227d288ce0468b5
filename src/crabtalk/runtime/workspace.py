"""Where one turn's tools act: its sandbox, and the journal of what they change."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from crabllm import ToolCall
from crabtalk.config.written_folders import note_written_folders
from crabtalk.context.prompt import SMALL_WINDOW_TOKENS
from crabtalk.guard.policy import Policy
from crabtalk.guard.sandbox.limits import describe_limit
from crabtalk.guard.sandbox.pool import SandboxPool
from crabtalk.guard.undo.history import UndoHistory
from crabtalk.guard.undo.journal import Change, differences
from crabtalk.runtime.approvals import ApprovalOutcome, PermissionRequest
from crabtalk.runtime.command_questions import CommandQuestions
from crabtalk.runtime.live_output import showing_output
from crabtalk.runtime.network import TurnNetwork
from crabtalk.runtime.rights import Rights
from crabtalk.runtime.sandbox_choice import SandboxChoice
from crabtalk.runtime.sandbox_facts import describe_sandbox, describe_session_hosts
from crabtalk.runtime.settings import Settings
from crabtalk.sdk import Access
from crabtalk.sessions.output import Capture

if TYPE_CHECKING:
    from crabtalk.guard.sandbox.backends import Backend
    from crabtalk.guard.sandbox.executor import Process
    from crabtalk.guard.sandbox.sandbox import Sandbox
    from crabtalk.guard.sandbox.server import ServerCommand
    from crabtalk.guard.undo.tracker import ChangeTracker

TOO_LARGE = "undo could not take back every change, since {} is too large to keep a copy of"
log = logging.getLogger(__name__)


class StartedCommand:
    """A command that has started, as the tool that started it sees it."""

    def __init__(
        self,
        process: "Process",
        capture: Capture,
        sandbox: "Sandbox",
        workspace: "Workspace",
        journal: dict[str, Change],
    ) -> None:
        self._process = process
        self._capture = capture
        self._sandbox = sandbox
        self._workspace = workspace
        self._journal_at_start = self._journal_now = journal

    @property
    def returncode(self) -> int | None:
        return self._process.returncode

    @property
    def is_running(self) -> bool:
        return not self._process.over.done()

    async def wait(self, seconds: float) -> int | None:
        """The time starts again after a question to the user."""
        questions = self._workspace.questions
        while True:
            answered_before = questions.answered
            with suppress(TimeoutError), showing_output(self._capture, self._workspace.show_output):
                async with asyncio.timeout(seconds):
                    await self._process.exited.wait()
            # Also if it has given up: the answer then serves its next try.
            await questions.wait()
            if self.returncode is not None or questions.answered == answered_before:
                return self.returncode

    async def end(self) -> None:
        self._workspace.questions.withdraw()
        await self._process.end()

    async def output(self, more: bool = False) -> str:
        text = self._capture.take(more)
        self._journal_now = await self._workspace.journal_after(self._process)
        remarks = self._workspace.remarks_on(self._process)
        # A refusal has said why the command failed, and what to do.
        is_unexplained = bool(self.returncode) and not remarks
        from_sandbox = await self._sandbox.remarks("" if remarks else text, is_unexplained)
        if from_sandbox:
            self._workspace.on_blocked()
        remarks += [from_sandbox, await self._sandbox.remark_on_ports()]
        said = "\n".join(filter(None, remarks))
        return f"{text.rstrip()}\n{said}".lstrip("\n") if said else text

    def changes(self) -> dict[Path, str]:
        return differences(self._journal_at_start, self._journal_now)


class Workspace:
    """Starts one turn's commands, and sees to it that whatever its tools change can be undone."""

    def __init__(
        self,
        *,
        rights: Rights,
        settings: Settings,
        policy: Policy,
        sandbox: SandboxChoice,
        sandboxes: SandboxPool,
        history: UndoHistory,
        new_capture: Callable[[], Capture],
        questions: CommandQuestions,
        network: TurnNetwork,
        tell: Callable[[str], None],
        on_blocked: Callable[[], None],
        show_output: Callable[[str], None],
    ) -> None:
        self._rights = rights
        self._settings = settings
        self._sandbox_settings = settings.config.file.sandbox
        self._policy = policy
        self._sandbox = sandbox
        self._sandboxes = sandboxes
        self._history = history
        self._new_capture = new_capture
        self.questions = questions
        self._network = network
        self._tell = tell
        self.on_blocked = on_blocked
        self.show_output = show_output
        self._starting = asyncio.Lock()
        self._loop = asyncio.get_running_loop()
        self._has_searched = False
        self._has_reminded = False
        self._has_noted_folders = False
        self._warming: asyncio.Task[None] | None = None
        self._tracking: asyncio.Task[object] | None = None
        self._processes: list[Process] = []
        self._unreported: list[Process] = []
        """Those whose changes are found by comparing the folder."""
        self._refusals: list[str] = []

    async def before_call(self, access: Access, was_approved: bool) -> None:
        """Raises `OSError` if what the call would change cannot be kept."""
        if access.kind != "none":
            await self._find_secrets(access)
        if access.kind == "write":
            await self._note_written_folders()
            await self._track(partial(self._tracker.before_tool_write, Path(access.target)))
        elif access.kind in ("execute", "escape") and self._rights.session and not self._processes:
            with suppress(OSError):  # On a full disk, each change will ask.
                await self._track(self._tracker.claim_turn)
        if access.kind == "execute" and not (was_approved or self._policy.bypasses):
            await self._ask_if_too_large(access)

    async def after_call(self, access: Access) -> None:
        self._network.record_taint()  # It may have read a file that a background command fetched.
        if access.kind == "write":
            await self._settle()

    async def start_tool_command(self, command: str, unsandboxed: bool) -> StartedCommand:
        return await self._start(command, unsandboxed or self._policy.bypasses, b"", is_hook=False)

    async def start_hook(self, command: str, stdin: bytes) -> StartedCommand:
        """In the sandbox, in every mode. Raises `OSError` if it may not run, or cannot."""
        # Its script may be a file that the agent can write, so with no sandbox it is any command.
        access = Access("execute", command)
        if gap := await self._sandbox.gap(access, is_hook=True):
            ruling = await self._ask(access, gap)
            if ruling.decision == "denied":
                raise PermissionError(ruling.reason)
        return await self._start(command, False, stdin, is_hook=True)

    @asynccontextmanager
    async def run_server(self, command: "ServerCommand") -> AsyncIterator[None]:
        """In a sandbox of its own. Raises `OSError`, also if there is none."""
        from crabtalk.guard.sandbox.server import running_server

        backend, secrets = await self._sandbox.backend(), self._settings.secrets
        if backend.name == "none":
            raise OSError("it needs a sandbox, and there is none (`crabtalk doctor` says why)")
        boundary = await self._sandbox.boundary()
        if gap := backend.gap(set(), boundary):
            raise OSError(f"{gap}. Install the system's `bubblewrap` package")
        await self._network.prepare()
        self._network.withhold_connections()  # Nobody learns what it reads through one.
        environ = secrets.withheld_from(self._policy.environ)
        async with running_server(
            command, backend, boundary, self._network, environ, secrets.redact
        ):
            yield

    def describe_sandbox(self) -> str:
        return describe_sandbox(self._policy, self._sandbox_settings)

    def sandbox_reminder(self) -> str:
        """Goes with a turn's first refusal, if the window is too small to be told beforehand."""
        if self._has_reminded or self._rights.audience.window > SMALL_WINDOW_TOKENS:
            return ""
        self._has_reminded = True
        facts = filter(None, [self.describe_sandbox(), self.describe_session_hosts()])
        return f"[{'. '.join(facts)}.]"

    def describe_session_hosts(self) -> str:
        return describe_session_hosts(self._network.hosts_of_session)

    def warm_up(self) -> None:
        """If the session's last turn ran a command, open the sandbox while the model thinks."""

        async def open_sandbox() -> None:
            with suppress(OSError):  # A command will meet the same error, and report it.
                await self._open_sandbox(unsandboxed=False, is_hook=False)

        if self._sandboxes.is_likely_needed(self._rights.session) and not self._policy.bypasses:
            self._warming = asyncio.create_task(open_sandbox())

    async def _open_sandbox(
        self, unsandboxed: bool, is_hook: bool
    ) -> "tuple[Sandbox, Backend, Mapping[str, str]]":
        """It comes with its kind, and with the environment that its commands get."""
        from crabtalk.guard.sandbox.backends import UNCONFINED

        backend, environ, boundary = UNCONFINED, self._policy.environ, self._policy.boundary
        if not self._has_searched:
            await self._find_secrets(Access("execute"))
        await self._note_written_folders()
        if not unsandboxed:
            from crabtalk.guard.sandbox.package_settings import registry_variables

            backend = await self._sandbox.backend()
            boundary = await self._sandbox.boundary(is_hook)
            environ = self._settings.secrets.withheld_from(
                {**environ, **registry_variables(environ)}
            )
        gate = None if backend.name == "none" else self._network
        async with self._starting:
            if gate:
                await gate.prepare()
            sandbox = await self._sandboxes.sandbox(self._rights.session, backend, boundary, gate)
            await sandbox.set_up(environ, gate, self._settings.secrets.redact)
        return sandbox, backend, environ

    async def _start(
        self, command: str, unsandboxed: bool, stdin: bytes, is_hook: bool
    ) -> StartedCommand:
        sandbox, backend, environ = await self._open_sandbox(unsandboxed, is_hook)
        self._network.before_command()
        if not backend.reports_changes and (too_large := await self._take_snapshot()):
            self._tell(f"Note: {TOO_LARGE.format(too_large)}.")
        self._tracker.before_command()
        journal = self._tracker.changes()
        capture = self._new_capture()
        try:
            process = await sandbox.run(
                command,
                self._rights.turn,
                environ,
                capture.writing_end,
                stdin,
                self._tracker,
                self._sandbox_settings,
            )
        finally:
            os.close(capture.writing_end)
        self._processes.append(process)
        self._network.command_started(process)
        if not backend.reports_changes:
            self._unreported.append(process)
        return StartedCommand(process, capture, sandbox, self, journal)

    async def journal_after(self, process: "Process") -> dict[str, Change]:
        """The turn's journal, with all that the command has done so far."""
        if process.returncode is not None:
            await self._settle()
        journal = self._tracker.changes()
        if journal:  # It may have made a `.env`, and printed it.
            await asyncio.to_thread(self._settings.env_files.read, list(journal))
        return journal

    def remarks_on(self, process: "Process") -> list[str]:
        """What the model should know of the limits and questions that the command met."""
        remarks = [*self._refusals, *self._network.after_output()]
        self._refusals = []
        if remarks and (reminder := self.sandbox_reminder()):
            remarks.append(reminder)
        if process.limit_reached:
            remarks.append(describe_limit(process.limit_reached, self._sandbox_settings))
        return remarks

    async def leave(self, cancelled: bool) -> None:
        self.questions.close()
        if self._warming:
            await asyncio.wait([self._warming])
        self._network.after_output()
        session, turn = self._rights.session, self._rights.turn
        ran_commands = bool(self._processes)
        for news in await self._sandboxes.end_turn(session, turn, cancelled, ran_commands):
            self._tell(news)
        if self._tracking or self._processes:
            await self._note_outcome(self._tracker.finish)

    @cached_property
    def _tracker(self) -> "ChangeTracker":
        from crabtalk.guard.undo.tracker import ChangeTracker

        # A job's check has no session. What it removes still goes to the trash.
        turn = (
            self._rights.session,
            self._rights.turn if self._rights.session else int(time.time()),
        )
        return ChangeTracker(
            self._history,
            self._rights.undo_with or turn,
            self._policy.boundary,
            self._policy.runs_later,
            self._settings.config.file.retention.trash_bytes,
            self._confirm_from_thread,
        )

    async def _note_written_folders(self) -> None:
        folders = self._policy.boundary.journalled
        if not self._has_noted_folders:
            with suppress(OSError):  # On a full disk this process still avoids them.
                await asyncio.to_thread(note_written_folders, self._settings.home, folders)
                self._has_noted_folders = True

    async def _find_secrets(self, access: Access) -> None:
        env_files = self._settings.env_files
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
        if (await self._sandbox.backend()).reports_changes:
            return
        if self._policy.mode != "plan" and (too_large := await self._take_snapshot()):
            ruling = await self._ask(access, TOO_LARGE.format(too_large))
            if ruling.decision == "denied":
                raise PermissionError(f"Denied: {ruling.explanation}")

    async def _take_snapshot(self) -> str:
        return str(await self._track(self._tracker.take_snapshot))

    async def _settle(self) -> None:
        is_tracking = self._tracking and not self._tracking.done()
        if is_tracking or not self._tracker.is_settled:
            await self._note_outcome(self._tracker.settle)
        self._unreported = [process for process in self._unreported if not process.over.done()]
        if self._unreported and not self.questions.is_closed:
            await self._take_snapshot()

    async def _note_outcome(self, settle: Callable[[bool], None]) -> None:
        is_quiet = not self._sandboxes.is_busy(self._rights.session)
        try:
            await self._track(partial(settle, is_quiet))
        except OSError as error:
            log.warning("the journal of session %d is incomplete: %s", self._rights.session, error)
            self._tell("Undoing this turn may need --force.")

    async def _track(self, work: Callable[[], object]) -> object:
        """One at a time. A cancel cannot stop the thread, so the next one waits for it."""
        while self._tracking and not self._tracking.done():
            await asyncio.wait([self._tracking])
        self._tracking = asyncio.create_task(asyncio.to_thread(work))
        return await asyncio.shield(self._tracking)

    def _confirm_from_thread(self, path: Path, reason: str) -> bool:
        """The command waits in its system call meanwhile."""
        try:
            confirming = self._confirm_change(path, reason)
            return asyncio.run_coroutine_threadsafe(confirming, self._loop).result()
        except (CancelledError, RuntimeError):
            return False

    async def _confirm_change(self, path: Path, reason: str) -> bool:
        ruling = await self._ask(Access("write", str(path)), reason)
        if ruling.decision == "denied":
            self._refusals.append(f"[The change to {path} was refused: {ruling.explanation}]")
        return ruling.decision != "denied"

    async def _ask(self, access: Access, concern: str) -> ApprovalOutcome:
        call = ToolCall("command", "write" if access.kind == "write" else "bash", "{}")
        return await self.questions.ask(PermissionRequest(call, access, concern=concern))
