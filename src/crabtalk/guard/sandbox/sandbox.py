"""One session's sandbox: its commands share a network and a temporary folder."""

import asyncio
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from crabtalk.config.schema import SandboxSettings
from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.sandbox import gitconfig, plans, seatbelt
from crabtalk.guard.sandbox.backends import SYSTEM_PATH, Backend, system_program
from crabtalk.guard.sandbox.change_listener import ChangeListener, ChangeObserver
from crabtalk.guard.sandbox.executor import Executor, Process
from crabtalk.guard.sandbox.gitwatch import GitWatch
from crabtalk.guard.sandbox.limits import limits_in
from crabtalk.guard.sandbox.placeholders import Placeholders
from crabtalk.guard.sandbox.proxy import Proxy

GIT_CHECK_INTERVAL_S = 0.1
REPAIRS_BEFORE_STOP = 5
# Nobody is at a terminal, so nothing may page, prompt or draw.
UNATTENDED_ENVIRON = {
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
}
LOOKS_BLOCKED = re.compile(
    r"read-only file system|permission denied|operation not permitted|network is unreachable"
    r"|name resolution|could not resolve|resource busy|could ?n.t connect|connection refused",
    re.IGNORECASE,
)
UNSANDBOXED_HINT = (
    "If the task needs that, run it again with unsandboxed=true, which asks the user."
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
        self._environ: dict[str, str] = {}
        self._wrappers: Path | None = None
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
        self.is_wanted = True
        """Whether a running turn has asked for it."""
        self._lingering: asyncio.Task[None] | None = None
        self._is_closed = False

    async def open(
        self, hosts: Sequence[str], environ: Mapping[str, str], placeholders: Placeholders
    ) -> None:
        boundary = self._boundary
        async with AsyncExitStack() as cleanup:
            if self._backend.name == "bubblewrap" and boundary.repository:
                cleanup.enter_context(placeholders.held(boundary.repository.common))
            if self._backend.name != "none":
                await asyncio.to_thread(self._prepare, environ)
                cleanup.push_async_callback(self._check_git)
            self._executor = await self._backend.start(boundary, reaches_hosts=bool(hosts))
            cleanup.push_async_callback(self._executor.aclose)
            if self._watch and self._backend.reports_changes:
                connection = self._executor.changes.dup()
                self._listener = ChangeListener(
                    connection, self._executor.open_files, self._watch.before_change
                )
            if self._executor.proxy:
                self._proxy = Proxy(hosts)
                self._environ |= await self._proxy.listen(self._executor.proxy)
                cleanup.push_async_callback(self._proxy.aclose)
            self._cleanup = cleanup.pop_all()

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
        if self._listener:
            await asyncio.to_thread(self._listener.hand_over, observer)
        limits = (
            None if self._backend.name == "none" else self._limits(settings or SandboxSettings())
        )
        cwd = self._boundary.cwd
        env = {**environ, **UNATTENDED_ENVIRON, **self._environ, "PWD": str(cwd)}
        if self._wrappers:
            env["PATH"] = f"{self._wrappers}:{env.get('PATH', SYSTEM_PATH)}"
        argv = [system_program("bash") or "/bin/sh", "-c", command]
        async with self._checking:
            if self._watch and self._is_settled and self._processes:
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
        remarks = list(dict.fromkeys(self._repair_notes))
        if blocked := ", ".join(dict.fromkeys(self._proxy.blocked)):
            remarks.append(
                f"The sandbox blocked connections to {blocked}. The user can add hosts to "
                "[sandbox] hosts in config.toml."
            )
        elif LOOKS_BLOCKED.search(output) and (failed or "ead-only file" in output):
            remarks.append(
                "The sandbox may have blocked this: it allows writes only in the working folder "
                "and $TMPDIR, hides the rest of the home, keeps git's config and hooks read-only, "
                "and has no network and none of the host's sockets."
            )
        elif failed and self._names_hidden_path(output):
            remarks.append(
                "The sandbox hides the user's home from commands. "
                "The read, glob and grep tools can ask the user to open a folder."
            )
        self._repair_notes.clear()
        self._proxy.blocked.clear()
        return f"[{' '.join(remarks)} {UNSANDBOXED_HINT}]" if remarks else ""

    def _names_hidden_path(self, output: str) -> bool:
        user = Path.home().resolve()
        missing = (line for line in output.splitlines()[-50:] if "No such file" in line)
        pattern = re.escape(str(user)) + r"/[^:'\"]+"
        named = (Path(found) for line in missing for found in re.findall(pattern, line))
        return not all(map(self._boundary.may_read, named))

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

    def _prepare(self, environ: Mapping[str, str]) -> None:
        boundary, scratch = self._boundary, self._boundary.scratch
        for path, level in boundary.levels.items():
            if path == scratch or (level is Level.READ and path.parent.name == "output"):
                path.mkdir(parents=True, exist_ok=True)
        identity = scratch.parent / "gitconfig"
        identity.write_bytes(gitconfig.identity(boundary.cwd, environ))
        self._environ = {
            "TMPDIR": str(scratch),
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "npm_config_cache": str(scratch / "cache" / "npm"),
            "GIT_CONFIG_GLOBAL": str(identity),
        }
        if self._backend.name == "landlock":
            self._environ["HOME"] = str(plans.make_stand_in_home(boundary))
        elif self._backend.name == "seatbelt":
            self._wrappers = seatbelt.write_wrappers(scratch.parent / "bin")
        pins = plans.pins(boundary) if self._backend.name == "bubblewrap" else {}
        pinned = {path for path, level in pins.items() if level is Level.READ}
        self._watch = GitWatch(boundary, pinned, self._quarantine)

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
