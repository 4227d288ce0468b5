"""Start the daemon in the background, and tell whether one is there."""

import fcntl
import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import IO

from crabtalk.config.home import Home

READY = "ready"
TAKEN = "taken"
MISCONFIGURED = "misconfigured"
FAILED = "failed"


def claim(home: Home) -> IO[str] | None:
    """The lock that makes its holder the home's one daemon. It goes when the holder does."""
    lock = home.lock.open("a+")
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def is_claimed(home: Home) -> bool:
    if not home.lock.exists():
        return False
    lock = claim(home)
    if lock:
        lock.close()
    return lock is None


class StartingDaemon:
    """A background daemon that has been started, and has yet to say how that went."""

    def __init__(self, home: Home, tcp: bool) -> None:
        self._home = home
        with home.log.open("ab") as log:
            # It forks once more, so that it is no child of ours and leaves no zombie.
            self._starter = subprocess.Popen(
                [sys.executable, "-P", "-m", "crabtalk.daemon", *(["--tcp"] if tcp else [])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                env={**os.environ, "CRABTALK_HOME": str(home.root)},
                start_new_session=True,
            )

    def wait(self) -> tuple[str, str]:
        """Its word: one of the four outcomes above, and a message."""
        said, _ = self._starter.communicate()
        try:
            outcome, message = json.loads(said)
        except ValueError:
            return FAILED, f"The daemon failed to start. See {self._home.log}."
        return outcome, message


def launch(home: Home, tcp: bool) -> tuple[str, str]:
    """Start a daemon, through its service if it is installed as one, and wait for its word."""
    home.create()
    if _is_installed(home):
        from crabtalk.services.control import start_installed
        from crabtalk.services.service import DAEMON, Service, ServiceError

        try:
            if start_installed(Service(home, DAEMON), "--tcp" if tcp else ""):
                return READY, ""
        except ServiceError as error:
            return MISCONFIGURED if error.exit_code == 2 else FAILED, str(error)
    return StartingDaemon(home, tcp).wait()


def launch_ahead(home: Home) -> StartingDaemon | None:
    """If there plainly is no daemon, start one, so that it loads while its client does.

    Every other case is left to the client, which also reports what is wrong with the home.
    """
    with suppress(OSError):
        if not (home.named_socket.exists() or is_claimed(home) or _is_installed(home)):
            home.create()
            return StartingDaemon(home, tcp=False)
    return None


def _is_installed(home: Home) -> bool:
    return home.service_record("daemon").exists()


def report(outcome: str, message: str = "") -> None:
    """The daemon's word to `StartingDaemon`, which waits until standard output is closed."""
    with suppress(BrokenPipeError):  # Its starter was interrupted. Others may be waiting for it.
        os.write(sys.stdout.fileno(), json.dumps([outcome, message]).encode())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
