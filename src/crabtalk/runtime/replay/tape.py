"""A session's file, played back as the log of the turns that are rehearsed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crabtalk.sessions.log import SessionLog, read_lines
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
from crabtalk.sessions.transcript import Transcript


@dataclass
class Take:
    """One unbroken run of the loop: a turn, or its part before or after a crash."""

    accepted: Accepted
    terms: RequestSettings
    start: int
    end: int
    ended: Ended | None = None


class Tape(SessionLog):
    """The history is always the recorded one, so that one difference does not cause the next.

    Only the head is today's. Whatever else a turn appends is kept in `written`, to be compared.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.agent = self.transcript.header.agent if self.transcript.header else ""
        self.records = [record for _, record, _ in read_lines(path) if record is not None]
        self.accepted = {r.number: r for r in self.records if isinstance(r, Accepted)}
        self.takes = self._takes()
        self.transcript, self.recorded = Transcript(), Transcript()
        self.written: list[Record] = []
        self._position = 0

    def append(self, *new: Record) -> None:
        for record in new:
            (self.transcript.apply if isinstance(record, Head) else self.written.append)(record)

    def begin(self, take: Take) -> None:
        self.take, self.written = take, []
        for _ in self._play(take.start):
            pass

    @property
    def ahead(self) -> list[Record]:
        """Up to the take's next reply, or else to its end."""
        return self.records[self._position : self._next_reply()]

    @property
    def reply(self) -> MessageAdded | None:
        at = self._next_reply()
        return _as_reply(self.records[at]) if at < self.take.end else None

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
        places = range(self._position, self.take.end)
        return next((at for at in places if _as_reply(self.records[at])), self.take.end)

    def _takes(self) -> list[Take]:
        takes: list[Take] = []
        end = len(self.records)
        for at, record in enumerate(self.records):
            unended = takes[-1] if takes and takes[-1].end == end else None
            match record, self.records[at + 1 : at + 2]:
                case Context(terms=RequestSettings() as terms), [MessageAdded(accepted=int(n))] if (
                    n in self.accepted
                ):
                    takes.append(Take(self.accepted[n], terms, at, end))
                case Resumed(number), _ if unended and unended.accepted.number == number:
                    takes.append(Take(unended.accepted, unended.terms, at, end))
                case Ended(number) as ended, _ if unended and unended.accepted.number == number:
                    unended.ended = ended
                case _:
                    continue
            if unended:
                unended.end = at
        return takes


def _as_reply(record: Record) -> MessageAdded | None:
    return record if isinstance(record, MessageAdded) and record.step else None
