"""`crabtalk attach`, which is also plain `crabtalk`."""

import os
import sys
from pathlib import Path

import click

from crabtalk.cli.common import CliError, agent_options, run_async
from crabtalk.cli.connect import connect_ready
from crabtalk.client import Client


@click.command()
@agent_options
def attach(agent: str | None, model: str | None, mode: str | None) -> None:
    """Talk to the agent, going on with this folder's latest session."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise CliError('This needs a terminal. In a script, use: crabtalk run "your request"', 2)
    try:
        Path.cwd()
    except FileNotFoundError:
        raise CliError("The current folder no longer exists. Change to one that does.", 2) from None
    from crabtalk.repl.app import converse

    client = Client(channel="terminal")
    connect_ready(client)
    run_async(converse(client, agent=agent or "", model=model or "", mode=mode or ""))
