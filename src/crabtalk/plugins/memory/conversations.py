"""Search what was said in past sessions. Their files only grow, so only what is new is read."""

import logging
import os
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, tzinfo
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct, field

from crabtalk.agent.principal import OWNER_SENDER, Principal
from crabtalk.config.atomic import replace_file
from crabtalk.config.home import Home
from crabtalk.index import words
from crabtalk.index.database import IndexDatabase
from crabtalk.index.passages import Index
from crabtalk.sessions import records
from crabtalk.sessions.catalog import SessionInfo
from crabtalk.sessions.records import Accepted, Header, MessageAdded, Record
from crabtalk.sessions.store import SessionStore

PASSAGE_CHARACTERS = 1000
EXCERPT_CHARACTERS = 400
MAX_MESSAGE_CHARACTERS = 200_000
CHECKED_BYTES = 256
UNKNOWN_SCOPE = "unknown"
NO_LIMIT = -1
TALK_WORDS = frozenset(
    """ask asked chat chatted conversation conversations decide decided discuss discussed discussion
    happened mention mentioned said say session sessions speak spoke talk talked talking
    told""".split()  # noqa: SIM905
)
"""In "what did we talk about last Tuesday?" these say nothing of the subject."""
log = logging.getLogger(__name__)


class MessageExcerpt(Struct, frozen=True):
    """A part of a past message, as the index stores it and a search returns it."""

    session: int
    message: int
    """Its place among the session's messages, from 0."""
    role: str
    text: str
    at: str


class Cursor(Struct):
    """How far a file has been read, and what the lines from there on depend on."""

    offset: int = 0
    check: int = 0
    messages: int = 0
    scope: str = UNKNOWN_SCOPE
    at: str = ""
    waiting: dict[int, tuple[str, str]] = field(default_factory=dict)
    """The scope and time of each message that was accepted and has yet to be said."""


class ConversationIndex:
    """The search index of all sessions."""

    def __init__(self, home: Home, store: SessionStore, zone: Callable[[], tzinfo | None]) -> None:
        self._zone = zone
        self._database = IndexDatabase(home.cache / "conversations.db")
        self._withheld = home.root / "withheld.json"
        """For each session, the places of the messages that hold a purged memory."""
        self._store = store

    async def aclose(self) -> None:
        await self._database.aclose()

    async def search(
        self, scope: str, query: str, limit: int
    ) -> list[tuple[SessionInfo, MessageExcerpt]]:
        """The best messages first, each cut to the part that matches."""
        found, all_there = await self._search(scope, query, limit)
        # A session that gets its title at this moment has a new name.
        return found if all_there else (await self._search(scope, query, limit))[0]

    def day_of(self, excerpt: MessageExcerpt, info: SessionInfo) -> date:
        with suppress(ValueError):
            return datetime.fromisoformat(excerpt.at).astimezone(self._zone()).date()
        return datetime.fromtimestamp(info.updated, self._zone()).date()

    async def withhold(self, messages: Mapping[int, Collection[int]]) -> None:
        """Keep these messages of each session out of the index, also when it is rebuilt."""

        def work(_: Index) -> None:  # On the index's thread, so that no search comes between.
            withheld = self._read_withheld()
            for session, places in messages.items():
                withheld.setdefault(session, set()).update(places)
            replace_file(self._withheld, msgspec.json.encode(withheld), 0o600)

        if messages:
            await self._database.run(work)
            await self.erase(messages.keys())

    async def withhold_copies(self, source: int, fork: int, places: Sequence[int]) -> None:
        """`places` has, for each of the fork's messages, the place of the one that it copies."""
        withheld = self._read_withheld().get(source, set())
        if copies := [own for own, place in enumerate(places) if place in withheld]:
            await self.withhold({fork: copies})

    async def erase(self, sessions: Collection[int]) -> None:
        """Leave no trace of them in the index. One that still exists is read anew when needed."""

        def work(index: Index) -> None:
            for session in sessions:
                index.remove(str(session))
            index.scrub()

        await self._database.run(work)

    def _read_withheld(self) -> dict[int, set[int]]:
        try:
            return msgspec.json.decode(self._withheld.read_bytes(), type=dict[int, set[int]])
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError:
            advice = "Restore it, or delete it to let searches find purged memories again"
            raise OSError(f"{self._withheld} is damaged. {advice}") from None

    async def _search(
        self, scope: str, query: str, limit: int
    ) -> tuple[list[tuple[SessionInfo, MessageExcerpt]], bool]:
        sessions = {info.id: info for info in self._store.listing(-1)}
        files = {str(info.id): self._store.path(info) for info in sessions.values()}

        def work(index: Index) -> tuple[list[MessageExcerpt], bool]:
            all_there = _catch_up(index, files, self._read_withheld())
            hits = self._dated_hits(index, scope, query, limit * 5, sessions)
            if hits is None:
                hits = list(_excerpts(index, index.search(scope, words.terms(query), limit * 5)))
            best: dict[tuple[int, int], MessageExcerpt] = {}
            for excerpt in hits:
                best.setdefault((excerpt.session, excerpt.message), excerpt)
            return [
                _matching_part(excerpt, query) for excerpt in list(best.values())[:limit]
            ], all_there

        excerpts, all_there = await self._database.run(work)
        return [(sessions[excerpt.session], excerpt) for excerpt in excerpts], all_there

    def _dated_hits(
        self, index: Index, scope: str, query: str, limit: int, sessions: Mapping[int, SessionInfo]
    ) -> list[MessageExcerpt] | None:
        """What was said on the days that the query names, and then what mentions them.

        None if it names no days, or if nothing was said of its subject on them.
        """
        from crabtalk.plugins.memory.periods import period_in

        period = period_in(query, datetime.now(self._zone()).date())
        if period is None:
            return None
        terms = [
            term for term in words.terms(period.rest, any_word=False) if term not in TALK_WORDS
        ]
        if terms:
            candidates = _excerpts(index, index.search(scope, terms, NO_LIMIT))
        else:
            everything = (_decoded(passage.data) for passage in index.within(scope))
            # How each conversation opened says most about it.
            candidates = iter(sorted(everything, key=lambda e: (e.message, -e.session)))
        said_then: list[MessageExcerpt] = []
        mentions: list[MessageExcerpt] = []
        for excerpt in candidates:
            if period.first <= self.day_of(excerpt, sessions[excerpt.session]) <= period.last:
                said_then.append(excerpt)
                if len(said_then) == limit:
                    break
            elif period.phrase in excerpt.text.lower():
                mentions.append(excerpt)
        if terms and not said_then:
            return None
        return [*said_then, *mentions][:limit]


def _excerpts(index: Index, passages: Iterable[int]) -> Iterator[MessageExcerpt]:
    return (_decoded(index.get(passage).data) for passage in passages)


def _decoded(data: bytes) -> MessageExcerpt:
    return msgspec.json.decode(data, type=MessageExcerpt)


def _matching_part(excerpt: MessageExcerpt, query: str) -> MessageExcerpt:
    text = words.best_chunk(words.chunks(excerpt.text, EXCERPT_CHARACTERS), query)
    return msgspec.structs.replace(excerpt, text=text)


def _catch_up(index: Index, files: dict[str, Path], withheld: dict[int, set[int]]) -> bool:
    """False if a file was missing."""
    stamps = index.stamps()
    all_there = True
    for source in stamps.keys() - files.keys():
        index.remove(source)
    for source, path in files.items():
        cursor = msgspec.json.decode(stamps.get(source, "{}"), type=Cursor)
        try:
            if not index.closing and path.stat().st_size != cursor.offset:
                with path.open("rb") as file:
                    _index_new_lines(index, source, file, cursor, withheld.get(int(source), set()))
        except FileNotFoundError:
            index.remove(source)
            all_there = False
        except OSError as error:
            log.warning("%s cannot be searched: %s", path, error)
    return all_there


def _index_new_lines(
    index: Index, source: str, file: BinaryIO, cursor: Cursor, withheld: set[int]
) -> None:
    if _checksum(file, cursor.offset) != cursor.check:
        index.remove(source)
        cursor = Cursor()
    file.seek(cursor.offset)
    for line in file:
        try:
            record = records.decode(line.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            if not line.endswith(b"\n"):
                break  # It is still being written.
            record = None
        cursor.offset += len(line)
        _index_record(index, source, record, cursor, withheld)
    cursor.check = _checksum(file, cursor.offset)
    index.stamp(source, msgspec.json.encode(cursor).decode())


def _index_record(
    index: Index, source: str, record: Record | None, cursor: Cursor, withheld: set[int]
) -> None:
    match record:
        case Header() if cursor.scope == UNKNOWN_SCOPE:
            sender = record.created_by or OWNER_SENDER
            cursor.scope = Principal(sender=sender, owner=sender == OWNER_SENDER).scope
            cursor.at = record.created_at
        case Accepted():
            cursor.waiting[record.number] = (record.principal.scope, record.at)
        case MessageAdded(message=message):
            if record.accepted is not None:
                cursor.scope, cursor.at = cursor.waiting.pop(
                    record.accepted, (UNKNOWN_SCOPE, cursor.at)
                )
            # Not tool results: they would bring back what was recalled and since forgotten.
            is_spoken = message.role in ("user", "assistant") and bool(message.text)
            if is_spoken and cursor.messages not in withheld:
                text = words.head_and_tail(message.text, MAX_MESSAGE_CHARACTERS)
                for part in words.chunks(text, PASSAGE_CHARACTERS):
                    excerpt = MessageExcerpt(
                        int(source), cursor.messages, message.role, part, cursor.at
                    )
                    index.add(cursor.scope, source, msgspec.json.encode(excerpt), body=part)
            cursor.messages += 1


def _checksum(file: BinaryIO, offset: int) -> int:
    """A checksum of the bytes before `offset`, to notice a file that was cut or edited."""
    start = max(offset - CHECKED_BYTES, 0)
    return zlib.crc32(os.pread(file.fileno(), offset - start, start))
