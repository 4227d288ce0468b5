"""`crabtalk trust`, and the same question when the REPL starts."""

import sys
from pathlib import Path

import click

from crabllm import ConfigError
from crabtalk.cli.common import CliError
from crabtalk.client.describe import printable
from crabtalk.config.home import Home
from crabtalk.config.project import ProjectSettings
from crabtalk.config.trust import TrustRequest, TrustStore
from crabtalk.context.instructions import InstructionFiles


@click.command()
@click.option("--revoke", is_flag=True, help="Stop trusting it.")
@click.option("--yes", is_flag=True, help="Do not ask.")
def trust(revoke: bool, yes: bool) -> None:
    """Let this project's hooks, allow rules, MCP servers and imports count, as they are now."""
    home = Home()
    requests, problems = _requests(home)
    if problems and not requests:
        raise CliError(printable("\n".join(problems)), 2)
    if not requests:
        raise CliError("Nothing here, or at the root of this repository, needs trust.", 2)
    for problem in problems:
        click.echo(printable(problem), err=True)
    if not revoke:
        _show(requests)
        if not (yes or sys.stdin.isatty()):
            raise CliError("Run this in a terminal, or add --yes.", 2)
        if not yes:
            click.confirm("Trust it?", abort=True)
    home.create()
    try:
        if revoke:
            TrustStore(home).revoke(requests)
        else:
            TrustStore(home).grant(requests)
    except ConfigError as error:
        raise CliError(str(error), 2) from None
    click.echo("It no longer counts." if revoke else "It counts until it changes.")


def offer_trust(home: Home) -> None:
    """Ask about whatever waits in this folder. A problem is left for the first turn to report."""
    store = TrustStore(home)
    try:
        waiting = [request for request in _requests(home)[0] if not store.holds(request)]
    except ConfigError:
        return
    if waiting:
        _show(waiting)
        if click.confirm("Trust it? Without that, the agent works here all the same."):
            store.grant(waiting)


def _requests(home: Home) -> tuple[list[TrustRequest], list[str]]:
    cwd = Path.cwd()
    project = ProjectSettings.load(home, cwd)
    instructions = InstructionFiles(home, cwd)
    instructions.at_start(with_users_own=True)
    return [*project.requests, *instructions.requests], project.problems


def _show(requests: list[TrustRequest]) -> None:
    for request in requests:
        click.echo(printable(request.subject))
        for effect in request.effects:
            click.echo(printable(f"  {effect}"))
