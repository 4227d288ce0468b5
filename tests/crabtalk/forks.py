"""Commands and daemons forked from a process with their code loaded: loading is most of a start.

Each is a process of its own that runs the real entry point with its own environment and streams.
Restarts come from two such processes by turns, so that each has another hash seed than the last.
"""

import asyncio
import atexit
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partialmethod
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from crabtalk.config.code import last_modified_ms
from crabtalk.config.home import Home
from crabtalk.config.loading import exempt_from_gc
from crabtalk.runtime.plugins import installed_plugins
from crabtalk.services import launch

PROGRAM = [sys.executable, "-P", "-c"]
DAEMON = [sys.executable, "-P", "-m", "crabtalk.daemon"]
LOADED = (
    "crabllm.dialects.chat",
    "crabllm.providers.openai",
    "crabllm.storage.sqlite",
    "crabllm.transport.auto",
    "crabtalk.cli",
    "crabtalk.client",
    "crabtalk.daemon.main",
    *(reference.partition(":")[0] for reference in installed_plugins().values()),
    "ctypes",
    "tomlkit",
    "wcmatch.glob",
)
FIRST, SECOND = "first", "second"
READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_", "TZ")


class Forks:
    DEVNULL, PIPE = subprocess.DEVNULL, subprocess.PIPE

    def __init__(self, folder, fixed):
        self._folder, self._fixed = folder, fixed

    def suits(self, env):
        return read_at_start(env) == self._fixed

    def Popen(self, command, *, env, cwd, stderr, **options):
        """Stands in for `subprocess.Popen` in `services.launch`."""
        if command != DAEMON or not self.suits(env):
            return subprocess.Popen(command, env=env, cwd=cwd, stderr=stderr, **options)
        is_restart, last = Home(Path(env["CRABTALK_HOME"])).lock.exists(), self._folder / "last"
        source = SECOND if is_restart and last.exists() and last.read_text() == FIRST else FIRST
        last.write_text(source)
        reading, writing = os.pipe()
        streams = [os.open(os.devnull, os.O_RDONLY), writing, os.dup(stderr.fileno())]
        status = self._start(command, env, cwd, streams, source)

        def communicate():
            with status, os.fdopen(reading, "rb") as output:
                said = output.read()
                status.recv(9)
                return said, None

        return SimpleNamespace(communicate=communicate)

    def communicate(self, command, env, cwd, input):
        """The exit status, the output and the errors."""
        pipes = [os.pipe(), os.pipe()]
        reading, writing = (os.open(os.devnull, os.O_RDONLY), None) if input is None else os.pipe()
        streams = [reading, *(pipe[1] for pipe in pipes)]
        with self._start(command, env, cwd, streams) as status, ThreadPoolExecutor() as threads:
            texts = threads.map(read, [pipe[0] for pipe in pipes], timeout=90)
            try:
                if writing:
                    with suppress(BrokenPipeError), os.fdopen(writing, "w") as source:
                        source.write(input)
                return int(status.recv(9)), *texts
            finally:
                status.close()

    async def create_subprocess_exec(self, *command, env, cwd, stdout, stderr, **_):
        """Stands in for asyncio's in `evaluation.scratch`."""
        reading, writing = os.pipe()
        streams = [reading, os.dup(stdout.fileno()), os.dup(stderr.fileno())]
        return Process(self._start(command, env, cwd, streams), writing)

    def _start(self, command, env, cwd, streams, source=FIRST):
        order = socket.socket(socket.AF_UNIX)
        order.settimeout(90)
        order.connect(str(self._folder / source))
        # With its length, so that reading it takes no signal that follows.
        text = json.dumps([command, env, str(cwd), self._fixed]).encode()
        socket.send_fds(order, [len(text).to_bytes(4)], streams)
        for stream in streams:
            os.close(stream)
        order.sendall(text)
        return order


class Process:
    def __init__(self, order, stdin):
        order.setblocking(False)
        self._order, self.returncode = order, None
        self._ending = asyncio.create_task(self._end(stdin))

    async def _end(self, stdin):
        with self._order, os.fdopen(stdin, "w"):
            self.returncode = int(await asyncio.get_running_loop().sock_recv(self._order, 9))

    async def wait(self):
        await asyncio.shield(self._ending)

    def send_signal(self, number):
        with suppress(OSError):
            self._order.send(bytes([number]))

    terminate = partialmethod(send_signal, signal.SIGTERM)
    kill = partialmethod(send_signal, signal.SIGKILL)


def read(descriptor):
    with os.fdopen(descriptor) as stream:
        return stream.read()


def read_at_start(environ):
    return {name: value for name, value in environ.items() if name.startswith(READ_AT_START)}


@contextmanager
def forking(environ, *more_modules):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        for source, modules in {FIRST: more_modules, SECOND: ()}.items():
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(folder / source))
                listener.listen()
                command = [sys.executable, "-P", __file__, str(listener.fileno()), *modules]
                options = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()]}
                stack.enter_context(subprocess.Popen(command, cwd="/", env=environ, **options))
        yield Forks(folder, read_at_start(environ))


def await_order(listener):
    """Returns only in a child, once for each connection. Ends when standard input does."""
    while select.select([listener, sys.stdin], [], [])[0] == [listener]:
        order, _ = listener.accept()
        if not os.fork():
            return order
        order.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def watch(child, order):
    """Pass signals on, and tell how it ended. End it if the test has stopped waiting."""
    ended = os.pidfd_open(child)
    with suppress(OSError):
        while ended not in select.select([order, ended], [], [])[0]:
            os.kill(child, (order.recv(1) or [signal.SIGKILL])[0])
        order.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def leave(status):
    """Threads have been joined. Tearing the modules down would copy every shared page."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def main():
    with exempt_from_gc():
        for name in (*LOADED, *sys.argv[2:]):
            import_module(name)
    last_modified_ms()
    with socket.socket(fileno=int(sys.argv[1])) as listener:
        folder, order = Path(listener.getsockname()).parent, await_order(listener)
    with order:
        size, streams, *_ = socket.recv_fds(order, 4, 3)
        text = order.recv(int.from_bytes(size), socket.MSG_WAITALL)
        command, environ, cwd, fixed = json.loads(text)
        if child := os.fork():
            for stream in streams:
                os.close(stream)
            watch(child, order)
    for number, (name, stream) in enumerate(
        zip(("stdin", "stdout", "stderr"), streams, strict=True)
    ):
        os.dup2(stream, number)
        os.close(stream)
        old, buffering = getattr(sys, name), 1 if name == "stderr" else -1
        new = os.fdopen(number, old.mode, buffering, old.encoding, old.errors, "\n", False)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environ)
    if command == DAEMON:
        os.setsid()
        del sys.argv[1:]
        runpy.run_module(command[-1], run_name="__main__")
    elif command[:3] == PROGRAM:
        os.setsid()
        sys.argv = ["-c"]
        exec(command[3], {"__name__": "__main__"})
    else:
        sys.argv, launch.subprocess = command, Forks(folder, fixed)
        runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    ending = SimpleNamespace(code=1)
    atexit.register(lambda: leave(ending.code or 0))
    try:
        main()
        ending.code = 0
    except SystemExit as chosen:
        ending.code = 1 if isinstance(chosen.code, str) else chosen.code
        raise
