"""A service's name, and the files that say how it is run and whether it runs."""

import fcntl
import json
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from crabtalk.config.atomic import replace_file
from crabtalk.config.formats import refuse_newer
from crabtalk.config.home import Home
from crabtalk.config.names import COMMAND, COMMAND_ADVICE

DAEMON = "daemon"
Ready = Callable[..., None]
"""What a service calls once it works: `ready()`, or `ready(port)` if it serves MCP."""


class ServiceError(Exception):
    """A service cannot be started or read. `exit_code` is 2 for wrong usage or settings."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass(frozen=True)
class PidFile:
    """A locked file that holds a process id and a state. The lock goes when its holder does."""

    path: Path

    def take(self) -> IO[str] | None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        file = self.path.open("a+")
        for _ in range(20):  # `is_held` has it for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(0)
                return file
            time.sleep(0.01)
        file.close()
        return None

    @property
    def is_held(self) -> bool:
        try:
            with self.path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def write(self, pid: int, state: str = "") -> None:
        self.path.write_text(f"{pid} {state}")

    def read(self) -> tuple[int, str]:
        try:
            pid, _, state = self.path.read_text().partition(" ")
            return int(pid), state
        except (OSError, ValueError):
            return 0, ""


@dataclass(frozen=True)
class ServiceRecord:
    """How an installed service is run, as kept in `services/NAME.json`."""

    command: list[str]
    env: dict[str, str]
    manager: str
    announces: bool
    """Whether the program calls `ready`."""
    format: int = 1


class Service:
    """One service of a home: its log, its port and its lock files."""

    def __init__(self, home: Home, name: str) -> None:
        if not COMMAND.fullmatch(name) or name == "crabtalk":
            raise ServiceError(f"{name[:60]!r} cannot be a service: {COMMAND_ADVICE}", 2)
        self.home = home
        self.name = name
        self.log = home.log if name == DAEMON else home.log.with_name(f"{name}.log")
        self.port_file = home.run / f"{name}.port"
        self.record_file = home.service_record(name)
        self.keeper = PidFile(home.run / "services" / f"{name}.keeper")
        """Its state is `up`, or the program's last exit code."""
        self.group = PidFile(home.run / "services" / f"{name}.group")
        """Inherited by the program, so that one which outlives its keeper is found."""
        self.program = PidFile(home.run / "services" / f"{name}.program")
        """Held by `crabtalk NAME run`. Its state is `starting` or `ready`."""

    @property
    def label(self) -> str:
        usual = self.home.root == (Path.home() / ".crabtalk").resolve()
        suffix = "" if usual else f".{zlib.crc32(bytes(self.home.root)):08x}"
        return f"ai.crabtalk.{self.name}{suffix}"

    @property
    def port(self) -> int:
        with suppress(OSError, ValueError):
            text = self.port_file.read_text().strip()
            if re.fullmatch("[0-9]{1,5}", text) and int(text) < 65_536:
                return int(text)
        return 0

    def record(self) -> ServiceRecord | None:
        """None unless it is installed. Raises `NewerFormat`."""
        try:
            refuse_newer(self.record_file)
            return ServiceRecord(**json.loads(self.record_file.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):
            advice = f"Delete it, and start {self.name} again."
            raise ServiceError(f"{self.record_file} is damaged. {advice}", 2) from None

    def save(self, record: ServiceRecord) -> None:
        replace_file(self.record_file, json.dumps(asdict(record), indent=1).encode(), 0o600)

    @contextmanager
    def controlled(self) -> Iterator[None]:
        """One start or stop at a time."""
        self.home.create()
        self.keeper.path.parent.mkdir(mode=0o700, exist_ok=True)
        with self.keeper.path.with_suffix(".control").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextmanager
    def running(self, pid: int) -> Iterator[Ready]:
        """For the program itself, so that there is one of it."""
        self.home.create()
        held = self.program.take()
        if held is None:
            advice = f"`crabtalk {self.name} stop` stops it."
            raise ServiceError(f"{self.name} is already running. {advice}")

        def ready(port: int = 0) -> None:
            if port:
                replace_file(self.port_file, str(port).encode())
            self.program.write(pid, "ready")

        with held:
            self.program.write(pid, "starting")
            try:
                yield ready
            finally:
                self.port_file.unlink(missing_ok=True)
