"""Show how a download is going, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from crabllm.providers.local.download import ProgressCallback


@contextmanager
def progress() -> Iterator[ProgressCallback]:
    """A bar on a terminal, and elsewhere a line for each tenth."""
    if not sys.stderr.isatty():
        yield _in_lines()
        return
    from rich import progress as bars
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner

    columns = (bars.DownloadColumn(), bars.TransferSpeedColumn(), bars.TimeRemainingColumn())
    measured = bars.Progress("{task.description}", bars.BarColumn(), *columns)
    current = ""
    with Live(console=Console(stderr=True), transient=True, redirect_stdout=False) as live:

        def report(doing: str, done: int, total: int | None) -> None:
            nonlocal current
            if doing != current:
                current = doing
                for task in measured.task_ids:
                    measured.remove_task(task)
                measured.add_task(doing, completed=done, total=total)
                live.update(measured if total else Spinner("dots", doing))
            measured.update(measured.task_ids[0], completed=done)

        yield report


def _in_lines() -> ProgressCallback:
    last = ""

    def report(doing: str, done: int, total: int | None) -> None:
        nonlocal last
        line = f"{doing}: {done * 10 // total * 10}%" if total else f"{doing}..."
        if line != last:
            click.echo(line, err=True)
            last = line

    return report
