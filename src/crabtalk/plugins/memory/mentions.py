"""Find where a memory entry has left its text in conversations, so that a purge can erase it."""

import html
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from crabllm import Message
from crabtalk.index import words
from crabtalk.plugins.memory.entry import Entry, identity
from crabtalk.sdk.arguments import parse_object
from crabtalk.sdk.tools import unwrapped
from crabtalk.sessions.log import read_lines
from crabtalk.sessions.records import Accepted, MessageAdded

SHORTEST_QUOTE = 8
"""A shorter text, such as "blue", turns up in conversations that never knew the entry."""


class Mentions:
    """Recognises the versions of one entry in other texts."""

    def __init__(self, scope: str, versions: Sequence[Entry]) -> None:
        self._scope = scope
        self._names = {identity(entry.name) for entry in versions}
        self._tags = {_in_json(f'<memory name="{html.escape(e.name)}"') for e in versions}
        contents = [e.content.casefold() for e in versions if len(e.content) >= SHORTEST_QUOTE]
        self._quotes = {*contents, *map(_in_json, contents)}
        self._words: set[str] = set()
        for entry in versions:
            everything = words.of(entry.content)
            self._words |= words.telling(everything) or everything

    def is_quoted_in(self, text: str) -> bool:
        folded = text.casefold()
        return any(quote in folded for quote in self._quotes)

    def may_be_in(self, text: str) -> bool:
        """For a session that knew the entry, where anybody may have put it in other words."""
        return self.is_quoted_in(text) or not self._words.isdisjoint(words.of(text))

    def messages_in(self, session: Path) -> dict[int, Message] | None:
        """By their place, the messages that may hold it. None if the session never knew it."""
        said: list[Message] = []
        is_in_scope = is_named = is_quoted = False
        for line, record, _ in read_lines(session):
            text = line.decode(errors="replace")
            is_quoted = is_quoted or self.is_quoted_in(text)
            is_named = is_named or any(tag in text for tag in self._tags)
            if isinstance(record, Accepted):
                is_in_scope = is_in_scope or record.principal.scope == self._scope
            elif isinstance(record, MessageAdded):
                said.append(record.message)
                is_named = is_named or not self._names.isdisjoint(saved_by(record.message))
        if not (is_quoted or (is_named and is_in_scope)):
            return None
        return {
            place: message for place, message in enumerate(said) if self.may_be_in(message.text)
        }


def saved_by(message: Message) -> list[str]:
    """The entries that a model's message saves."""
    names = []
    for call in message.calls:
        with suppress(ValueError):
            if (inner := unwrapped(call)).name == "remember":
                names.append(identity(str(parse_object(inner.arguments).get("name", ""))))
    return names


def _in_json(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
