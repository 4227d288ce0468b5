"""The heartbeat: a small turn that goes through `HEARTBEAT.md`, and mostly says nothing."""

import re
from collections import deque
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from crabtalk.config.text import Unreadable, read_text
from crabtalk.config.times import QuietHours, seconds_in, zone_named
from crabtalk.plugins.schedule.runs import RunStore
from crabtalk.sdk import SILENT, Host, Letter, Principal, Submission, is_silent
from crabtalk.sdk.routines import (
    INTERRUPTED,
    Attempt,
    Result,
    Routine,
    result_of,
)
from crabtalk.timing.clock import Clock, sleep_until
from crabtalk.timing.timetable import Every

NAME = "heartbeat"
MIN_GAP_S = 30
MAX_WAKES = 5
WAKE_WINDOW_S = 60
MAX_CHECKLIST_CHARACTERS = 8000
REPEAT_REPORT_AFTER_S = 86_400
"""Silence may mean mended or unchanged, so a report is held back only this long."""
NO_CONTENT = re.compile(r"\s*(#.*|[-*+](\s*\[.?\])?|-{3,})?\s*")
PROMPT = f"""\
This is your heartbeat. Go through the checklist below, and do nothing else. If something needs \
the user's attention, say what in a few lines. If not, reply with {SILENT} alone."""


class Heartbeat:
    """The routine that goes through the checklist, within its own daily budget."""

    def __init__(self, path: Path, host: Host, runs: RunStore, clock: Clock) -> None:
        self._path = path
        self._host = host
        self._runs = runs
        self._clock = clock
        self._wakes: deque[float] = deque(maxlen=MAX_WAKES + 1)
        self._flooded = False
        self._since = clock.now()
        self._began = 0.0

    def routine(self) -> Routine:
        config = self._host.config.file
        settings = config.heartbeat
        zone = config.system.timezone
        quiet = None
        if settings.quiet:
            quiet = QuietHours.parse(settings.quiet, zone_named(zone) if zone else None)
        return Routine(
            name=NAME,
            label="The heartbeat",
            timetable=Every(round(seconds_in(settings.every))),
            work=self._beat,
            quiet=quiet,
            since=self._since,
            deliver=settings.deliver,
            reason_to_skip=self._reason_to_skip,
        )

    def _checklist(self) -> str:
        """Empty if it holds only headings, comments and empty items. Raises `Unreadable`."""
        text = read_text(self._path) if self._path.exists() else ""
        text = re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL).strip()
        return "" if all(map(NO_CONTENT.fullmatch, text.split("\n"))) else text

    def _reason_to_skip(self, by_hand: bool) -> str:
        try:
            if not self._checklist():
                return f"The heartbeat is off. Write what it should check in {self._path}."
        except Unreadable:
            pass  # The run fails, and so says why.
        now = self._clock.now()
        self._wakes.append(now)
        crowded = len(self._wakes) > MAX_WAKES and now - self._wakes[0] < WAKE_WINDOW_S
        self._flooded = by_hand and (self._flooded or crowded)
        if not self._flooded:
            return ""
        return f"It was woken over {MAX_WAKES} times in a minute, and waits for its next time."

    async def _beat(self, attempt: Attempt) -> Result:
        settings = self._host.config.file.heartbeat
        host = self._host
        try:
            checklist = self._checklist()
        except Unreadable as error:
            return Result("failed", f"{self._path}: {error}")
        if len(checklist) > MAX_CHECKLIST_CHARACTERS:
            return Result(
                "failed",
                f"{self._path} is over {MAX_CHECKLIST_CHARACTERS:,} characters. Shorten it.",
            )
        last = _recent_report(attempt.memo, self._clock.now())
        told = f"\n\nYou have already reported this, so do not:\n{last}" if last else ""
        submission = Submission(
            text=f"{PROMPT}\n\n{checklist}{told}",
            principal=Principal(channel=NAME, via="job"),
            new=True,
            model=settings.model,
            allow=settings.allow,
            max_steps=settings.max_steps,
            job=NAME,
            reply_to=settings.deliver,
            key=attempt.run.key,
        )
        if attempt.resumed and not host.was_accepted(submission):
            return INTERRUPTED
        if not attempt.resumed:
            if paused := await self._over_budget():
                return Result("quiet", paused)
            now = self._clock.now()
            await sleep_until(self._clock, min(self._began, now) + MIN_GAP_S)
        self._began = self._clock.now()
        session, ended = await host.run(submission)
        result = result_of(session, ended)
        report = ended.content.strip()[:2000]
        if ended.stop != "done":
            return result
        if is_silent(report) or report == last:
            await host.close_session(session)
            return result
        await host.send(
            Letter(attempt.run.key, settings.deliver, ended.full_text, session, files=ended.files)
        )
        return replace(result, memo=f"{int(attempt.run.due)} {report}")

    async def _over_budget(self) -> str:
        settings = self._host.config.file.heartbeat
        today = _day(self._clock.now())
        runs = await self._runs.history(NAME)
        spent = sum(run.cost_usd for run in runs if _day(run.due) == today)
        if not settings.day_usd or spent < settings.day_usd:
            return ""
        news = (
            f"The heartbeat has spent ${spent:.2f} today, and rests until tomorrow. "
            "Raise [heartbeat] day_usd, or give it a cheaper model."
        )
        await self._host.send(Letter(f"{NAME}-{today}", settings.deliver, news))
        return news


def _recent_report(memo: str, now: float) -> str:
    """The memo is the last report, after its time."""
    at, _, report = memo.partition(" ")
    return report if at.isdecimal() and 0 <= now - int(at) < REPEAT_REPORT_AFTER_S else ""


def _day(instant: float) -> str:
    return f"{datetime.fromtimestamp(instant):%Y-%m-%d}"
