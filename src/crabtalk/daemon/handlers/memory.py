"""Requests about memory, and the search of past conversations."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from crabtalk.agent.errors import Refused
from crabtalk.config.text import Unreadable
from crabtalk.daemon import erasure
from crabtalk.daemon.state import Daemon
from crabtalk.features.memory.conversations import day_of
from crabtalk.features.memory.entry import MAX_DESCRIPTION, read_entry
from crabtalk.features.memory.folders import OWNER, Folders
from crabtalk.features.memory.store import Found, Stored
from crabtalk.features.memory.tools import DEFAULT_LIMIT
from crabtalk.index.passages import EVERY_SCOPE
from crabtalk.protocol import MAX_FRAME, pb

MAX_HITS = 100
DEFAULT_MESSAGES = 10
MAX_NOTES = 100


async def list_memory(daemon: Daemon, request: pb.ListMemoryMsg) -> pb.MemoryList:
    with _explained():
        found = await daemon.memory.listing(request.scope or OWNER)
    return _page(daemon, found, request.offset)


async def search_memory(daemon: Daemon, request: pb.SearchMemoryMsg) -> pb.MemoryList:
    limit = min(request.limit or daemon.config.file.system.memory.recall_limit, MAX_HITS)
    with _explained():
        found = await daemon.memory.search(
            request.scope or OWNER, request.query, limit or DEFAULT_LIMIT
        )
    if notice := daemon.memory.meaning.take_notice():
        found.notes.insert(0, notice)
    return _page(daemon, found)


async def get_memory(daemon: Daemon, request: pb.GetMemoryMsg) -> pb.MemoryEntry:
    scope, name = _one(request.scope), request.name
    with _explained():
        versions = await daemon.memory.versions(scope, name)
        if path := versions.get(request.version):
            entry = _entry(daemon, Stored(f"{Folders.shelf(scope)}/", read_entry(path)))
            entry.path = str(path)
        elif not request.version and (stored := await daemon.memory.get(scope, name)):
            entry = _entry(daemon, stored)
        else:
            raise await _missing(daemon, scope, name, request.version)
        for number, kept in versions.items():
            at = datetime.fromtimestamp(kept.stat().st_mtime, UTC).isoformat(timespec="seconds")
            entry.versions.add(number=number, kept_at=at)
    return entry


async def forget_memory(daemon: Daemon, request: pb.ForgetMemoryMsg) -> pb.ErasureReport | None:
    scope, name = _one(request.scope), request.name
    with _explained():
        if request.purge:
            report = await erasure.purge_memory(daemon, scope, name)
        else:
            report = erasure.Report([], []) if await daemon.memory.forget(scope, name) else None
        if report is None:
            raise await _missing(daemon, scope, name)
    if not request.report:
        return None
    return pb.ErasureReport(sessions=report.sessions, notes=report.notes)


async def restore_memory(daemon: Daemon, request: pb.RestoreMemoryMsg) -> pb.MemoryEntry:
    scope, name = _one(request.scope), request.name
    with _explained():
        if restored := await daemon.memory.restore(scope, name, request.version):
            return _entry(daemon, restored)
        if request.version:
            raise await _missing(daemon, scope, name, request.version)
    raise Refused(404, f"No earlier version of {name[:200]!r} is kept; nothing to restore.")


async def search_sessions(daemon: Daemon, request: pb.SearchSessionsMsg) -> pb.SessionMatches:
    limit = min(request.limit or DEFAULT_MESSAGES, MAX_HITS)
    with _explained():
        await erasure.erase_vanished_sessions(daemon)
        found = await daemon.conversations.search(request.scope or OWNER, request.query, limit)
    matches = (
        pb.SessionMatch(
            session=info.id,
            title=info.title,
            message=remark.message,
            role=remark.role,
            date=day_of(remark, info),
            excerpt=remark.text,
        )
        for info, remark in found
    )
    return pb.SessionMatches(matches=matches)


def _one(scope: str) -> str:
    if scope == EVERY_SCOPE:
        raise Refused(400, "Name one scope. `crabtalk memory list --all` shows them.")
    return scope or OWNER


async def _missing(daemon: Daemon, scope: str, name: str, version: int = 0) -> Refused:
    kept, shown = list(await daemon.memory.versions(scope, name)), repr(name[:200])
    if version:
        numbers = f"Kept: {kept[0]} to {kept[-1]}." if kept else "None is kept."
        return Refused(404, f"There is no version {version} of {shown}. {numbers}")
    if kept:
        advice = "`memory restore` brings it back, and `memory forget --purge` erases it."
        return Refused(404, f"{shown} was forgotten. {advice}")
    return Refused(404, f"There is no entry named {shown}. `crabtalk memory list` shows them.")


def _page(daemon: Daemon, found: Found, offset: int = 0) -> pb.MemoryList:
    page, room = pb.MemoryList(notes=found.notes[:MAX_NOTES]), MAX_FRAME // 2
    for stored in found.entries[offset:]:
        entry = _entry(daemon, stored)
        room -= entry.ByteSize()
        if room < 0 and page.entries:
            page.more = True
            break
        page.entries.append(entry)
    return page


def _entry(daemon: Daemon, stored: Stored) -> pb.MemoryEntry:
    return pb.MemoryEntry(
        name=stored.entry.name,
        description=stored.entry.description[:MAX_DESCRIPTION],
        content=stored.entry.content,
        scope=Folders.scope_of(stored.key),
        untrusted=stored.entry.untrusted,
        path=str(daemon.memory.folders.root / stored.key),
        score=stored.score,
    )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OSError, Unreadable) as error:
        raise Refused(500, f"Memory cannot be used: {error}") from None
