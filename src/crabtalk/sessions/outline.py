"""A conversation as a list of its turns, for a person to choose one from."""

from collections.abc import Iterable
from dataclasses import dataclass

from crabtalk.sessions.records import Accepted, Ended, MessageAdded, Record
from crabtalk.sessions.rewind import records_in_force
from crabtalk.sessions.traces import typed_part


@dataclass
class TurnOutline:
    """A turn whose message is in the conversation."""

    number: int
    text: str
    """What the person typed."""
    mode: str
    answer: str = ""
    """Empty unless the turn ended as `done`."""


def outline(records: Iterable[Record]) -> list[TurnOutline]:
    """Oldest first. A message that only steered a turn is part of that turn."""
    waiting: dict[int, Accepted] = {}
    turns: list[TurnOutline] = []
    last_reply = ""
    for record in records_in_force(records):
        match record:
            case Accepted() if not record.steers:
                waiting[record.number] = record
            case MessageAdded(accepted=int(number)) if number in waiting:
                accepted = waiting.pop(number)
                text = accepted.typed or typed_part(accepted.text)
                turns.append(TurnOutline(number, text, accepted.mode))
            case MessageAdded(message) if message.role == "assistant":
                last_reply = message.text
            case Ended(number, "done") if turns and turns[-1].number == number:
                turns[-1].answer = last_reply
    return turns
