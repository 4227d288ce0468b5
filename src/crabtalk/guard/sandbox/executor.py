"""The daemon's end of the program in `inside`."""

import asyncio
import json
import os
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from crabtalk.guard.boundary import OWN_CODE
from crabtalk.guard.sandbox.open_files import files_open_for_writing

START_TIMEOUT_S = 30
BOOT = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from crabtalk.guard.sandbox.inside.main import main; main(*map(int, sys.argv[2:]))"
)


class SandboxError(OSError):
    """A sandbox did not start."""


class Process:
    """One command, with all that it started."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self.returncode: int | None = None
        self.exited = asyncio.Event()
        self.limit_reached = ""
        """The sandbox's limit for which it was ended: memory, processes, written or temp."""
        self.left_nothing = False
        """Stays false if its keeper was killed."""
        self.over = asyncio.create_task(self._follow(reader))
        """Done once nothing that it started is left."""

    async def end(self) -> None:
        with suppress(OSError, RuntimeError):
            self._writer.write_eof()
        await asyncio.wait([self.over], timeout=5)
        self.over.cancel()

    async def _follow(self, reader: asyncio.StreamReader) -> None:
        try:
            with suppress(OSError, ValueError):
                async for line in reader:
                    if line == b"\n":
                        self.left_nothing = True
                        break
                    if line.startswith(b"!"):
                        self.limit_reached = line[1:].decode().strip()
                    else:
                        self.returncode = int(line)
                        self.exited.set()
        finally:
            self.returncode = -9 if self.returncode is None else self.returncode
            self.exited.set()
            self._writer.close()


class Executor:
    """Starts a sandbox's supervisor, and runs commands through it."""

    def __init__(
        self,
        supervisor: asyncio.subprocess.Process,
        control: socket.socket,
        lifeline: socket.socket,
        changes: socket.socket,
        loopback: socket.socket,
        proxy: socket.socket | None,
    ) -> None:
        self._supervisor, self._control, self._lifeline = supervisor, control, lifeline
        self.changes = changes
        """Brings the reports of files that are about to change. Each must be answered."""
        self.loopback = loopback
        """For asking which servers listen in the sandbox, and for sockets that reach them."""
        self.proxy = proxy
        """Listens on the sandbox's loopback."""

    @classmethod
    async def start(cls, plan: Mapping[str, Any], wrapper: Sequence[str] = ()) -> "Executor":
        with ExitStack() as always, ExitStack() as on_failure:
            pairs = [socket.socketpair() for _ in range(4)]
            ours = [on_failure.enter_context(pair[0]) for pair in pairs]
            control, lifeline, changes, loopback = ours
            theirs = [always.enter_context(pair[1]) for pair in pairs]
            numbers = [end.fileno() for end in theirs]
            errors = always.enter_context(tempfile.TemporaryFile())
            python = str(Path(sys.executable).resolve())
            supervisor = await asyncio.create_subprocess_exec(
                *(*wrapper, python, "-I", "-S", "-c", BOOT, str(OWN_CODE[0]), *map(str, numbers)),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                pass_fds=numbers,
                cwd="/",
                env={k: v for k, v in os.environ.items() if k == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
            for end in theirs:
                end.close()
            try:
                proxies = await asyncio.to_thread(_shake_hands, control, lifeline, plan)
            except OSError as error:
                errors.seek(0)
                said = errors.read(10_000).decode(errors="replace").strip().rpartition("\n")[2]
                raise SandboxError(f"the sandbox did not start: {said or error}") from None
            on_failure.pop_all()
        proxy = socket.socket(fileno=proxies[0]) if proxies else None
        return cls(supervisor, control, lifeline, changes, loopback, proxy)

    def open_files(self) -> set[str]:
        """The paths that its commands hold open for writing. It blocks."""
        if self._supervisor.returncode is not None:
            return set()
        return files_open_for_writing(self._supervisor.pid)

    @property
    def is_alive(self) -> bool:
        try:
            return bool(self._control.recv(1, socket.MSG_PEEK))
        except OSError as error:
            return isinstance(error, BlockingIOError)

    async def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        output: int,
        stdin: bytes | socket.socket,
        limits: Mapping[str, Any] | None = None,
    ) -> Process:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        process = Process(reader, writer)
        with theirs, tempfile.TemporaryFile() if stdin else Path(os.devnull).open("rb") as source:
            if stdin and isinstance(stdin, bytes):
                source.write(stdin)
                source.seek(0)
            reading = stdin if isinstance(stdin, socket.socket) else source
            socket.send_fds(self._control, [b"."], [theirs.fileno(), reading.fileno(), output])
        request = {"argv": argv, "cwd": str(cwd), "env": env, "limits": limits}
        writer.write(json.dumps(request).encode() + b"\n")
        return process

    async def aclose(self) -> None:
        """Ends whatever still runs in it."""
        self._lifeline.close()
        self._control.close()
        self.changes.close()
        try:
            async with asyncio.timeout(15):
                await self._supervisor.wait()
        except TimeoutError:
            self._supervisor.kill()
        finally:
            self.loopback.close()


def _shake_hands(
    control: socket.socket, lifeline: socket.socket, plan: Mapping[str, Any]
) -> list[int]:
    for end in (control, lifeline):
        end.settimeout(START_TIMEOUT_S)
    lifeline.sendall(json.dumps(plan).encode() + b"\n")
    if not control.recv(1):
        raise ConnectionError("it exited")
    control.setblocking(False)
    proxies = socket.recv_fds(lifeline, 1, 1)[1]
    for descriptor in proxies:
        os.set_inheritable(descriptor, False)
    return proxies
