"""Erase a session, or a memory entry, from every file that holds its text."""

import asyncio
import shlex
import shutil
import sqlite3
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from crabllm import Message
from crabllm.sqlite import erase_deleted
from crabllm.storage.entries import LedgerEntry
from crabllm.storage.sqlite import SqliteStorage
from crabllm.text import decode
from crabtalk.config import history
from crabtalk.config.home import Home
from crabtalk.config.names import CHANNELS
from crabtalk.daemon.state import Daemon
from crabtalk.daemon.traces import Traces, budget_of, typed_part
from crabtalk.features import proposals
from crabtalk.features.memory.folders import OWNER
from crabtalk.features.memory.mentions import Mentions
from crabtalk.index import words
from crabtalk.sessions.catalog import SessionInfo


@dataclass(frozen=True)
class Erasure:
    """Says which texts must go."""

    covers: Callable[[int, str], bool]
    """Given the session that a stored text belongs to, and the text."""
    typed: Collection[str]
    """Messages, as they may stand in the REPL's history."""
    covers_line: Callable[[str], bool]
    """For a line of a log, which does not say whose it is."""


@dataclass(frozen=True)
class Report:
    """What the person is told afterwards."""

    sessions: list[int]
    notes: list[str]
    """Where the text may still be, and what to do about it."""


async def delete_session(daemon: Daemon, session: int) -> Report:
    """The report lists the deleted sessions: this one and its subagents.

    Their files go last, so that after a failure or a crash the same command finishes the job.
    """
    runtime, store = daemon.runtime, daemon.runtime.store
    while True:
        family, traces = await _stop_family(daemon, runtime.info(session))
        await _erase_sessions(daemon, family.keys(), traces)
        is_busy = not runtime.busy_sessions.isdisjoint(family)
        if not is_busy and all(store.get(id_) == info for id_, info in family.items()):
            break  # Otherwise a message or a title has come meanwhile.
    for info in reversed(family.values()):
        runtime.lanes.drop(info.id)
        store.delete(info)
    await _erase_from_indexes(daemon, family.keys())
    return Report(list(family), await _notes_on_sessions(daemon, family.keys(), traces))


async def purge_memory(daemon: Daemon, scope: str, name: str) -> Report | None:
    """The report lists the sessions whose own files still hold the entry. None if there is none."""
    if not (versions := await daemon.memory.every_version(scope, name)):
        erased = await daemon.memory.forget(scope, name, purge=True)
        return Report([], []) if erased else None
    mentions = Mentions(scope, versions)
    holders = await _sessions_that_knew(daemon, mentions)

    def covers(session: int, text: str) -> bool:
        return mentions.may_be_in(text) if session in holders else mentions.is_quoted_in(text)

    messages = [message for found in holders.values() for message in found.values()]
    typed = [typed_part(message.text) for message in messages if message.role == "user"]
    typed = list(filter(None, typed))
    await _erase_from_shared_stores(daemon, Erasure(covers, typed, mentions.may_be_in))
    await asyncio.to_thread(_drop_lines, daemon.home.root / "LEARNING.md", mentions.may_be_in)
    await daemon.conversations.withhold(holders)
    await daemon.memory.forget(scope, name, purge=True)
    notes = _notes_on_damaged_stores(daemon.home)
    overview = daemon.memory.folders.overview
    if overview.is_file() and mentions.is_quoted_in(decode(overview.read_bytes())):
        notes.append(f"{overview} holds the same text. Edit that file.")
    return Report(sorted(holders), notes)


async def erase_vanished_sessions(daemon: Daemon) -> int:
    """For files that were deleted by hand. Attachments and undo stay, in case one comes back."""
    if vanished := daemon.runtime.store.take_vanished():
        await daemon.runtime.setup.guard.audit.erase(lambda session, _: session in vanished)
        await _erase_from_indexes(daemon, vanished)
    return len(vanished)


async def _erase_sessions(daemon: Daemon, sessions: Collection[int], traces: Traces) -> None:
    """Every place that holds a session's text, besides its own file and the indexes of that."""
    erasure = Erasure(
        covers=lambda session, _: session in sessions,
        typed=traces.typed,
        covers_line=lambda line: not traces.words.isdisjoint(words.of(line)),
    )
    await _erase_from_shared_stores(daemon, erasure)
    for session in sessions:
        await daemon.runtime.release(session)  # Its processes and its temporary folder.
        await asyncio.to_thread(daemon.runtime.setup.guard.undo.erase_session, session)
        await asyncio.to_thread(_remove_output, daemon.home, session)
        await asyncio.to_thread(_remove_proposals, daemon.home, session)


async def _erase_from_shared_stores(daemon: Daemon, erasure: Erasure) -> None:
    home = daemon.home
    await daemon.runtime.setup.guard.audit.erase(erasure.covers)
    await daemon.runtime.post.outbox.erase(erasure.covers)
    await daemon.jobs.runs.erase(erasure.covers)
    await _erase_from_ledger(daemon, erasure)
    await asyncio.to_thread(history.erase, home.history, erasure.typed)
    await asyncio.to_thread(_erase_handled_chat_messages, home)
    for log in home.log.parent.glob("*.log*"):
        await asyncio.to_thread(_drop_lines, log, erasure.covers_line)


async def _erase_from_ledger(daemon: Daemon, erasure: Erasure) -> None:
    """It keeps providers' errors, which may quote the request."""

    def covers(entry: LedgerEntry) -> bool:
        return entry.session.isdecimal() and erasure.covers(int(entry.session), entry.error)

    if isinstance(ledger := daemon.runtime.setup.gateway.storage, SqliteStorage):
        await ledger.erase_errors(covers)


async def _erase_from_indexes(daemon: Daemon, sessions: Collection[int]) -> None:
    daemon.runtime.store.scrub()
    await daemon.conversations.erase(sessions)


async def _stop_family(daemon: Daemon, top: SessionInfo) -> tuple[dict[int, SessionInfo], Traces]:
    """Cancel the turns of a session and of all its subagents, and read their files."""
    store, traces = daemon.runtime.store, Traces()
    family: dict[int, SessionInfo] = {}
    subagents = {info.id: store.path(info) for info in store.listing(-1, via="subagent")}
    budgets = await asyncio.to_thread(_budgets_of, subagents)
    waiting = {top.id}
    while waiting:
        session = waiting.pop()
        if lane := daemon.runtime.lanes.get(session):
            await lane.cancel()
        while info := store.get(session):
            with suppress(FileNotFoundError):  # It has just been renamed for its title.
                await asyncio.to_thread(traces.read, store.path(info))
                family[session] = info
                break
        related = traces.subagents | {id_ for id_ in budgets if budgets[id_] in traces.budgets}
        waiting = {id_ for id_ in related - family.keys() if store.get(id_)}
    return family, traces


def _budgets_of(files: Mapping[int, Path]) -> dict[int, str]:
    budgets = {}
    for session, path in files.items():
        with suppress(FileNotFoundError):
            budgets[session] = budget_of(path)
    return budgets


async def _sessions_that_knew(daemon: Daemon, mentions: Mentions) -> dict[int, dict[int, Message]]:
    store, holders = daemon.runtime.store, {}
    for listed in store.listing(-1):
        while info := store.get(listed.id):
            with suppress(FileNotFoundError):  # It has just been renamed for its title.
                messages = await asyncio.to_thread(mentions.messages_in, store.path(info))
                if messages is not None:
                    holders[info.id] = messages
                break
    return holders


def _remove_output(home: Home, session: int) -> None:
    """Its attachments and long results."""
    with suppress(FileNotFoundError):
        shutil.rmtree(home.output / str(session))


def _remove_proposals(home: Home, session: int) -> None:
    for proposal in proposals.waiting(home):
        if proposal.origin.session == session:
            proposals.reject(proposal)


def _erase_handled_chat_messages(home: Home) -> None:
    """A channel deletes a message once it is handled, but the bytes linger in its database."""
    for path in (home.channels / f"{name}.db" for name in CHANNELS):
        if path.exists():
            try:
                with closing(sqlite3.connect(path)) as db:
                    erase_deleted(db)
            except sqlite3.Error as error:
                raise OSError(f"{path} cannot be erased from ({error})") from error


def _drop_lines(path: Path, must_go: Callable[[str], bool]) -> None:
    """In place, since other processes hold a log open and append to it."""
    with suppress(FileNotFoundError), path.open("r+b") as file:
        lines = file.readlines()
        kept = [line for line in lines if not must_go(line.decode(errors="replace"))]
        if len(kept) < len(lines):
            appended = file.read()
            file.seek(0)
            file.writelines([*kept, appended])
            file.truncate()


async def _notes_on_sessions(
    daemon: Daemon, sessions: Collection[int], traces: Traces
) -> list[str]:
    notes = _notes_on_damaged_stores(daemon.home)
    for scope, name in sorted(traces.memories):
        if await daemon.memory.every_version(scope, name):
            option = "" if scope == OWNER else f" --scope {shlex.quote(scope)}"
            command = f"crabtalk memory forget {shlex.quote(name)} --purge{option}"
            notes.append(f"It saved a memory, which stays. To erase that too: {command}")
    for job in daemon.jobs.listing():
        if job.session in sessions:
            notes.append(f"Job {job.id} ran in it and now cannot: crabtalk cron delete {job.id}")
    return notes


def _notes_on_damaged_stores(home: Home) -> list[str]:
    return [
        f"{path} was set aside as damaged, and may still hold the text. Delete that file."
        for path in sorted(home.root.glob("*.db.damaged-*"))
    ]
