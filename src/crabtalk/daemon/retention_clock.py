"""The time by which old things are removed. It follows a jump of the clock only after a while."""

import logging
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from crabtalk.config.atomic import replace_file

DAY = 86_400
LARGEST_STEP_S = 3 * DAY
"""More than this between two passes may be a wrong clock, or only a machine that was off."""
PROBATION_S = 2 * DAY
"""A clock that has jumped is believed once it has gone on from there for this long."""
log = logging.getLogger(__name__)


class ClockReadings(Struct):
    """What the clock said at earlier passes."""

    trusted: float
    after_jump: float | None = None


class RetentionClock:
    """Keeps its readings in a file, since a wrong clock is most often met at a start."""

    def __init__(self, path: Path, last_known: float) -> None:
        """`last_known` is any time at which the home was in use, for when there is no file."""
        self._path = path
        self._readings = ClockReadings(last_known)
        with suppress(OSError, msgspec.DecodeError):
            self._readings = msgspec.json.decode(path.read_bytes(), type=ClockReadings)

    def advance(self, now: float) -> float:
        """Take in what the clock says, and return the latest time that can be believed."""
        trusted, after_jump = self._readings.trusted, self._readings.after_jump
        if after_jump is not None and now >= after_jump + PROBATION_S:
            trusted, after_jump = after_jump, None
        if now <= trusted + LARGEST_STEP_S:
            trusted, after_jump = now, None
        else:
            after_jump = now if after_jump is None else min(after_jump, now)
            log.warning(
                "the clock has jumped %d days since the last housekeeping; in case it is wrong, "
                "removal of what that has made old is put off for %d days",
                (now - trusted) // DAY,
                PROBATION_S // DAY,
            )
        self._readings = ClockReadings(trusted, after_jump)
        try:
            replace_file(self._path, msgspec.json.encode(self._readings))
        except OSError as error:  # On a full disk, removal must go on all the more.
            log.warning("%s could not be written: %s", self._path, error)
        return trusted
