"""Once a day, remove what is older than `[retention]` allows."""

import asyncio
import logging
import os
import shutil
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from crabtalk.daemon.state import Daemon
from crabtalk.features.schedule.clock import sleep_until

DAY = 86_400
LETTER_DAYS = 30
log = logging.getLogger(__name__)


async def keep_house(daemon: Daemon) -> None:
    clock = daemon.jobs.clock
    while True:
        for chore in (_output, _checkpoints, _audit, _letters, _sessions):
            try:
                await chore(daemon, clock.now())
            except (OSError, sqlite3.Error) as error:
                log.warning("old %s could not be removed: %s", chore.__name__[1:], error)
        await sleep_until(clock, clock.now() + DAY)


async def _output(daemon: Daemon, now: float) -> None:
    if (days := daemon.config.file.retention.output_days) and daemon.home.output.exists():
        await asyncio.to_thread(_remove_files, daemon.home.output, now - days * DAY)


async def _checkpoints(daemon: Daemon, now: float) -> None:
    if days := daemon.config.file.retention.checkpoint_days:
        await asyncio.to_thread(daemon.runtime.setup.guard.checkpoints.prune, now - days * DAY)


async def _audit(daemon: Daemon, now: float) -> None:
    if days := daemon.config.file.retention.audit_days:
        before = f"{datetime.fromtimestamp(now - days * DAY, UTC):%FT%T}"
        await daemon.runtime.setup.guard.audit.prune(before)


async def _letters(daemon: Daemon, now: float) -> None:
    await daemon.runtime.post.outbox.prune(now - LETTER_DAYS * DAY)


async def _sessions(daemon: Daemon, now: float) -> None:
    """Only those of jobs and subagents. One that a person has spoken in is never removed."""
    runtime, days = daemon.runtime, daemon.config.file.retention.background_session_days
    named = {job.session for job in daemon.jobs.listing()}
    for via in ("job", "subagent") if days and not daemon.jobs.problem else ():
        for info in runtime.store.listing(-1, via=via, unfinished=False):
            in_use = info.id in named or runtime.lanes.get(info.id)
            if info.updated < now - days * DAY and not in_use:
                runtime.store.delete(info)
                shutil.rmtree(daemon.home.output / str(info.id), ignore_errors=True)


def _remove_files(root: Path, before: float) -> None:
    for path in root.glob("*/*"):
        with suppress(FileNotFoundError):
            if path.lstat().st_mtime < before:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
