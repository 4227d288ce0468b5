"""Find and run a program that speaks in lines of JSON."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import msgspec

from crabllm.errors import Fault, GatewayError
from crabllm.programs import find_program, safe_environ, search_path
from crabllm.providers.local.child_process import error_line

MAX_LINE_BYTES = 64 << 20
QUERY_TIMEOUT_S = 20
EXIT_TIMEOUT_S = 2
BILLED_ELSEWHERE = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
)
"""With one of these a program would pay by the token, while the ledger took the call for free."""
# It waits on a pipe whose other end only we hold, and which closes however we die.
WATCHER = 'read -r _; kill -KILL "-$1"'


def _search_path() -> str:
    """It ends with the folder that their installers use, which a service's `PATH` often lacks."""
    return search_path(
        {"PATH": os.pathsep.join([*os.get_exec_path(), f"{Path.home()}/.local/bin"])}
    )


class Process:
    """A running program. It and its children cannot outlive us."""

    def __init__(self, name: str, folder: Path, variables: Mapping[str, str]) -> None:
        self._name = name
        self._variables = variables
        self._folder = folder
        self._cleanup = AsyncExitStack()
        self._heard: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()

    async def start(self, arguments: Sequence[str], environment: Mapping[str, str]) -> None:
        self._child = await self._spawn(arguments, environment)
        reader = asyncio.create_task(self._read())
        self._cleanup.callback(reader.cancel)

    async def query(self, *arguments: str) -> str:
        """In place of `start`: run it to its end, and return all that it printed."""
        try:
            async with asyncio.timeout(QUERY_TIMEOUT_S):
                output, _ = await (await self._spawn(arguments, {})).communicate(b"")
            self._errors.seek(0)
            return (output or self._errors.read()).decode(errors="replace")
        except TimeoutError:
            raise GatewayError(Fault.TIMEOUT, f"`{self._name}` did not answer") from None
        finally:
            await self.aclose()

    def send(self, message: Mapping[str, Any]) -> None:
        assert self._child.stdin
        if not self._child.stdin.is_closing():  # Otherwise `receive` says why.
            self._child.stdin.write(msgspec.json.encode(message) + b"\n")

    async def receive(self) -> dict[str, Any]:
        """Raises `GatewayError` once the program has ended."""
        message = await self._heard.get()
        if message is None:
            self._heard.put_nowait(None)
            why = error_line(self._errors)
            raise GatewayError(Fault.BROKEN_STREAM, f"`{self._name}` has ended: {why}")
        return message

    @property
    def has_unread(self) -> bool:
        return not self._heard.empty()

    async def aclose(self) -> None:
        await self._cleanup.aclose()

    async def _spawn(
        self, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> asyncio.subprocess.Process:
        path = _search_path()
        program = find_program(self._name, {"PATH": path})
        if program is None:
            raise GatewayError(Fault.AUTH, f"there is no `{self._name}` on the PATH")
        inherited = {k: v for k, v in safe_environ(os.environ).items() if k not in BILLED_ELSEWHERE}
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._errors = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            child = await asyncio.create_subprocess_exec(
                program,
                *arguments,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=self._errors,
                cwd=self._folder,
                env={**inherited, "PATH": path, **self._variables, **environment},
                limit=MAX_LINE_BYTES,
                start_new_session=True,
            )
            self._cleanup.push_async_callback(_end, child)
            watcher = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", WATCHER, "sh", str(child.pid)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.DEVNULL,
                start_new_session=True,
            )
            self._cleanup.push_async_callback(_end, watcher)
        except OSError as error:
            raise GatewayError(Fault.TRANSIENT, f"{program} cannot be started: {error}") from None
        return child

    async def _read(self) -> None:
        assert self._child.stdout
        with suppress(ValueError):  # A line that is too long.
            async for line in self._child.stdout:
                with suppress(msgspec.DecodeError):
                    self._heard.put_nowait(msgspec.json.decode(line, type=dict[str, Any]))
        self._heard.put_nowait(None)


async def _end(child: asyncio.subprocess.Process) -> None:
    """Gently at first, since it may be saving a renewed login.

    Its children go last: if its MCP server went first, it would tell the model so in one more call.
    """
    try:
        if child.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                child.terminate()
            with suppress(TimeoutError):
                async with asyncio.timeout(EXIT_TIMEOUT_S):
                    await child.wait()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    assert child.stdin
    child.stdin.close()
