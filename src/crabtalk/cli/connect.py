"""Connect to the daemon for a conversation, going through the first run if it has no model."""

from crabtalk.cli.common import run_async, warn
from crabtalk.client import Client


def connect_ready(client: Client, yes: bool = False) -> None:
    """Reach the daemon, and see to it that there is a model to talk to."""
    info = run_async(client.start())
    if not info.model or not client.home.config.exists():
        from crabtalk.cli.first_run import set_up

        set_up(client.home, yes=yes, has_model=bool(info.model))
        if not info.model:
            run_async(client.reload())
            info = run_async(client.start())
    if client.launched:
        warn(info.warnings)
