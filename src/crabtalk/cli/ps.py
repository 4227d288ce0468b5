"""`crabtalk ps`."""

from dataclasses import asdict

import click

from crabtalk.cli.common import CliError, json_array_option, print_json, print_table
from crabtalk.config.home import Home
from crabtalk.services.control import statuses
from crabtalk.services.service import ServiceError


@click.command()
@json_array_option
def ps(as_json: bool) -> None:
    """List the services. Also `ls`."""
    try:
        found = statuses(Home())
    except ServiceError as error:
        raise CliError(str(error), error.exit_code) from None
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        rows = [(s.name, s.port or "-", s.status, s.pid or "-", s.manager or "-") for s in found]
        print_table(("NAME", "PORT", "STATUS", "PID", "MANAGER"), rows)
    else:
        click.echo("No service is running.")
