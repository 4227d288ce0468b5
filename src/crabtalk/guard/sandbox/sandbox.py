"""One session's sandbox: its commands share a network and a temporary folder."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from crabllm.programs import system_program
from crabtalk.config.schema import SandboxSettings
from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.sandbox import plans
from crabtalk.guard.sandbox.backends import Backend
from crabtalk.guard.sandbox.change_listener import ChangeListener, ChangeObserver
from crabtalk.guard.sandbox.executor import Executor, Process
from crabtalk.guard.sandbox.explanations import explain
from crabtalk.guard.sandbox.git_changes import ReportedChanges
from crabtalk.guard.sandbox.gitwatch import GitWatch
from crabtalk.guard.sandbox.limits import limits_in
from crabtalk.guard.sandbox.network.forwarding import PortForwarder
from crabtalk.guard.sandbox.network.gate import NetworkGate
from crabtalk.guard.sandbox.network.proxy import Proxy
from crabtalk.guard.sandbox.placeholders import Placeholders

if TYPE_CHECKING:
    from crabtalk.guard.sandbox.user_setup import UserSetup

GIT_CHECK_INTERVAL_S = 0.1
REPAIRS_BEFORE_STOP = 5
# Nobody is at a terminal, so nothing may page, prompt or draw.
UNATTENDED_ENVIRON = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
}
PORT_IS_TAKEN = (
    "[The user cannot open this server: port {} is in use or reserved on their machine. "
    "Choose another.]"
)
GIT_REPAIRED = (
    "The sandbox undid changes that could make git run programs outside it: {}. Copies are in {}."
)
GIT_UNCHECKED = "The repository in {} could not be checked ({}). Look at its config and hooks."
log = logging.getLogger(__name__)


class Sandbox:
    """Runs one session's commands. With the backend `none` it only looks after the processes."""

    def __init__(self, backend: Backend, boundary: Boundary, quarantine: Path) -> None:
        self._backend = backend
        self._boundary = boundary
        self._quarantine = quarantine
        self._cleanup = AsyncExitStack()
        self._user_setup: UserSetup | None = None
        self._forwarder: PortForwarder | None = None
        self._ports_named: set[int] = set()
        self._proxy: Proxy | None = None
        self._watch: GitWatch | None = None
        self._watching: asyncio.Task[None] | None = None
        self._checking = asyncio.Lock()
        self._repair_notes: list[str] = []
        self._repair_count = 0
        self._is_settled = True
        """Whether all that was started has ended, and the repository has been checked since."""
        self.notices: list[str] = []
        self._processes: dict[Process, int] = {}
        self._executor: Executor
        self._listener: ChangeListener | None = None
        self._observer: ChangeObserver | None = None
        self.is_wanted = True
        """Whether a running turn has asked for it."""
        self._lingering: asyncio.Task[None] | None = None
        self._is_closed = False
        self._mounted: dict[str, object] = {}
        self._is_resting = False

    async def open(self, placeholders: Placeholders, gate: NetworkGate | None = None) -> None:
        boundary, repository = self._boundary, self._boundary.repository
        async with AsyncExitStack() as cleanup:
            can_commit = repository and boundary.level(repository.common) is Level.WRITE
            if self._backend.name == "bubblewrap" and can_commit:
                cleanup.enter_context(placeholders.held(boundary.git_folder))
            if self._backend.name != "none":
                await asyncio.to_thread(self._prepare)
                cleanup.push_async_callback(self._check_git)
            executor = self._executor = await self._backend.start(boundary, gate)
            cleanup.push_async_callback(executor.aclose)
            if self._watch and self._backend.reports_changes:
                self._listener = ChangeListener(
                    executor.changes.dup(),
                    self._open_files,
                    self._watch.before_change,
                    boundary.git_folder / "config",
                )
            # Only the owner's projects have a home. Nobody else's server takes a port here.
            if self._backend.name == "bubblewrap" and boundary.project_home:
                self._forwarder = PortForwarder(executor.loopback)
                cleanup.push_async_callback(self._forwarder.aclose)
            if executor.proxy:
                self._proxy = Proxy(self._forwarder or ())
                await self._proxy.listen(executor.proxy)
                cleanup.push_async_callback(self._proxy.aclose)
            self._cleanup = cleanup.pop_all()

    async def set_up(
        self,
        environ: Mapping[str, str],
        gate: NetworkGate | None = None,
        redact: Callable[[str], str] = str,
    ) -> None:
        """Before each command. From now on `gate` decides for earlier commands too."""
        if self._proxy is None or (self._user_setup and self._proxy.gate is gate):
            return
        from crabtalk.guard.sandbox.user_setup import UserSetup

        setup = UserSetup(self._boundary, self._backend.name, self._proxy.url, gate)
        authority = gate.authority.certificate if gate and gate.authority else b""
        await asyncio.to_thread(setup.write_files, environ, redact, authority)
        self._user_setup, self._proxy.gate = setup, gate

    async def aclose(self) -> None:
        await self.end()
        if self._lingering:
            await self._lingering
        await self._close()

    def linger(self) -> None:
        """Close when the last process has ended, unless it is wanted again by then."""
        self.is_wanted = False
        if self._lingering is None or self._lingering.done():
            self._lingering = asyncio.create_task(self._close_when_quiet())

    async def rest(self) -> bool:
        """Make it ready for a later turn. False if that turn could tell it from a new one.

        Only the owner's bubblewrap can rest: Landlock's grants depend on what every folder holds.
        """
        is_empty = all(process.left_nothing for process in self._processes)
        if not (self._forwarder and self._listener and self._processes and is_empty):
            return False
        await self._check_git()
        if self.is_stale or not await asyncio.to_thread(self._forwarder.is_sandbox_as_new):
            return False
        await asyncio.to_thread(self._listener.hand_over, None)
        self._observer, self._repair_notes = None, []
        self._is_resting, self.is_wanted = True, False
        return True

    async def wake(self, boundary: Boundary) -> bool:
        """False if it has rested, and a new one would show other files."""
        if self._is_resting:
            self._is_resting = not await asyncio.to_thread(self._shows_the_same_as, boundary)
        return not self._is_resting

    @property
    def is_busy(self) -> bool:
        return not all(process.over.done() for process in self._processes)

    @property
    def is_stale(self) -> bool:
        """Whether a new one should take its place."""
        loosened = self._watch is not None and not self._watch.pins_hold
        return self._is_closed or not self._executor.is_alive or (loosened and not self.is_busy)

    async def run(
        self,
        command: str,
        turn: int,
        environ: Mapping[str, str],
        output: int,
        stdin: bytes,
        observer: ChangeObserver | None = None,
        settings: SandboxSettings | None = None,
    ) -> Process:
        """From now on `observer` answers for every change, those of earlier commands too."""
        if self._listener and observer is not self._observer:
            await asyncio.to_thread(self._listener.hand_over, observer)
            self._observer = observer
        limits = (
            None if self._backend.name == "none" else self._limits(settings or SandboxSettings())
        )
        cwd = self._boundary.cwd
        if self._user_setup:
            environ = self._user_setup.applied_to(environ)
        env = {**environ, **UNATTENDED_ENVIRON, "PWD": str(cwd)}
        argv = [system_program("bash") or "/bin/sh", "-c", command]
        async with self._checking:
            may_be_old = self._is_settled and self._processes
            if self._watch and may_be_old and not self._watch.is_untouched():
                await asyncio.to_thread(self._watch.renew)  # Any change since is the user's.
            process = await self._executor.run(argv, cwd, env, output, stdin, limits)
            self._processes = {p: t for p, t in self._processes.items() if not p.left_nothing}
            self._processes[process] = turn
            self._is_settled = False
        if self._watch and (self._watching is None or self._watching.done()):
            self._watching = asyncio.create_task(self._keep_watching())
        return process

    async def end(self, turn: int | None = None) -> None:
        """End the processes that one turn started, or all."""
        await asyncio.gather(*(p.end() for p, t in self._processes.items() if turn in (None, t)))

    async def remarks(self, output: str, failed: bool) -> str:
        """What the sandbox stopped or undid, and how to ask for more."""
        if self._proxy is None:
            return ""
        await self._check_git()
        repairs, self._repair_notes = list(dict.fromkeys(self._repair_notes)), []
        return explain(self._boundary, output, failed, repairs)

    async def remark_on_ports(self) -> str:
        """From its return on, the user can reach the servers that have started."""
        if self._forwarder is None or not self.is_busy:
            return ""
        await self._forwarder.update()
        taken = sorted(set(self._forwarder.taken_ports) - self._ports_named)
        self._ports_named.update(taken)
        return PORT_IS_TAKEN.format(", ".join(map(str, taken))) if taken else ""

    def _shows_the_same_as(self, boundary: Boundary) -> bool:
        """Only the sandbox can tell that a mount came off a file whose inode is in use again."""
        assert self._forwarder
        old = self._boundary
        return (
            (boundary.levels, boundary.repository) == (old.levels, old.repository)
            and plans.mounted_files(boundary) == self._mounted
            and self._forwarder.is_sandbox_as_new()
        )

    def _open_files(self) -> set[str]:
        """Finding them means listing the machine's processes, which is slow. It blocks."""
        return set() if self._is_settled else self._executor.open_files()

    def _limits(self, settings: SandboxSettings) -> dict[str, object]:
        folders = [str(self._boundary.scratch)]
        if self._backend.name == "bubblewrap":
            folders.append("/dev/shm")
            if plans.has_own_tmp(self._boundary):
                folders.append("/tmp")
        return {**limits_in(settings), "folders": folders}

    async def _close_when_quiet(self) -> None:
        while self.is_busy:
            await asyncio.wait([process.over for process in self._processes])
        if not self.is_wanted:
            await self._close()

    async def _close(self) -> None:
        self._is_closed = True
        await self._cleanup.aclose()
        if self._listener:
            await asyncio.to_thread(self._listener.hand_over, None)
        self._is_settled = True
        if self._watching:
            await self._watching

    def _prepare(self) -> None:
        boundary, backend = self._boundary, self._backend
        for path, level in boundary.levels.items():
            if path in boundary.disposable or (
                level is Level.READ and path.parent.name == "output"
            ):
                path.mkdir(parents=True, exist_ok=True)
        pins = {}
        if backend.name == "bubblewrap":
            pins, self._mounted = plans.pins(boundary), plans.mounted_files(boundary)
        pinned = {path for path, level in pins.items() if level is Level.READ}
        reports, locked = None, []
        if backend.reports_changes:
            reports = ReportedChanges(boundary.git_folder, lambda: self._executor.open_files())
        elif boundary.repository:
            locked = boundary.repository.runnable
        self._watch = GitWatch(boundary, pinned, self._quarantine, reports, locked)

    async def _keep_watching(self) -> None:
        while not self._is_settled:
            if running := [p.over for p in self._processes if not p.over.done()]:
                await asyncio.wait(running, timeout=GIT_CHECK_INTERVAL_S)
            elif not all(process.left_nothing for process in self._processes):
                await asyncio.sleep(GIT_CHECK_INTERVAL_S)
            await self._check_git()

    async def _check_git(self) -> None:
        # A check that is cancelled would go on in its thread, with nobody to hear of it.
        await asyncio.shield(self._check_and_tell())

    async def _check_and_tell(self) -> None:
        assert self._watch
        async with self._checking:
            if self._is_settled:
                return
            is_last = all(process.left_nothing for process in self._processes)
            if self._watch.is_untouched():
                self._is_settled = is_last
                return
            try:
                mended = ", ".join((await asyncio.to_thread(self._watch.check))[:20])
                news = mended and GIT_REPAIRED.format(mended, self._quarantine)
            except (OSError, RuntimeError) as error:
                news = GIT_UNCHECKED.format(self._boundary.cwd, error)
            self._is_settled = is_last
        if news:
            log.warning("%s", news)
            self._repair_count += 1
            must_stop = self._repair_count % REPAIRS_BEFORE_STOP == 0 and self.is_busy
            if must_stop:
                news += " That kept happening, so its commands were stopped."
            self._repair_notes = [*self._repair_notes, news][-3:]
            self.notices = [*self.notices, news][-20:]
            if must_stop:
                await self.end()
