"""`crabtalk config`. It needs no daemon."""

import os
import sys

import click

from crabllm import ConfigError
from crabtalk.cli.common import CliError
from crabtalk.config.home import Home


@click.command()
def config() -> None:
    """Edit providers and MCP servers on a screen."""
    home = Home()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise CliError(f"This needs a terminal. Or edit {home.config} itself.", 2)
    from crabtalk.cli.screen.app import ConfigScreen
    from crabtalk.cli.screen.changes import Changes

    try:
        changes = Changes(home, os.environ)
    except ConfigError as error:
        raise CliError(str(error), 2) from None
    ConfigScreen(changes).run()
