"""Times as people write them. Each function raises `ValueError`, with an example of a good one."""

import re
from datetime import datetime, time, tzinfo

from msgspec import Struct

SECONDS_PER_UNIT = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
ABBREVIATIONS = {"s": "second", "sec": "second", "m": "minute", "min": "minute"}
ABBREVIATIONS |= {"h": "hour", "hr": "hour", "d": "day", "w": "week"}
AMOUNT = re.compile(r"\s*([0-9]{1,7}(?:\.[0-9]{1,3})?|an?\b)?\s*([a-z]+?)s?(?![a-z])")
MAX_DURATION_S = 3653 * 86_400


def seconds_in(text: str) -> float:
    total = 0.0
    rest = text.lower().strip()
    while (match := AMOUNT.match(rest)) and (
        unit := SECONDS_PER_UNIT.get(ABBREVIATIONS.get(match[2], match[2]))
    ):
        total += unit * (1 if match[1] in (None, "a", "an") else float(match[1]))
        rest = rest[match.end() :]
    # `5ms` must not be read as five minutes.
    if rest or not 1 <= total <= MAX_DURATION_S or re.search(r"(?<![a-z])ms\b", text.lower()):
        raise ValueError(
            f"{text[:80]!r} is not a length of time from a second to ten years, "
            "such as `90s`, `30m` or `2 hours`."
        )
    return total


def time_of_day(text: str) -> time:
    match = re.fullmatch(r"\s*([01]?[0-9]|2[0-3]):([0-5][0-9])\s*", text)
    if not match:
        raise ValueError(f"{text[:80]!r} is not a time of day, such as 03:00.")
    return time(int(match[1]), int(match[2]))


def zone_named(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name[:80]!r} is not a time zone, such as Asia/Tokyo or UTC.") from None


def machine_zone() -> str:
    from tzlocal import get_localzone_name

    try:
        return str(zone_named(get_localzone_name() or "UTC"))
    except (KeyError, ValueError):
        raise ValueError(
            'This machine\'s time zone has no name. Set one in [system]: timezone = "Asia/Tokyo"'
        ) from None


class QuietHours(Struct, frozen=True):
    """The hours from `start` up to `end`, over midnight if need be, in which nothing runs."""

    start: time
    end: time
    zone: tzinfo | None = None
    """None is the machine's."""

    @classmethod
    def parse(cls, text: str, zone: tzinfo | None = None) -> "QuietHours":
        try:
            start, end = map(time_of_day, text.split("-"))
            if start != end:
                return cls(start, end, zone)
        except ValueError:
            pass
        raise ValueError(f"{text[:80]!r} are not quiet hours. Write two times: 23:00-07:00.")

    def contains(self, instant: float) -> bool:
        now = datetime.fromtimestamp(instant, self.zone).time()
        if self.start < self.end:
            return self.start <= now < self.end
        return not self.end <= now < self.start
