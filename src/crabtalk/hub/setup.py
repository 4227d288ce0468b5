"""Run a package's own set-up, so that it changes nothing but the package's folder."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, closing
from pathlib import Path

from msgspec.structs import replace

from crabtalk.client import Client, DaemonError
from crabtalk.guard.boundary import Boundary, Level, draw
from crabtalk.guard.connections import Connection
from crabtalk.guard.hosts import Address
from crabtalk.guard.sandbox.backends import UNCONFINED, Backend, choose
from crabtalk.guard.sandbox.network.gate import ConnectionRequest, NotAllowed
from crabtalk.guard.sandbox.network.upstream import proxy_for
from crabtalk.guard.sandbox.package_settings import read_package_managers, registry_variables
from crabtalk.guard.sandbox.placeholders import Placeholders
from crabtalk.guard.sandbox.sandbox import Sandbox
from crabtalk.guard.secrets import Secrets
from crabtalk.hub import HubContext, HubError
from crabtalk.hub.plan import Step

STEP_TIMEOUT_S = 1800
SHOWN_BYTES = 1 << 20
NO_SESSION = -1
UNSANDBOXED_ADVICE = "If you trust it with all that you can do, pull it with --unsandboxed."


class WholeInternet:
    """The `NetworkGate` of a set-up: any host but this machine, and no connection."""

    connections: Sequence[Connection] = ()
    authority = None
    hosts: Sequence[str] = ("*",)

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self.package_managers = read_package_managers(environ)

    async def admit_host(self, address: Address) -> None:
        if address.leads_home:
            raise NotAllowed("a package's set-up may not reach this machine's own services.")

    def note_reading(self, address: Address) -> None:
        """No model sees what a set-up fetches."""

    async def send_request(
        self, request: ConnectionRequest, send: Callable[[], Awaitable[int]]
    ) -> None:
        raise NotAllowed("a package's set-up gets no connection.")

    def proxy_for(self, address: Address, scheme: str) -> str:
        return proxy_for(address, scheme, self._environ, self.package_managers)


async def run_steps(
    context: HubContext, steps: Sequence[Step], folder: Path, sandboxed: bool
) -> None:
    home = context.home
    environ = dict(context.environ)
    backend = UNCONFINED
    boundary = _boundary(context, folder)
    if sandboxed:
        backend = await _backend(context, boundary)
        secrets = Secrets.of(context.config, environ)
        environ = secrets.withheld_from(environ | registry_variables(environ))
    environ |= {"CRABTALK_PACKAGE": str(folder), "TMPDIR": str(boundary.scratch)}
    boundary.scratch.mkdir(parents=True, exist_ok=True)
    sandbox = Sandbox(backend, boundary, home.quarantine)
    gate = WholeInternet(context.environ)
    try:
        # Not the daemon's record, since opening that removes what its running sandboxes stand on.
        await sandbox.open(Placeholders(boundary.scratch.parent / "placeholders"), gate)
        async with aclosing(sandbox):
            await sandbox.set_up(environ, gate)
            for step in steps:
                context.report("step", f"{step.title}…")
                if code := await _run(context, sandbox, step, environ):
                    hint = ""
                    if sandboxed:
                        hint = f" It could write only in its own folder. {UNSANDBOXED_ADVICE}"
                    raise HubError(f"{step.title} failed with exit code {code}.{hint}")
    finally:
        shutil.rmtree(boundary.scratch.parent, ignore_errors=True)


async def run_prompt(
    context: HubContext, prompt: str, source: Path | None, sandboxed: bool
) -> None:
    """No agent may write in the home, so it works on a copy of the source, which is kept."""
    context.report("step", "Giving the agent the setup prompt…")
    with tempfile.TemporaryDirectory(prefix="crabtalk-setup-", ignore_cleanup_errors=True) as top:
        work = Path(top, "source")
        if source:
            await asyncio.to_thread(shutil.copytree, source, work, symlinks=True)
        work.mkdir(exist_ok=True)
        client = Client(context.home.root, channel="hub")
        try:
            turn = await client.stream(prompt, cwd=work, mode="dont-ask" if sandboxed else "bypass")
            try:
                end = await turn.result()
            finally:
                await client.kill(turn.session)
        except DaemonError as error:
            raise HubError(f"The setup prompt could not be run. {error}") from None
        if end.stop != "done":
            raise HubError(f"The setup prompt ended with `{end.stop}`. {end.error}".strip())
        context.report("output", end.content + "\n")
        if end.denied:
            context.report(
                "warning", f"The agent was refused {len(end.denied)} calls. {UNSANDBOXED_ADVICE}"
            )
        if source and not work.is_symlink():
            await asyncio.to_thread(shutil.rmtree, source)
            await asyncio.to_thread(shutil.move, work, source)


def _boundary(context: HubContext, folder: Path) -> Boundary:
    usual = draw(context.home, NO_SESSION, Path("/"), (), context.environ)
    levels = {path: min(level, Level.READ) for path, level in usual.levels.items()}
    del levels[context.home.output / str(NO_SESSION)]
    levels |= dict.fromkeys((folder, usual.scratch), Level.WRITE)
    cwd = folder / "source" if (folder / "source").is_dir() else folder
    return replace(usual, cwd=cwd, levels=levels, repository=None)


async def _backend(context: HubContext, boundary: Boundary) -> Backend:
    backend = await choose(context.config.file.sandbox.backend)
    if gap := backend.gap(set(), boundary):
        raise HubError(f"The package's set-up was not run: {gap}. {UNSANDBOXED_ADVICE}")
    return backend


async def _run(
    context: HubContext, sandbox: Sandbox, step: Step, environ: dict[str, str]
) -> int | None:
    reading, writing = os.pipe()
    reader = asyncio.StreamReader()
    pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(reading, "rb")
    )
    with closing(pipe):
        try:
            process = await sandbox.run(step.command, 0, environ, writing, b"")
        finally:
            os.close(writing)
        relaying = asyncio.create_task(_relay(context, reader))
        try:
            async with asyncio.timeout(STEP_TIMEOUT_S):
                await process.exited.wait()
        except TimeoutError:
            raise HubError(f"{step.title} took more than {STEP_TIMEOUT_S // 60} minutes.") from None
        finally:
            await process.end()
            await asyncio.wait([relaying], timeout=1)
            relaying.cancel()
    return process.returncode


async def _relay(context: HubContext, reader: asyncio.StreamReader) -> None:
    shown = 0
    while piece := await reader.read(1 << 16):
        shown = shown + len(piece)
        if shown <= SHOWN_BYTES:
            context.report("output", piece.decode(errors="replace"))
