"""`start`, `stop`, `run` and `logs`, for built-in services and for `crabtalk service`."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from crabtalk.cli.common import CliError, run_async
from crabtalk.client.describe import printable
from crabtalk.config.home import Home
from crabtalk.config.names import SERVICES
from crabtalk.services import control
from crabtalk.services.commands import find_command
from crabtalk.services.service import Service, ServiceError

Step = Callable[[Home], None]
MANAGER_DESCRIPTIONS = {
    "systemd": "as a systemd user unit",
    "launchd": "as a launchd agent",
    "none": "in the background, until the machine restarts",
}
force_option = click.option("-f", "--force", is_flag=True, help="If it runs, start it afresh.")
follow_option = click.option("-f", "--follow", is_flag=True, help="Go on showing new lines.")
lines_option = click.option(
    "-n",
    "--lines",
    type=click.IntRange(1, 10_000),
    default=50,
    help="How many lines; 50 by default.",
)


def service_group(
    name: str,
    summary: str,
    run: Callable[..., Coroutine[Any, Any, None] | None],
    *,
    set_up: Step = lambda _: None,
    before_start: Step = lambda _: None,
    flags: Mapping[str, str] = {},
) -> click.Group:
    """The command `crabtalk NAME`. Its name also belongs in `config.names.SERVICES`.

    `run(home, ready, **flags)` is the service. It calls `ready()` once it works; if it is a
    coroutine, a stop cancels it. A crash or exit 1 starts it again, and exit 2 does not.

    `set_up(home)` comes before `start` and `run`. It asks for what is missing, or raises
    `Failure(..., 2)` where there is no terminal to ask in.
    """
    group = click.Group(name, help=summary)
    options = [click.Option([f"--{flag}"], is_flag=True, help=text) for flag, text in flags.items()]

    @group.command("start", params=[*options])
    @force_option
    def start_it(force: bool, **chosen: bool) -> None:
        """Install it as a service, and start it."""
        with _as_cli_error():
            home = Home()
            set_up(home)
            before_start(home)
            given = [f"--{flag}" for flag in flags if chosen[flag.replace("-", "_")]]
            _start(
                Service(home, name), [*control.CRABTALK_COMMAND, name, "run", *given], True, force
            )

    @group.command("run", params=[*options])
    def run_it(**chosen: bool) -> None:
        """Run it in this terminal."""
        with _as_cli_error():
            home = Home()
            set_up(home)
            with Service(home, name).running(os.getpid()) as ready:
                if work := run(home, ready, **chosen):
                    # Forced, since neonize sets logging up when it is imported.
                    form = "%(asctime)s %(levelname)s %(message)s"
                    logging.basicConfig(format=form, level=logging.WARNING, force=True)
                    logging.getLogger("crabtalk").setLevel(logging.INFO)
                    run_async(_until_stopped(work))

    @group.command("stop")
    def stop_it() -> None:
        """Stop it, and remove the service."""
        _stop(name)

    @group.command("logs")
    @lines_option
    @follow_option
    def show_logs(lines: int, follow: bool) -> None:
        """Show the end of its log."""
        _logs(name, lines, follow)

    return group


@click.group()
def service() -> None:
    """Run `crabtalk-NAME run` as a service."""


@service.command()
@click.argument("name")
@force_option
def start(name: str, force: bool) -> None:
    """Install it as a service, and start it."""
    with _as_cli_error():
        chosen = Service(Home(), name)
        if name in SERVICES:
            raise CliError(f"{name} is built in. Run `crabtalk {name} start`.", 2)
        program = find_command(chosen.home, name)
        if not program:
            raise CliError(f"There is no crabtalk-{name} on PATH.", 2)
        _start(chosen, [program, "run"], False, force)


@service.command()
@click.argument("name")
def stop(name: str) -> None:
    """Stop it, and remove the service."""
    _stop(name)


@service.command()
@click.argument("name")
@lines_option
@follow_option
def logs(name: str, lines: int, follow: bool) -> None:
    """Show the end of its log."""
    _logs(name, lines, follow)


@contextmanager
def _as_cli_error() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        raise CliError(printable(str(error)), error.exit_code) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CliError(str(error)) from None
    except Exception as error:
        from crabllm import ConfigError

        if isinstance(error, ConfigError):
            raise CliError(str(error), 2) from None
        raise


def _start(chosen: Service, command: Sequence[str], announces: bool, force: bool) -> None:
    name = chosen.name
    if not control.start(chosen, command, announces=announces, force=force):
        return click.echo(f"{name} is already running. `--force` starts it afresh.")
    status = control.status_of(chosen)
    port = f", on 127.0.0.1:{status.port}" if status.port else ""
    click.echo(f"Started {name} {MANAGER_DESCRIPTIONS[status.manager]} (pid {status.pid}{port}).")
    if status.status != "running":
        click.echo(f"It is not ready yet. See `crabtalk {name} logs`.", err=True)
    return None


def _stop(name: str) -> None:
    with _as_cli_error():
        stopped = control.stop(Service(Home(), name))
    click.echo(f"Stopped {name}." if stopped else f"{name} is not running as a service.")


def _logs(name: str, lines: int, follow: bool) -> None:
    with _as_cli_error():
        chosen = Service(Home(), name)
        if not chosen.log.exists():
            return click.echo(f"{name} has no log yet.", err=True)
        seen = chosen.log.stat().st_size
        click.echo(printable(control.tail(chosen, lines)), nl=False)
        try:
            while follow:
                time.sleep(0.25)
                with suppress(FileNotFoundError), chosen.log.open("rb") as log:
                    log.seek(seen if log.seek(0, os.SEEK_END) >= seen else 0)
                    click.echo(printable(log.read().decode(errors="replace")), nl=False)
                    seen = log.tell()
        except KeyboardInterrupt:
            sys.exit(130)
    return None


async def _until_stopped(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
