"""The supervisor and the spawner."""

import json
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import Any, NoReturn

from crabtalk.guard.sandbox.inside.keeper import adopt_orphans, end_descendants, keep

LINUX = ("bubblewrap", "landlock")
FORK_DELAY_S = 0.02


def main(control_fd: int, lifeline_fd: int, changes_fd: int, loopback_fd: int) -> NoReturn:
    """`lifeline` brings the plan, and closes when the daemon is done with us, or dead.

    `changes` carries the reports of files that are about to change. On `loopback` the daemon asks
    about the servers in the sandbox's network.
    """
    control, lifeline = socket.socket(fileno=control_fd), socket.socket(fileno=lifeline_fd)
    changes, loopback = socket.socket(fileno=changes_fd), socket.socket(fileno=loopback_fd)
    plan = json.loads(lifeline.makefile("rb").readline())
    # Made here, in the sandbox's network, and served by the daemon, from outside it.
    proxy = socket.create_server(("127.0.0.1", 0)) if plan["backend"] != "none" else None
    plan["proxy_port"] = proxy.getsockname()[1] if proxy else 0
    socket.send_fds(lifeline, [b"."], [proxy.fileno()] if proxy else [])
    if plan["backend"] in LINUX:
        from crabtalk.guard.sandbox.inside import linux

        linux.drop_privileges()
    adopt_orphans()
    ours, theirs = socket.socketpair()
    if os.fork() == 0:
        for unwanted in filter(None, (ours, lifeline, changes, loopback, proxy)):
            unwanted.close()
        _confine(plan, theirs)
        _spawn(control)
    theirs.close()
    control.close()
    _, notifications, _, _ = socket.recv_fds(ours, 1, 1)
    if notifications:
        from crabtalk.guard.sandbox.inside.broker import Broker
        from crabtalk.guard.sandbox.inside.files import FileReporter
        from crabtalk.guard.sandbox.inside.loopback import serve_daemon

        reporter = FileReporter(changes, plan["journalled"], plan["git_folder"])
        broker = Broker(notifications[0], plan, reporter)
        threading.Thread(
            target=serve_daemon, args=(loopback, broker.own_servers), daemon=True
        ).start()
        threading.Thread(target=broker.serve, daemon=True).start()
    with suppress(ChildProcessError):
        while not select.select([lifeline], [], [], 60)[0]:
            os.waitpid(-1, os.WNOHANG)
    end_descendants()
    os._exit(0)


def _confine(plan: dict[str, Any], supervisor: socket.socket) -> None:
    """Any failure here ends the process, so that no command runs unconfined."""
    with supervisor:
        if plan["backend"] == "seatbelt":
            import ctypes

            profile = plan["profile"].replace("PROXY_PORT", str(plan["proxy_port"])).encode()
            error = ctypes.c_char_p()
            if ctypes.CDLL(None).sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(error)):
                sys.exit(f"Seatbelt refused the profile: {error.value!r}")
        elif plan["backend"] in LINUX:
            from crabtalk.guard.sandbox.inside import linux, seccomp

            if plan["backend"] == "landlock":
                linux.apply_landlock(plan["read"], plan["write"], plan["scratch"])
            notifications = seccomp.install(own_namespaces=plan["backend"] == "bubblewrap")
            socket.send_fds(supervisor, [b"."], [notifications])
            os.close(notifications)


def _spawn(control: socket.socket) -> NoReturn:
    """A keeper waits for the next command, which so does not wait for a fork."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control.sendall(b".")
    while True:
        taken, taking = os.pipe()
        if os.fork() == 0:
            try:
                os.close(taken)
                _keep_next(control, taking)
            finally:
                os._exit(0)
        os.close(taking)
        if not os.read(taken, 1):
            os._exit(0)
        # A fork now would slow the command's start, so a short one may end first.
        select.select([taken, control.fileno()], [], [], FORK_DELAY_S)
        os.close(taken)


def _keep_next(control: socket.socket, taking: int) -> None:
    adopt_orphans()
    descriptors = socket.recv_fds(control, 1, 3)[1]
    control.close()
    if descriptors:
        os.write(taking, b".")
        keep(*descriptors)
