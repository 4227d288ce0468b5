"""When something is due. Instants are seconds since the epoch."""

from datetime import datetime, tzinfo
from itertools import pairwise
from typing import Protocol

from msgspec import Struct

from crabtalk.config.times import seconds_in

EXAMPLES = (
    "Write five cron fields (`0 8 * * 1-5`), six with seconds first, `every 30m`, "
    "`in 2 hours`, or a time (`2030-01-31T09:00`)."
)
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Timetable(Protocol):
    """The instants at which something is due."""

    def after(self, instant: float) -> float | None:
        """Always later than `instant`."""


class At(Struct, frozen=True):
    """Due once."""

    instant: float

    def after(self, instant: float) -> float | None:
        return self.instant if self.instant > instant else None


class Every(Struct, frozen=True):
    """Due at a fixed interval of elapsed time, whatever daylight saving does to the clocks."""

    seconds: int
    start: int = 0

    def after(self, instant: float) -> float | None:
        return self.start + ((instant - self.start) // self.seconds + 1) * self.seconds


class Cron(Struct, frozen=True):
    """Due when five or six cron fields match the time in a zone."""

    fields: str
    zone: tzinfo

    def after(self, instant: float) -> float | None:
        from cronsim import CronSim

        # cronsim gives a fixed time its one run on the day of a change only with five fields.
        first, *rest = self.fields.split()
        fixed = len(rest) == 5 and first.isascii() and first.isdigit() and int(first) < 60
        fields, second = (" ".join(rest), int(first)) if fixed else (self.fields, 0)
        times = CronSim(fields, datetime.fromtimestamp(instant - second, self.zone))
        # From inside a repeated hour, its first answer may be the time that has already been.
        instants = (time.timestamp() + second for time in times)
        return next((due for due in instants if due > instant), None)


def parse(text: str, zone: tzinfo, start: float) -> Timetable:
    """`in` and `every` count from `start`. Raises `ValueError`."""
    from cronsim import CronSimError

    text = " ".join(text.split())
    word, _, rest = text.partition(" ")
    if word.lower() == "in":
        return At(round(start + seconds_in(rest)))
    try:
        if word.lower() == "every":
            return Every(round(seconds_in(rest)), int(start))
        if word[:4].isdigit() and ":" in text:
            time = datetime.fromisoformat(text)
            return At(time.replace(tzinfo=time.tzinfo or zone).timestamp())
        cron = Cron(NICKNAMES.get(text, text), zone)
        cron.after(start)
    except (CronSimError, ValueError, OverflowError) as error:
        why = f" ({str(error).lower()})" if isinstance(error, CronSimError) else ""
        raise ValueError(f"{text[:80]!r} is not a schedule{why}. {EXAMPLES}") from None
    return cron


def shortest_gap(timetable: Timetable, start: float) -> float:
    """Among its next runs."""
    times = [start]
    while len(times) < 64 and (due := timetable.after(times[-1])):
        times.append(due)
    return min((b - a for a, b in pairwise(times[1:])), default=float("inf"))
