"""`crabtalk trust`."""

import sys
from pathlib import Path

import click

from crabllm import ConfigError
from crabtalk.cli.common import CliError
from crabtalk.client.describe import printable
from crabtalk.config.home import Home
from crabtalk.guard.trust import FILE, Project


@click.command()
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def trust(revoke: bool, yes: bool) -> None:
    """Let this folder's .crabtalk/config.toml count, as it is now."""
    home = Home()
    try:
        project = Project.around(home, Path.cwd())
        if project is None:
            raise CliError(f"There is no {FILE} here or at the root of this repository.", 2)
        if not revoke:
            click.echo(printable(f"{project.source.path} declares:"))
            for hook in project.settings.hooks:
                click.echo(printable(f"  {hook.event} {hook.match}: {hook.command}"))
            if not (yes or sys.stdin.isatty()):
                raise CliError("Run this in a terminal, or add --yes.", 2)
            if not yes:
                click.confirm("Trust it?", abort=True)
        home.create()
        project.set_trusted(not revoke)
    except ConfigError as error:
        raise CliError(str(error), 2) from None
    click.echo("It no longer counts." if revoke else "It counts until it changes.")
