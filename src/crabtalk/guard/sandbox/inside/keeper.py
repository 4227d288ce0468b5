"""Run one command, and end everything that it started."""

import ctypes
import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

from crabtalk.guard.sandbox.inside.limits import Meter
from crabtalk.guard.sandbox.inside.processes import descendants, is_group_alive

TERM_GRACE_S = 0.5
KILL_TIMEOUT_S = 10
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36


def adopt_orphans() -> None:
    """Keep even a process that calls `setsid` a descendant, and keep descendants out of us."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)


def keep(channel_fd: int, stdin: int, output: int) -> None:
    """Writes the exit code to the channel, and an empty line once no descendant is left.

    Before those it may write `!` and the name of a limit for which it ends the command.
    If the other end closes the channel first, every descendant is ended.
    The process must have called `adopt_orphans`.
    """
    channel = socket.socket(fileno=channel_fd)
    _keep(channel, stdin, output)
    channel.sendall(b"\n")


def _keep(channel: socket.socket, stdin: int, output: int) -> None:
    channel_fd = channel.fileno()
    request = json.loads(channel.makefile("rb").readline())
    wake, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
    for descriptor in (channel_fd, stdin, output):
        os.set_inheritable(descriptor, False)
    meter = Meter(request["limits"])
    try:
        meter.set_hard_limits()
        os.chdir(request["cwd"])
        shell = os.posix_spawn(
            request["argv"][0],
            request["argv"],
            request["env"],
            file_actions=[
                (os.POSIX_SPAWN_DUP2, source, target)
                for target, source in enumerate((stdin, output, output))
            ],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT),
        )
    except (OSError, ValueError) as error:
        os.write(output, f"The command could not start: {error}\n".encode(errors="replace"))
        channel.sendall(b"126\n")
        return
    os.close(stdin)
    os.close(output)
    with suppress(OSError):
        while _reap(shell, channel, meter) or is_group_alive(shell):
            ready = select.select([channel_fd, wake], [], [], meter.seconds_to_next_look())[0]
            if channel_fd in ready:
                break
            if ready:
                os.read(wake, 4096)
            if limit := meter.limit_reached(shell):
                channel.sendall(f"!{limit}\n".encode())
                break
        else:
            return
    end_descendants(shell)


def _reap(shell: int, channel: socket.socket, meter: Meter) -> bool:
    """Whether any child is left."""
    try:
        while True:
            child, status = os.waitpid(-1, os.WNOHANG)
            if not child:
                return True
            if child == shell:
                code = os.waitstatus_to_exitcode(status)
                if limit := meter.limit_behind(code):
                    channel.sendall(f"!{limit}\n".encode())
                channel.sendall(b"%d\n" % code)
    except ChildProcessError:
        return False


def end_descendants(group: int | None = None) -> None:
    """TERM, and after a moment KILL, until none is left."""
    deadline, asked = time.monotonic() + TERM_GRACE_S, set[int]()
    while (targets := _targets(group)) and time.monotonic() < deadline + KILL_TIMEOUT_S:
        patient = time.monotonic() < deadline
        for target in targets - asked if patient else targets:
            with suppress(OSError):
                os.kill(target, signal.SIGTERM if patient else signal.SIGKILL)
        asked |= targets
        time.sleep(0.01)
    _reap_ended()


def _targets(group: int | None) -> set[int]:
    """What is left to signal, as `kill` takes it: a negative number is a whole group.

    The command's group needs no listing, so it is ended even where that fails.
    """
    _reap_ended()
    targets = {-group} if group and is_group_alive(group) else set()
    with suppress(OSError):
        for pid in descendants(group):
            with suppress(OSError):
                if os.getpgid(pid) != group:
                    targets.add(pid)
    return targets


def _reap_ended() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
