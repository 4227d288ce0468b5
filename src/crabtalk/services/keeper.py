"""What every manager runs: it starts a service's program, and starts it again after a crash.

So the environment, the log and restarts are the same under systemd, launchd and neither.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from types import FrameType

from crabtalk.config.home import Home
from crabtalk.services.service import PidFile, Service, ServiceRecord

# The daemon gives its turns 30 s.
GRACE_S = 40
MAX_BACKOFF_S = 60
MAX_LOG_BYTES = 10 << 20
FINAL_EXITS = (0, 2)
"""Asked to stop, or wrongly set up: starting it again would not help."""


class Stopped(BaseException):
    """The keeper has been told to stop."""


def terminate_holder(
    pid_file: PidFile, whole_group: bool = False, seconds: float = GRACE_S
) -> None:
    for number, timeout_s in ((signal.SIGTERM, seconds), (signal.SIGKILL, 5)):
        deadline = time.monotonic() + timeout_s
        told = False
        while pid_file.is_held and time.monotonic() < deadline:
            pid, _ = pid_file.read()
            if not told and pid > 1:
                told = True
                with suppress(ProcessLookupError, PermissionError):
                    if whole_group:
                        os.killpg(pid, number)
                    else:
                        os.kill(pid, number)
            time.sleep(0.02)


def keep(service: Service) -> None:
    record = service.record()
    held = service.keeper.take()
    if not (record and held):
        return
    signal.signal(signal.SIGTERM, _stop)
    pause = 1
    with held, suppress(Stopped):
        service.keeper.write(os.getpid(), "up")
        while True:
            terminate_holder(service.group, whole_group=True)
            began = time.monotonic()
            code = _run_once(service, record)
            service.keeper.write(os.getpid(), str(code))
            if code in FINAL_EXITS:
                return
            pause = 1 if time.monotonic() - began > MAX_BACKOFF_S else pause
            _note(service, f"It exited with {code}, and starts again in {pause} s.")
            time.sleep(pause)
            pause = min(pause * 2, MAX_BACKOFF_S)
            service.keeper.write(os.getpid(), "up")


def _stop(number: int, frame: FrameType | None) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise Stopped


def _run_once(service: Service, record: ServiceRecord) -> int:
    group = service.group.take()
    if group is None:
        return 1
    with group, service.log.open("ab") as log:
        try:
            program = subprocess.Popen(
                record.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=record.env,
                pass_fds=[group.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            _note(service, f"Cannot run {record.command[0]}: {error.strerror}.")
            return 2
        try:
            service.group.write(program.pid)
            signal.signal(signal.SIGALRM, lambda *_: _trim_log(service))
            signal.setitimer(signal.ITIMER_REAL, 0.001, 600)
            return program.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
                os.killpg(program.pid, signal.SIGTERM)
                program.wait(GRACE_S)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(program.pid, signal.SIGKILL)
            program.wait()


def _trim_log(service: Service) -> None:
    """In place, since the program holds it open."""
    with suppress(OSError):
        if service.log.stat().st_size > MAX_LOG_BYTES:
            shutil.copyfile(service.log, f"{service.log}.1")
            os.truncate(service.log, 0)


def _note(service: Service, text: str) -> None:
    with suppress(OSError), service.log.open("a") as log:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=log)


if __name__ == "__main__":
    root, name, *options = sys.argv[1:]
    if "--detach" in options and os.fork():
        os._exit(0)
    home = Home(root)
    home.create()
    keep(Service(home, name))
