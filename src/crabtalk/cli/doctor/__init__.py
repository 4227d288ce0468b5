"""`crabtalk doctor`. It starts no daemon, except that `--live` needs one for the day's cap."""

import os
import sys

import click

from crabllm import ConfigError
from crabtalk.cli.common import json_array_option, print_json, run_async
from crabtalk.cli.doctor import checks, live
from crabtalk.cli.doctor.checks import Finding, Findings
from crabtalk.client.describe import printable
from crabtalk.config.home import Home
from crabtalk.config.load import Config, load_config
from crabtalk.config.schema import SandboxSettings

SIGNS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "broken": ("✗", "red")}


@click.command()
@click.option(
    "--live",
    "is_live",
    is_flag=True,
    help="Also make one tiny real call, with a tool, to each provider.",
)
@json_array_option
def doctor(is_live: bool, as_json: bool) -> None:
    """Check the whole set-up, and name each mend."""
    findings = run_async(_examine(Home(), is_live, quiet=as_json))
    if as_json:
        print_json([dict(zip(("name", "status", "detail"), f, strict=True)) for f in findings])
    sys.exit(any(status == "broken" for _, status, _ in findings))


async def _examine(home: Home, is_live: bool, quiet: bool) -> list[Finding]:
    config = None
    problem = ""
    findings = []
    try:
        config = load_config(home, os.environ)
    except ConfigError as error:
        problem = str(error)
    all_checks = (
        _settings(config, problem),
        _jobs(home),
        checks.providers(home, config) if config else None,
        live.providers(home, config) if config and is_live else None,
        checks.sandbox(home, config.file.sandbox if config else SandboxSettings()),
        checks.daemon(home, config),
        checks.services(home, config),
        checks.optional_parts(config) if config else None,
        checks.stores(home),
        checks.disk(home),
    )
    for check in filter(None, all_checks):
        async for name, status, detail in check:
            findings.append((name, status, detail))
            sign, colour = SIGNS[status]
            sign = sign if "NO_COLOR" in os.environ else click.style(sign, fg=colour)
            if not quiet:
                click.echo(f"{sign} {name}: {printable(detail)}")
    return findings


async def _settings(config: Config | None, problem: str) -> Findings:
    if not config:
        yield "config", "broken", problem
        return
    if config.model:
        yield "config", "ok", f"valid; the model is {config.model}."
    else:
        yield "config", "warning", "no model is set up. Run `crabtalk` to choose one."
    for warning in (*config.unset, *config.inert):
        yield "config", "warning", warning


async def _jobs(home: Home) -> Findings:
    try:
        from crabtalk.plugins.schedule.cron_file import CronFile
    except ImportError:  # The daemon reports a plug-in that is missing.
        return
    file = CronFile(home.crons)
    file.refresh()
    if file.problem:
        yield "config", "broken", file.problem
