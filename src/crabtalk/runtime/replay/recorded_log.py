"""A session's file, played back as the log of the turns that are replayed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crabtalk.sessions.log import SessionLog, read_records
from crabtalk.sessions.records import (
    Accepted,
    Context,
    Ended,
    Head,
    MessageAdded,
    Record,
    RequestSettings,
    Resumed,
)
from crabtalk.sessions.rewind import records_in_force
from crabtalk.sessions.transcript import Transcript


@dataclass
class RecordedRun:
    """One unbroken run of the loop: a turn, or its part before or after a crash."""

    accepted: Accepted
    terms: RequestSettings
    start: int
    end: int
    ended: Ended | None = None


class RecordedLog(SessionLog):
    """A log whose history is always the recorded one, so that one difference causes no other.

    Only the head is today's. Whatever else a turn appends is kept in `written`, to be compared.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.agent = self.transcript.header.agent if self.transcript.header else ""
        self.records = records_in_force(read_records(path))
        self.accepted = {r.number: r for r in self.records if isinstance(r, Accepted)}
        self.runs = self._runs()
        self.transcript, self.recorded = Transcript(), Transcript()
        self.written: list[Record] = []
        self._position = 0

    def append(self, *new: Record) -> None:
        for record in new:
            if isinstance(record, Head):
                self.transcript.apply(record)
            else:
                self.written.append(record)

    def begin(self, run: RecordedRun) -> None:
        self.run, self.written = run, []
        for _ in self._play(run.start):
            pass

    @property
    def ahead(self) -> list[Record]:
        """Up to the run's next reply, or else to its end."""
        return self.records[self._position : self._next_reply()]

    @property
    def reply(self) -> MessageAdded | None:
        at = self._next_reply()
        return _as_reply(self.records[at]) if at < self.run.end else None

    @property
    def ran_out_of_steps(self) -> bool:
        return self.run.ended is not None and self.run.ended.stop == "max_iterations"

    def play(self) -> Iterator[Record]:
        """What is `ahead`, each record just before it takes effect."""
        return self._play(self._next_reply())

    def play_reply(self) -> None:
        for _ in self._play(self._next_reply() + 1):
            pass

    def _play(self, end: int) -> Iterator[Record]:
        for record in self.records[self._position : end]:
            yield record
            self._position += 1
            self.recorded.apply(record)
            if isinstance(record, Head):
                self.transcript.head_is_due = True
            else:
                self.transcript.apply(record)

    def _next_reply(self) -> int:
        places = range(self._position, self.run.end)
        return next((at for at in places if _as_reply(self.records[at])), self.run.end)

    def _runs(self) -> list[RecordedRun]:
        runs: list[RecordedRun] = []
        end = len(self.records)
        for at, record in enumerate(self.records):
            unended = runs[-1] if runs and runs[-1].end == end else None
            match record, self.records[at + 1 : at + 2]:
                case Context(terms=RequestSettings() as terms), [MessageAdded(accepted=int(n))] if (
                    n in self.accepted
                ):
                    runs.append(RecordedRun(self.accepted[n], terms, at, end))
                case Resumed(number), _ if unended and unended.accepted.number == number:
                    runs.append(RecordedRun(unended.accepted, unended.terms, at, end))
                case Ended(number) as ended, _ if unended and unended.accepted.number == number:
                    unended.ended = ended
                case _:
                    continue
            if unended:
                unended.end = at
        return runs


def _as_reply(record: Record) -> MessageAdded | None:
    return record if isinstance(record, MessageAdded) and record.step else None
