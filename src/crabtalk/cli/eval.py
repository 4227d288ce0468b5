"""`crabtalk eval`."""

import asyncio
import math
import signal
import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from crabllm import ConfigError
from crabtalk.cli.common import CliError, json_option, print_json, print_table, run_async, warn
from crabtalk.client.describe import one_line
from crabtalk.config.home import Home
from crabtalk.evaluation import runner, runs
from crabtalk.evaluation.runs import Result, Run, Score
from crabtalk.evaluation.scratch import RunSetup
from crabtalk.evaluation.tasks import CORE, TaskSet, load_set

DEFAULT_MAX_COST_USD = 5.0
RUN = click.IntRange(1, 10**9)
SCORE_COLUMNS = ("PASSED", "RATE", "TOKENS/SOLVED", "COST/SOLVED", "COST")
set_option = click.option(
    "--set", "name", default=CORE.name, metavar="NAME|DIR", help="The tasks; `core` by default."
)


class EvalGroup(click.Group):
    """A group that reports wrong settings and file errors in one line."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConfigError as error:
            raise CliError(str(error), 2) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise CliError(f"A file could not be used: {error}.") from None


@click.group(cls=EvalGroup, invoke_without_command=True)
@set_option
@click.option("--task", "patterns", multiple=True, metavar="NAME", help="Only this; * is allowed.")
@click.option("--model", default="", help="Any configured model; by default the agent's own.")
@click.option(
    "--max-cost",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="USD",
    help="The most that the run may cost; by default 5, within what is left of day_usd.",
)
@click.option(
    "--max-tokens",
    type=click.IntRange(1, 10**15),
    default=5_000_000,
    metavar="N",
    help="The most tokens that it may use; 5,000,000 by default.",
)
@click.option("--keep", is_flag=True, help="Keep each task's folder and home, to look into.")
@json_option
@click.pass_context
def eval(
    ctx: click.Context,
    /,
    name: str,
    patterns: tuple[str, ...],
    model: str,
    max_cost: float | None,
    max_tokens: int,
    keep: bool,
    as_json: bool,
) -> None:
    """Score a model on a set of tasks, each in a scratch folder and home."""
    if command := ctx.invoked_subcommand:
        if any(ctx.get_parameter_source(p) is ParameterSource.COMMANDLINE for p in ctx.params):
            raise click.UsageError(f"Put the options of `{command}` after it.")
        return
    if max_cost and math.isnan(max_cost):
        raise click.UsageError("--max-cost takes a number of dollars.")
    tasks = load_set(Home(), name, patterns)
    setup = run_async(runner.prepare_run(Home(), tasks, model, keep))
    if not (setup.model and setup.config.gateway.providers):
        raise CliError("No model is set up. Run `crabtalk` to choose one.", 2)
    warn(setup.config.unset)
    run = runner.new_run(setup, tasks)
    limits = runner.RunLimits(
        usd=max_cost or DEFAULT_MAX_COST_USD,
        tokens=max_tokens,
        beyond_day_usd=max_cost is not None,
        beyond_day_tokens=ctx.get_parameter_source("max_tokens") is ParameterSource.COMMANDLINE,
    )
    caps = f"${limits.usd:g} or {max_tokens:,} tokens"
    if setup.config.file.limits.day_usd and not limits.beyond_day_usd:
        caps += ", or at the day's cap"
    click.echo(f"{_title(run)}: {len(run.results)} to run, stopping at {caps}.", err=True)
    interrupted = run_async(_follow(setup, tasks, run, limits))
    if run.id:
        _report(run, as_json)
    if interrupted:
        sys.exit(130)
    sys.exit(0 if all(result.judged for result in run.results) else 1)


async def _follow(setup: RunSetup, tasks: TaskSet, run: Run, limits: runner.RunLimits) -> bool:
    interrupted = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, interrupted.set)
    async for result in runner.run_tasks(setup, tasks, run, limits, interrupted):
        spent = runs.score(run.results).cost_usd
        click.echo(f"{result.outcome:7} {result.task} (${spent:.4f} so far)", err=True)
    return interrupted.is_set()


@eval.command("tasks")
@set_option
@json_option
def list_tasks(name: str, as_json: bool) -> None:
    """List a set's tasks."""
    rows = [(name, task.about) for name, task in load_set(Home(), name).tasks.items()]
    if as_json:
        return print_json([{"name": name, "about": about} for name, about in rows])
    return print_table(("TASK", "ABOUT"), rows)


@eval.command()
@set_option
def check(name: str) -> None:
    """Check a set's files, and that doing nothing fails each task. No model is called."""
    tasks = load_set(Home(), name)
    setup = run_async(runner.prepare_run(Home(), tasks))
    for task_name, task in tasks.tasks.items():
        failure = run_async(runner.idle_failure(setup, task))
        if not failure:
            problem = "an agent that does nothing passes. Add a check of what it must get done."
            raise CliError(f"{tasks.folder / task_name}.toml: {problem}", 2)
        click.echo(f"{task_name}: doing nothing fails, as {one_line(failure, 200)}")


@eval.command("runs")
@json_option
def list_runs(as_json: bool) -> None:
    """List the saved runs."""
    found = []
    for number in runs.saved(Home()):
        try:
            found.append(runs.load(Home(), number))
        except ConfigError as error:
            warn([str(error)])
    if as_json:
        print_json([run.as_object() for run in found])
    elif found:
        _print_runs(found, [runs.score(run.results) for run in found])
    else:
        click.echo("There are no runs. `crabtalk eval` makes one.")


@eval.command()
@click.argument("number", metavar="RUN", type=RUN)
@json_option
def show(number: int, as_json: bool) -> None:
    """Show a saved run."""
    _report(runs.load(Home(), number), as_json)


@eval.command()
@click.argument("numbers", metavar="RUN RUN", type=RUN, nargs=2)
@json_option
def compare(numbers: tuple[int, int], as_json: bool) -> None:
    """Compare two runs, on the tasks that both judged."""
    old, new = (runs.load(Home(), number) for number in numbers)
    found = runs.compare(old, new)
    if as_json:
        return print_json(msgspec.to_builtins(found))
    _print_runs((old, new), found.scores)
    for verb, names in (("Gained", found.gained), ("Lost", found.lost)):
        click.echo(f"{verb} in run {new.id}: {', '.join(names) or 'none'}")
    return warn(found.warnings)


def _report(run: Run, as_json: bool) -> None:
    if as_json:
        return print_json(run.as_object())
    areas: dict[str, list[Result]] = {}
    for result in run.results:
        if result.judged:
            areas.setdefault(result.task.partition("-")[0], []).append(result)
    rows = [(r.task, r.outcome, f"{r.tokens:,}", f"${r.cost_usd:.4f}") for r in run.results]
    print_table(("TASK", "OUTCOME", "TOKENS", "COST"), rows)
    capped = (runner.CAPPED, runner.DAY_CAPPED)
    for result in run.results:
        folder = f"({result.folder})" if result.folder else ""
        note = " ".join(filter(None, [result.reason, folder]))
        if note and (result.seconds or result.reason in capped):
            click.echo(f"  {result.task}: {note}")
    click.echo()
    whole = runs.score(run.results)
    scores = [(area, runs.score(results)) for area, results in areas.items() if len(areas) > 1]
    print_table(("AREA", *SCORE_COLUMNS), [(a, *_cells(s)) for a, s in (*scores, ("all", whole))])
    if whole.errors or whole.skipped:
        click.echo(f"Left out of the rate: {whole.errors} with errors, {whole.skipped} skipped.")
    unpriced = ""
    if whole.tokens and not whole.cost_usd:
        unpriced = " The model is free, or has no known price."
    return click.echo(
        f"Run {run.id}, {_title(run)}: {whole.tokens:,} tokens, ${whole.cost_usd:.4f}.{unpriced}"
    )


def _print_runs(found: Sequence[Run], scores: Sequence[Score]) -> None:
    rows = [
        (run.id, run.at[:10], f"{run.set} v{run.version}", run.model, *_cells(score))
        for run, score in zip(found, scores, strict=True)
    ]
    print_table(("RUN", "DAY", "SET", "MODEL", *SCORE_COLUMNS), rows)


def _title(run: Run) -> str:
    return f"{run.set} v{run.version} on {one_line(run.model, 200)}"


def _cells(score: Score) -> tuple[str, ...]:
    return (
        f"{score.passed}/{score.passed + score.failed}",
        "-" if score.pass_rate is None else f"{score.pass_rate:.0%}",
        f"{score.tokens_per_solved:,}" if score.passed else "-",
        f"${score.cost_per_solved_usd:.4f}" if score.passed else "-",
        f"${score.cost_usd:.4f}",
    )
