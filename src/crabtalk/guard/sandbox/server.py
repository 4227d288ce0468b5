"""A sandbox for one long-running program, such as a project's MCP server.

No turn is there to journal its changes or to ask about them, so it can only read the user's files.
"""

import asyncio
import socket
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.sandbox.backends import Backend
from crabtalk.guard.sandbox.home import remove_tree
from crabtalk.guard.sandbox.network.gate import NetworkGate
from crabtalk.guard.sandbox.network.proxy import Proxy
from crabtalk.guard.sandbox.user_setup import UserSetup

# A sandbox gives a command one input and one output. The input is a socket, and so goes both ways.
WITH_OWN_STREAMS = 'exec "$@" 2>&1 1>&0'


@dataclass(frozen=True, kw_only=True)
class ServerCommand:
    """A program to run, and where its streams go."""

    argv: Sequence[str]
    cwd: Path
    variables: Mapping[str, str]
    """Beside those that any sandboxed command gets."""
    home: Path
    """The one lasting folder that it may write in."""
    stdio: socket.socket
    stderr: socket.socket


@asynccontextmanager
async def running_server(
    command: ServerCommand,
    backend: Backend,
    boundary: Boundary,
    gate: NetworkGate,
    environ: Mapping[str, str],
    redact: Callable[[str], str],
) -> AsyncIterator[None]:
    """It ends, with all that it started, when the block does. Raises `OSError`."""
    async with AsyncExitStack() as cleanup:
        temporary = boundary.scratch.parents[1]
        temporary.mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="server-", dir=temporary))
        cleanup.push_async_callback(asyncio.to_thread, remove_tree, folder)
        boundary = _read_only(boundary, folder, command.home)
        for place in boundary.disposable:
            place.mkdir(parents=True, exist_ok=True)
        executor = await backend.start(boundary, gate)
        cleanup.push_async_callback(executor.aclose)
        executor.changes.close()
        assert executor.proxy
        proxy = Proxy(())
        proxy.gate = gate
        await proxy.listen(executor.proxy)
        cleanup.push_async_callback(proxy.aclose)
        setup = UserSetup(boundary, backend.name, proxy.url, gate)
        await asyncio.to_thread(setup.write_files, environ, redact, b"")
        process = await executor.run(
            ["/bin/sh", "-c", WITH_OWN_STREAMS, "sh", *command.argv],
            command.cwd,
            {**setup.applied_to(environ), **command.variables, "PWD": str(command.cwd)},
            command.stderr.fileno(),
            command.stdio,
        )
        cleanup.push_async_callback(process.end)
        yield


def _read_only(boundary: Boundary, folder: Path, home: Path) -> Boundary:
    scratch = folder / "tmp"
    levels = {
        path: min(level, Level.READ)
        for path, level in boundary.levels.items()
        if path not in (boundary.scratch, boundary.scratch.parent, boundary.home)
    }
    levels |= {folder: Level.READ, scratch: Level.WRITE, home: Level.WRITE}
    return replace(boundary, levels=levels, scratch=scratch, private_tmp=None, project_home=home)
