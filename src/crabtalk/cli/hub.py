"""`crabtalk hub`, whose `install` and `rm` are also `crabtalk pull` and `crabtalk rm`."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from crabtalk.cli.common import CliError, json_array_option, print_json, print_table, run_async
from crabtalk.client import Client, DaemonError
from crabtalk.client.describe import printable
from crabtalk.config.home import Home
from crabtalk.protocol import pb

if TYPE_CHECKING:
    from crabtalk.hub import HubContext


@click.group()
def hub() -> None:
    """Find, install and remove packages of skills, agents and tools."""


@hub.command()
@click.argument("query", nargs=-1)
@json_array_option
def search(query: tuple[str, ...], as_json: bool) -> None:
    """List the hub's packages that have all these words."""
    from crabtalk.hub import catalog

    with _hub_context() as context:
        found = run_async(catalog.search(context, " ".join(query)))
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        rows = [(each.name, "yes" if each.installed else "", each.description) for each in found]
        print_table(("PACKAGE", "INSTALLED", "DESCRIPTION"), rows)
    else:
        click.echo("No package matches.")


@hub.command("list")
@json_array_option
def list_installed(as_json: bool) -> None:
    """List the installed packages."""
    with _hub_context() as context:
        abouts = {package.id: package.manifest.package for package in context.config.packages}
    if as_json:
        listed = abouts.items()
        print_json(
            [{"name": n, "commit": a.commit, "description": a.description} for n, a in listed]
        )
    elif abouts:
        rows = [(name, about.commit[:12], about.description) for name, about in abouts.items()]
        print_table(("PACKAGE", "COMMIT", "DESCRIPTION"), rows)
    else:
        click.echo("No package is installed.")


@hub.command("install")
@click.argument("package", metavar="SCOPE/NAME")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@click.option("--force", is_flag=True, help="Replace it if it is installed.")
@click.option("--branch", default="", help="Use this branch of the hub.")
@click.option("--path", default="", metavar="DIR", help="Use this folder in place of the hub.")
@click.option("--unsandboxed", is_flag=True, help="Let its set-up do all that you can.")
def pull(package: str, yes: bool, force: bool, branch: str, path: str, unsandboxed: bool) -> None:
    """Install a package, after showing what it would add and run."""
    from crabtalk.hub import store

    async def install(context: "HubContext") -> None:
        task = asyncio.current_task()
        assert task
        install_request = store.InstallRequest(package, branch, path, not unsandboxed)
        async with store.prepared(context, install_request) as prepared:
            click.echo(printable(prepared.plan.text))
            if not (yes or _agrees()):
                raise CliError("Nothing was installed.")
            for number in (signal.SIGTERM, signal.SIGHUP):
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
            try:
                await prepared.install()
            except asyncio.CancelledError:
                raise CliError("Interrupted. Nothing was installed.", 130) from None
        await _tell_the_daemon()

    with _hub_context() as context:
        if store.is_installed(context.home, package) and not force:
            return click.echo(f"{package} is installed. `--force` takes the hub's latest.")
        run_async(install(context))
    return click.echo(f"Installed {package}.")


@hub.command()
@click.argument("package", metavar="SCOPE/NAME")
def rm(package: str) -> None:
    """Remove a package, with its source and its commands."""
    from crabtalk.hub.store import remove

    with _hub_context() as context:
        remove(context, package)
    run_async(_tell_the_daemon())
    click.echo(f"Removed {package}.")


@contextmanager
def _hub_context() -> Iterator["HubContext"]:
    from crabllm import ConfigError
    from crabtalk.config.load import load_config
    from crabtalk.hub import HubContext, HubError

    try:
        home = Home()
        yield HubContext(home, load_config(home, os.environ), os.environ, _report)
    except HubError as error:
        raise CliError(printable(str(error)), error.exit_code) from None
    except (ConfigError, OSError) as error:
        raise CliError(printable(str(error)), 2 if isinstance(error, ConfigError) else 1) from None


def _report(kind: str, text: str) -> None:
    text = f"Warning: {text}" if kind == "warning" else text
    click.echo(printable(text), err=True, nl=kind != "output")


def _agrees() -> bool:
    if not sys.stdin.isatty():
        raise CliError("Nothing was installed. Run this in a terminal, or add --yes.", 2)
    # asyncio's handler would put Ctrl+C off until the question has been answered.
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return click.confirm("Install it?", err=True)
    finally:
        signal.signal(signal.SIGINT, usual)


async def _tell_the_daemon() -> None:
    """Any request makes it look at the settings again."""
    with suppress(DaemonError):
        await Client(start=False).request(ping=pb.Ping())
