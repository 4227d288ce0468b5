"""Model servers: started on demand, once each, and stopped when idle or when memory is short."""

import asyncio
import os
import re
import secrets
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from crabllm.errors import Fault, GatewayError
from crabllm.providers.base import Resources
from crabllm.providers.local.child_process import child_process, error_line
from crabllm.transport import HttpRequest

IDLE_TIMEOUT_S = 30 * 60.0
START_TIMEOUT_S = 300.0
POLL_INTERVAL_S = 0.05
MAX_LOG_BYTES = 5 << 20
CHECK_INTERVAL_S = 60.0
MEMORY_SHARE = 0.7
"""For all the weights together. The system counts mapped ones as free, so we must count them."""
SCARCE_SHARE = 0.05


@dataclass(frozen=True)
class LaunchSpec:
    """How to serve one model. The program must take `--host` and `--port`, and answer `/health`."""

    model: str
    command: tuple[str, ...]
    key_variable: str
    """Where the program looks for its API key: a command line would show it to every user."""
    environment: tuple[tuple[str, str], ...] = ()
    size: int = 0
    """Of its weights, in bytes."""


@dataclass(frozen=True)
class Server:
    """A running model server."""

    url: str
    key: str
    process: asyncio.subprocess.Process


@dataclass(frozen=True)
class ManagedServer:
    """The task that runs one server, and the future that says when it is ready."""

    ready: asyncio.Future[Server | GatewayError]
    task: asyncio.Task[None]

    @property
    def has_ended(self) -> bool:
        if not self.ready.done():
            return False
        outcome = self.ready.result()
        failed = isinstance(outcome, GatewayError) or outcome.process.returncode is not None
        return failed or self.task.done()


class ServerPool:
    """Starts a server for each local model on demand, and stops the idle ones."""

    def __init__(self, resources: Resources) -> None:
        self._logs = resources.home / "logs"
        self._transport = resources.transport
        self._servers: dict[LaunchSpec, ManagedServer] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls: Counter[str] = Counter()
        self._last_used: dict[str, float] = {}

    async def server(self, launch: LaunchSpec) -> Server:
        """The running server for `launch`. A caller that gives up does not stop its start."""
        self._last_used[launch.model] = time.monotonic()
        if launch not in self._servers or self._servers[launch].has_ended:
            self._retire_others(launch)
            ready = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(self._manage(launch, ready))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            self._servers[launch] = ManagedServer(ready, task)
        outcome = await asyncio.shield(self._servers[launch].ready)
        if isinstance(outcome, GatewayError):
            raise GatewayError(outcome.fault, outcome.message)  # Each caller edits its own.
        return outcome

    @contextmanager
    def busy(self, model: str) -> Iterator[None]:
        """Keep the server of `model` from counting as idle."""
        self._calls[model] += 1
        try:
            yield
        finally:
            self._calls[model] -= 1
            self._last_used[model] = time.monotonic()

    async def aclose(self) -> None:
        for managed in self._servers.values():
            managed.task.cancel()
        self._servers.clear()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _retire_others(self, launch: LaunchSpec) -> None:
        """After a change of settings, free the memory of the old server unless a call needs it."""
        if self._calls[launch.model] <= 1:
            for old in [old for old in self._servers if old.model == launch.model]:
                self._servers.pop(old).task.cancel()

    async def _manage(
        self, launch: LaunchSpec, ready: asyncio.Future[Server | GatewayError]
    ) -> None:
        """One server's whole life."""
        failure = GatewayError(Fault.UNREACHABLE, f"the server of {launch.model!r} was stopped")
        try:
            await self._free_memory(launch)
            await self._run(launch, ready)
        except GatewayError as error:
            failure = error
        except OSError as error:
            failure = GatewayError(Fault.UNREACHABLE, f"cannot start a model server ({error})")
        finally:
            if not ready.done():
                ready.set_result(failure)

    async def _free_memory(self, launch: LaunchSpec) -> None:
        """Stop idle servers, the longest idle first. Where that is not enough, it tries anyway."""
        while idle := [
            old for old in self._servers if old != launch and not self._calls[old.model]
        ]:
            memory = psutil.virtual_memory()
            held = sum(old.size for old, managed in self._servers.items() if not managed.has_ended)
            if held <= memory.total * MEMORY_SHARE and launch.size <= memory.available:
                return
            task = self._servers.pop(min(idle, key=lambda old: self._last_used[old.model])).task
            task.cancel()
            await asyncio.wait([task])

    async def _run(self, launch: LaunchSpec, ready: asyncio.Future[Server | GatewayError]) -> None:
        port, key = _free_port(), secrets.token_urlsafe(24)
        command = (*launch.command, "--host", "127.0.0.1", "--port", str(port))
        environment = {**dict(launch.environment), launch.key_variable: key}
        path = self._fresh_log(launch.model)
        with path.open("a+b") as log:
            async with child_process(command, log, environment) as process:
                server = Server(f"http://127.0.0.1:{port}", key, process)
                if not await self._wait_until_healthy(server):
                    raise _failed_start(launch, process.returncode, error_line(log), path)
                ready.set_result(server)
                while (
                    process.returncode is None
                    and (left := self._seconds_until_idle(launch.model)) > 0
                ):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(min(left, CHECK_INTERVAL_S)):
                            await process.wait()
                    if os.fstat(log.fileno()).st_size > MAX_LOG_BYTES:
                        log.truncate(0)
                if launch in self._servers and self._servers[launch].ready is ready:
                    del self._servers[launch]

    def _seconds_until_idle(self, model: str) -> float:
        since = 0 if self._calls[model] else time.monotonic() - self._last_used[model]
        memory = psutil.virtual_memory()
        scarce = since >= CHECK_INTERVAL_S and memory.available < memory.total * SCARCE_SHARE
        return 0 if scarce else IDLE_TIMEOUT_S - since

    async def _wait_until_healthy(self, server: Server) -> bool:
        asking = HttpRequest(f"{server.url}/health", {}, method="GET", timeout=5)
        deadline = time.monotonic() + START_TIMEOUT_S
        while server.process.returncode is None and time.monotonic() < deadline:
            with suppress(GatewayError), closing(await self._transport.send(asking)) as response:
                if response.status == 200:
                    return True
            await asyncio.sleep(POLL_INTERVAL_S)
        return False

    def _fresh_log(self, model: str) -> Path:
        """The last log is kept beside the new one, since it explains a crash."""
        self._logs.mkdir(parents=True, exist_ok=True, mode=0o700)
        name = re.sub(r"[^\w.-]", "_", Path(model).name.removesuffix(".gguf"))[:100]
        path = self._logs / f"model-{name}.log"
        with suppress(FileNotFoundError):
            path.replace(f"{path}.old")
        return path


def _failed_start(launch: LaunchSpec, status: int | None, said: str, log: Path) -> GatewayError:
    fault, program = Fault.UNREACHABLE, Path(launch.command[0]).name
    program = "mlx-lm" if launch.command[0] == sys.executable else program
    if status is None:
        problem = f"was not ready after {START_TIMEOUT_S:.0f} s. Try a smaller model"
    elif status == -9:
        problem = "was killed, probably for lack of memory. Try a smaller model or context_window"
    else:
        problem = f"exited at start: {said}"
        fault = Fault.UNKNOWN_MODEL if "model" in said else fault
    return GatewayError(fault, f"{program} for {launch.model!r} {problem}. Its log is {log}")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port: int = probe.getsockname()[1]
        return port
