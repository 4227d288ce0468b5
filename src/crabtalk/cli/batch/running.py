"""Runs the rows that have no result yet, and shows how far it has come."""

import asyncio
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from crabllm.lru import LRUCache
from crabtalk.cli.batch.files import Result, ResultsFile, RowDigests, Rows
from crabtalk.cli.batch.formats import Row
from crabtalk.cli.run_turn import outcome_of
from crabtalk.client import Client, DaemonError
from crabtalk.client.describe import dollars
from crabtalk.client.tasks import TaskOptions
from crabtalk.client.workflow import Workflow
from crabtalk.protocol import pb

MAX_FAILURES_IN_A_ROW = 10
"""Then the fault is taken to be no row's: a provider is down, or a key is wrong."""
KEPT_CHECKS = 1000


def options_for(row: Row, defaults: TaskOptions) -> TaskOptions:
    options = defaults.copy()
    if row.cwd:
        options["cwd"] = Path(defaults["cwd"], os.path.expanduser(row.cwd))  # noqa: PTH111
    if row.agent:
        options["agent"] = row.agent
    if row.model:
        options["model"] = row.model
    if row.schema is not None:
        options["schema"] = row.schema
    return options


async def check_rows(client: Client, rows: Rows, defaults: TaskOptions) -> None:
    """Have the daemon look at each folder, agent, model and schema, before anything is spent."""
    checked: LRUCache[str, bool] = LRUCache(KEPT_CHECKS)
    for line, row in rows.unfinished():
        terms = json.dumps([row.cwd, row.agent, row.model, row.schema])
        if checked.get(terms):
            continue
        try:
            await client.tasks.check(**options_for(row, defaults))
        except DaemonError as error:
            if error.code >= 500:
                raise
            raise rows.error(line, str(error)) from None
        checked.put(terms, True)


class BatchRun:
    """One run of a batch."""

    def __init__(
        self,
        workflow: Workflow,
        rows: Rows,
        results: ResultsFile,
        digests: RowDigests,
        defaults: TaskOptions,
    ) -> None:
        self.cost_usd = 0.0
        self.stopped_by: pb.BackgroundTask | None = None
        """The task that shows why the batch cannot go on now."""
        self._workflow = workflow
        self._rows = rows
        self._results = results
        self._digests = digests
        self._defaults = defaults
        self._held_failures: list[dict[str, Any]] = []
        """The latest failures, which become results once it is clear that others do not fail."""
        self._new_failures = 0
        """How many of those had not failed before."""
        console = Console(stderr=True)
        self._progress = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}"),
            console=console,
            disable=not console.is_terminal,
        )
        self._bar = self._progress.add_task("", total=rows.total, completed=rows.finished)

    async def run(self, concurrency: int) -> None:
        unfinished = self._rows.unfinished()
        try:
            with self._progress:
                async with asyncio.TaskGroup() as group:
                    for _ in range(concurrency):
                        group.create_task(self._work_through(unfinished))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if not self.stopped_by:
            self._write_held_failures()

    async def _work_through(self, unfinished: Iterator[tuple[int, Row]]) -> None:
        while not self.stopped_by and (found := next(unfinished, None)):
            line, row = found
            options = options_for(row, self._defaults)
            self._digests.note(row)
            try:
                task = await self._workflow.run_alone(row.prompt, key=str(row.id), **options)
            except DaemonError as error:
                if error.code < 500:
                    raise self._rows.error(line, str(error)) from None
                raise DaemonError(error.code, f"{error} The same command goes on.") from None
            self._take(row, task)

    def _take(self, row: Row, task: pb.BackgroundTask) -> None:
        result = {"id": row.id, **outcome_of(task.result)}
        self.cost_usd += task.cost_usd
        if task.state == "paused":
            self.stopped_by = self.stopped_by or task
        elif task.can_go_on and task.result.stop == "error":
            self._held_failures.append(result)
            # Rows that always fail would otherwise stop every run at the same place.
            if task.round == 1:
                self._new_failures += 1
            if self._new_failures >= MAX_FAILURES_IN_A_ROW:
                self.stopped_by = self.stopped_by or task
        else:
            if not self.stopped_by:
                self._write_held_failures()
            self._write(result)
        notes = [dollars(self.cost_usd)]
        if self._rows.failed:
            notes.append(f"{self._rows.failed:,} failed")
        if task.throttled:
            notes.append("slowed down for the provider")
        self._progress.update(
            self._bar, completed=self._rows.finished, description=", ".join(notes)
        )

    def _write_held_failures(self) -> None:
        self._new_failures = 0
        while self._held_failures:
            self._write(self._held_failures.pop(0))

    def _write(self, result: dict[str, Any]) -> None:
        self._results.append(result)
        self._rows.note_result(Result(result["id"], result["stop"]))
