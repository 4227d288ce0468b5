"""What is left of a conversation after its rewinds. The file itself keeps every line."""

from collections.abc import Iterable, Sequence

from crabtalk.sessions.records import (
    Accepted,
    Context,
    Identified,
    MessageAdded,
    Record,
    Retracted,
    Rewound,
    Tainted,
    Titled,
)
from crabtalk.sessions.transcript import Transcript

OUTLIVE_A_REWIND = (Identified, Retracted, Tainted, Titled)
"""What was forgotten stays forgotten, and what was untrusted may by now be in the files."""


def records_in_force(records: Iterable[Record]) -> list[Record]:
    kept: list[Record] = []
    for record in records:
        if isinstance(record, Rewound):
            kept = _before_turn(kept, record.number)
        else:
            kept.append(record)
    return kept


def rewound_transcript(whole: Transcript, records: Iterable[Record]) -> Transcript:
    """`whole` is the sum of all the records. What was spent and accepted is taken from it."""
    transcript = Transcript()
    for record in records_in_force(records):
        transcript.apply(record)
    transcript.cost_usd = whole.cost_usd
    transcript.last_number = whole.last_number
    transcript.last = whole.last
    transcript.undelivered = whole.undelivered
    transcript.turns = whole.turns
    transcript.scopes = whole.scopes
    transcript.taint = whole.taint
    transcript.cwd = whole.cwd
    transcript.closed = whole.closed
    transcript.via = whole.via
    return transcript


def rewound_places(records: Sequence[Record]) -> set[int]:
    """Which of the file's messages, counted from 0, have left the conversation."""
    kept = {id(record) for record in records_in_force(records)}
    messages = (record for record in records if isinstance(record, MessageAdded))
    return {place for place, message in enumerate(messages) if id(message) not in kept}


def _before_turn(records: list[Record], number: int) -> list[Record]:
    """A message is accepted some time before it is heard, so it goes wherever it stands."""
    start = _start_of_turn(records, number)
    heard = {record.accepted for record in records[start:] if isinstance(record, MessageAdded)}
    kept: list[Record] = []
    for place, record in enumerate(records):
        if isinstance(record, Accepted):
            if record.number not in heard:
                kept.append(record)
        elif place < start or isinstance(record, OUTLIVE_A_REWIND):
            kept.append(record)
    return kept


def _start_of_turn(records: Sequence[Record], number: int) -> int:
    """Where its message joined the history, or the context in front of that."""
    for place, record in enumerate(records):
        if isinstance(record, MessageAdded) and record.accepted == number:
            return place - 1 if isinstance(records[place - 1], Context) else place
    return len(records)
