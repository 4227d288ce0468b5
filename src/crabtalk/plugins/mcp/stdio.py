"""A server as a child process.

The SDK's own transport leaves a launcher's children running when the launcher has exited, and
does not say when the server has gone.
"""

import asyncio
import os
import signal
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anyio
import psutil
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from crabtalk.guard.sandbox.server import ServerCommand
from crabtalk.plugins.mcp.repairs import repaired_response
from crabtalk.sdk import Host

MAX_MESSAGE_BYTES = 32 << 20
MAX_LOG_BYTES = 1 << 20
SHUTDOWN_GRACE_S = 2


@dataclass(frozen=True)
class Pipes:
    """Our ends of a running server's standard streams."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader


@asynccontextmanager
async def child_process(
    command: Sequence[str], environ: Mapping[str, str], cwd: Path
) -> AsyncIterator[Pipes]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        env=environ,
        cwd=cwd,
        start_new_session=True,
        limit=MAX_MESSAGE_BYTES,
    )
    assert process.stdin and process.stdout and process.stderr
    try:
        yield Pipes(process.stdin, process.stdout, process.stderr)
    finally:
        process.stdin.close()
        exited = asyncio.create_task(process.wait())
        await asyncio.wait([exited], timeout=SHUTDOWN_GRACE_S / 2)
        for number in (signal.SIGTERM, signal.SIGKILL):
            await _signal_group(process.pid, number)
        await asyncio.wait([exited], timeout=SHUTDOWN_GRACE_S)
        exited.cancel()
        await asyncio.gather(exited, return_exceptions=True)


@asynccontextmanager
async def sandboxed_process(
    host: Host, project: Path, home: Path, command: Sequence[str], env: Mapping[str, str], cwd: Path
) -> AsyncIterator[Pipes]:
    async with AsyncExitStack() as cleanup:
        ours, stdio = socket.socketpair()
        our_errors, stderr = socket.socketpair()
        with stdio, stderr:
            stdout, stdin = await asyncio.open_unix_connection(sock=ours, limit=MAX_MESSAGE_BYTES)
            cleanup.callback(stdin.close)
            errors, unused = await asyncio.open_unix_connection(sock=our_errors)
            cleanup.callback(unused.close)
            server = ServerCommand(
                argv=command, cwd=cwd, variables=env, home=home, stdio=stdio, stderr=stderr
            )
            await cleanup.enter_async_context(host.run_server(project, server))
        yield Pipes(stdin, stdout, errors)


@asynccontextmanager
async def process_streams(
    process: AbstractAsyncContextManager[Pipes], log: Path, on_exit: Callable[[str], None]
) -> AsyncIterator[tuple[Any, Any]]:
    """Start the server, and give its two streams. `on_exit` is told why its output has ended."""
    log.touch(0o600)
    log.write_bytes(b"")
    from_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_server = anyio.create_memory_object_stream[SessionMessage]()

    async def read() -> None:
        with from_server, suppress(anyio.BrokenResourceError):
            try:
                async for line in pipes.stdout:
                    if message := _message_in(line.decode(errors="replace")):
                        await from_server.send(SessionMessage(message))
                    else:
                        _append(log, line)  # Many servers print a banner.
                on_exit("exited")
            except ConnectionError:
                on_exit("exited")
            except ValueError:
                on_exit("sent a message of over 32 MiB")

    async def write() -> None:
        with to_server, suppress(OSError):
            async for item in to_server:
                text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                pipes.stdin.write(f"{text}\n".encode())
                await pipes.stdin.drain()

    async def keep_log() -> None:
        while data := await pipes.stderr.read(1 << 16):
            _append(log, data)

    pumps = []
    try:
        async with process as pipes:
            pumps = [asyncio.create_task(pump()) for pump in (read, write, keep_log)]
            with incoming, outgoing:
                yield incoming, outgoing
    finally:
        for task in pumps:
            task.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
        for stream in (from_server, incoming, outgoing, to_server):
            stream.close()


def _message_in(line: str) -> Any:
    with suppress(ValueError):
        return jsonrpc_message_adapter.validate_json(line, by_name=False)
    with suppress(ValueError):
        return jsonrpc_message_adapter.validate_python(repaired_response(line), by_name=False)
    return None


async def _signal_group(group: int, number: int) -> None:
    """Signal a process group, and poll until its members have ended, since no event tells."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
        members = psutil.pids()
        for _ in range(SHUTDOWN_GRACE_S * 50):
            members = [pid for pid in members if _lives_in(pid, group)]
            if not members:
                return
            await asyncio.sleep(0.02)


def _lives_in(pid: int, group: int) -> bool:
    with suppress(OSError, psutil.Error):
        return os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _append(log: Path, data: bytes) -> None:
    with suppress(OSError), log.open("ab") as file:
        if file.tell() > MAX_LOG_BYTES:
            file.truncate(0)
        file.write(data[:MAX_LOG_BYTES])
