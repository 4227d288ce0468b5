"""`crabtalk replay`."""

import sys

import click
import msgspec

from crabllm import ConfigError
from crabtalk.cli.common import SESSION_ID, CliError, print_json, run_async, warn
from crabtalk.client.describe import one_line, printable
from crabtalk.config.home import Home

SHOWN_LINES = 40
COLOURS = {"-": "red", "+": "green"}


@click.command()
@click.argument("session", type=SESSION_ID)
@click.option("--json", "as_json", is_flag=True, help="Print one object, with the whole texts.")
def replay(session: int, as_json: bool) -> None:
    """Show how today's set-up would change a session. Nothing runs. Exits with 1 if it would."""
    from crabtalk.agent.errors import Refused
    from crabtalk.daemon.replay import replay_session

    try:
        report = run_async(replay_session(Home(), session))
    except (ConfigError, Refused, OSError) as error:
        raise CliError(str(error), 2) from None
    if as_json:
        print_json(msgspec.to_builtins(report))
        sys.exit(bool(report.differences))
    warn(map(printable, report.notes))
    for found in report.differences:
        place = f"Session {found.session}, turn {found.turn}, step {found.step}"
        if found.times > 1:
            place += f", and {found.times - 1} more"
        click.secho(f"{place}: {found.kind}, {one_line(found.subject, 200)}", bold=True)
        lines = found.diff.split("\n")
        for line in lines[:SHOWN_LINES]:
            click.secho(f"  {printable(line[:1000])}", fg=COLOURS.get(line[:1]))
        if len(lines) > SHOWN_LINES:
            click.echo("  ... --json has the rest.")
        click.echo()
    verdict = f"{len(report.differences)} (- recorded, + today)" if report.differences else "none"
    click.echo(
        f"Requests compared: {report.requests}. Permission decisions: {report.decisions}. "
        f"Differences: {verdict}."
    )
    sys.exit(bool(report.differences))
