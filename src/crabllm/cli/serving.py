"""`crabllm serve`."""

import asyncio
import signal
import sys
from pathlib import Path

import click
import uvloop

from crabllm import process, server
from crabllm.cli.config_file import ConfigFile, warn_of_unknown_names
from crabllm.cli.logs import RedactingFormatter, start_logging
from crabllm.cli.reloading import Reloader
from crabllm.config import GatewayConfig
from crabllm.errors import ConfigError
from crabllm.gateway import Gateway
from crabllm.server.dash import Dashboard

SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run(config: Path | None, bind: str | None, workers: int | None, verbose: int | None) -> None:
    process.allow_many_files()
    process.tune_garbage_collector()
    process.keep_freed_memory()
    logs = start_logging(verbose or 0)
    file = ConfigFile(config, bind, verbose or 0)
    try:
        uvloop.run(_serve(file, workers or 1, verbose or 0, logs))
    except ConfigError as error:
        click.echo(f"crabllm: {file.placed(error)}", err=True)
        raise SystemExit(2) from None


async def _serve(file: ConfigFile, workers: int, verbose: int, logs: RedactingFormatter) -> None:
    process.stop_listing_generators()
    config = file.read()
    if workers > 1 and not config.storage.is_shared:
        raise ConfigError(
            "--workers above 1 needs Redis or Postgres, or each worker would keep budgets and keys "
            "of its own. Give its URL as the `path` under [storage]."
        )
    storage_note = _storage_note(config)
    async with Gateway(config) as gateway:
        logs.gateway = gateway
        reloader = Reloader(file, gateway)
        await server.prepare(gateway)
        warn_of_unknown_names(gateway)
        listener = server.bind(config.listen)
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in SIGNALS:
            loop.add_signal_handler(number, _stop, stop, number)
        models = [name for name in gateway.models if name not in config.aliases]
        counts = f"{len(models)} models, {len(gateway.registry.providers)} providers"
        place = f"{config.listen.rpartition(':')[0]}:{listener.getsockname()[1]}"
        click.echo(f"crabllm listening on {place} ({counts}, {len(config.extensions)} extensions)")
        if storage_note:
            click.echo(storage_note)
        reloading = asyncio.create_task(reloader.run())
        try:
            if workers == 1:
                dashboard = Dashboard(gateway)
                if sys.stdout.isatty():  # A log is no place for a link that signs in.
                    click.echo(f"Dashboard: {dashboard.auth.link(place)}")
                await server.serve(gateway, listener, stop, dashboard=dashboard)
            else:
                from crabllm.cli.workers import Supervisor

                supervisor = Supervisor(config, listener, verbose)
                reloader.readers.append(supervisor.configure)
                await supervisor.run(workers, stop)
        finally:
            reloading.cancel()


def _storage_note(config: GatewayConfig) -> str:
    if config.storage.kind != "sqlite":
        return ""
    if Path(config.storage.path).exists():
        return f"Storage: {config.storage.path}"
    return f"Storage: {config.storage.path} (a new file, with no keys or spending yet)"


def _stop(stop: asyncio.Event, number: int) -> None:
    if stop.is_set():
        raise SystemExit(128 + number)  # Asked twice, it does not wait for the calls under way.
    stop.set()
