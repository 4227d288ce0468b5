"""`crabtalk --start` and its siblings, and `crabtalk daemon`."""

import os
import sys

import click

from crabtalk.cli.common import CliError, run_async, warn
from crabtalk.cli.service import service_group
from crabtalk.client import Client
from crabtalk.config.home import Home
from crabtalk.services.launch import MISCONFIGURED, READY
from crabtalk.services.service import DAEMON, Ready, Service


def manage(action: str, tcp: bool) -> None:
    if action == "foreground":
        from crabtalk.daemon.main import serve

        serve(Home(), tcp=tcp, report=_report, foreground=True)
    else:
        run_async(_manage(action, tcp))


def _report(outcome: str, message: str) -> None:
    if outcome != READY:
        raise CliError(message, 2 if outcome == MISCONFIGURED else 1)
    click.echo(message, err=True)


async def _manage(action: str, tcp: bool) -> None:
    client = Client()
    if action == "stop":
        click.echo("Stopped the daemon." if await client.stop() else "The daemon is not running.")
        return
    if action == "restart":
        _check_settings(client.home)
        await client.stop()
    if action == "reload":
        await client.reload()
    info = await client.start(tcp=tcp)
    warn(info.warnings)
    if tcp and not info.tcp_port:
        raise CliError("The daemon is running without TCP. Run `crabtalk --restart --tcp`.", 2)
    state = "Started the daemon" if client.launched else "The daemon is running"
    port = f", on 127.0.0.1:{info.tcp_port}" if info.tcp_port else ""
    click.echo(
        "Reloaded the settings." if action == "reload" else f"{state} (pid {info.pid}{port})."
    )


def _check_settings(home: Home) -> None:
    """A daemon that works is not given up for one that could not start."""
    from crabllm import ConfigError
    from crabtalk.config.load import load_config

    try:
        load_config(home, os.environ)
    except ConfigError as error:
        raise CliError(f"{error} The daemon was left as it is.", 2) from None


def _run(home: Home, ready: Ready, tcp: bool) -> None:
    from crabtalk.daemon.main import serve

    def report(outcome: str, message: str) -> None:
        _report(outcome, message)
        ready()

    logged = home.log.exists() and os.path.samestat(os.fstat(sys.stderr.fileno()), home.log.stat())
    serve(home, tcp=tcp, report=report, foreground=not logged)


def _stop_unmanaged_daemon(home: Home) -> None:
    """A daemon that some command started gives its place to the service."""
    _check_settings(home)
    if not Service(home, DAEMON).program.is_held:
        run_async(Client(home.root).stop())


daemon = service_group(
    DAEMON,
    "Keep the daemon running, from each login on.",
    _run,
    before_start=_stop_unmanaged_daemon,
    flags={"tcp": "Listen on a loopback port too."},
)
