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
def attach(
    agent: str | None,
    model: str | None,
    mode: str | None,
    effort: str | None,
    new: bool,
    worktree: str | None,
) -> None:
    """Talk to the agent, going on with this folder's latest session."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise CliError('This needs a terminal. In a script, use: crabtalk run "your request"', 2)
    try:
        Path.cwd()
    except FileNotFoundError:
        raise CliError("The current folder no longer exists. Change to one that does.", 2) from None
    from crabtalk.cli.trust import offer_trust
    from crabtalk.repl.app import converse
    from crabtalk.repl.session import Choices

    client = Client(channel="terminal")
    connect_ready(client)
    if worktree is not None:
        from crabtalk.cli.worktree import enter_worktree

        os.chdir(enter_worktree(Path.cwd(), worktree))
    offer_trust(client.home)
    choices = Choices(agent or "", model or "", mode or "", effort or "")
    run_async(converse(client, choices, resume=not new))
