"""Connect to the daemon for a conversation, going through the first run if it has no model."""

import sys

from crabtalk.cli.common import CliError, run_async, warn
from crabtalk.client import Client
from crabtalk.config import code
from crabtalk.services.launch import FAILED, MISCONFIGURED, READY, StartingDaemon


def connect_ready(
    client: Client, yes: bool = False, starting: StartingDaemon | None = None
) -> None:
    """Reach the daemon, and see to it that there is a model to talk to."""
    code.last_modified_ms()  # Cached now, while a daemon may still be loading, for the client.
    has_launched = starting is not None and _wait_for(starting)
    info = run_async(client.start())
    if not info.model or not client.home.config.exists():
        from crabtalk.cli.first_run import set_up

        set_up(client.home, yes=yes, has_model=bool(info.model))
        if not info.model:
            run_async(client.reload())
            info = run_async(client.start())
    if has_launched or client.launched:
        warn(info.warnings)


def _wait_for(starting: StartingDaemon) -> bool:
    """False if another daemon was there first."""
    try:
        outcome, message = starting.wait()
    except KeyboardInterrupt:
        sys.exit(130)
    if outcome in (MISCONFIGURED, FAILED):
        raise CliError(message, 2 if outcome == MISCONFIGURED else 1)
    return outcome == READY
