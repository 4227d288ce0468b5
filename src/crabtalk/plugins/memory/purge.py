"""Erase a memory entry, with its text wherever else that has gone."""

import asyncio
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crabllm import Message
from crabllm.text import decode
from crabtalk.plugins.memory.conversations import Conversations
from crabtalk.plugins.memory.folders import OWNER
from crabtalk.plugins.memory.mentions import Mentions, saved_by
from crabtalk.plugins.memory.store import Memory
from crabtalk.sdk import Erasure, Host
from crabtalk.sessions.log import read_lines
from crabtalk.sessions.records import Accepted, MessageAdded
from crabtalk.sessions.store import SessionStore
from crabtalk.sessions.traces import drop_lines, typed_part


@dataclass(frozen=True)
class PurgeReport:
    """What the person is told afterwards."""

    sessions: list[int]
    """Those whose own files still hold the entry."""
    notes: list[str]
    """Where else the text may still be, and what to do about it."""


async def purge(
    host: Host, memory: Memory, conversations: Conversations, scope: str, name: str
) -> PurgeReport | None:
    """None if there is no such entry."""
    versions = await memory.every_version(scope, name)
    if not versions:
        erased = await memory.forget(scope, name, purge=True)
        return PurgeReport([], []) if erased else None
    mentions = Mentions(scope, versions)
    holders = await _sessions_that_knew(host.sessions, mentions)

    def covers(session: int, text: str) -> bool:
        return mentions.may_be_in(text) if session in holders else mentions.is_quoted_in(text)

    messages = [message for found in holders.values() for message in found.values()]
    typed = [typed_part(message.text) for message in messages if message.role == "user"]
    typed = list(filter(None, typed))
    notes = await host.erase(Erasure(covers, typed, mentions.may_be_in))
    await asyncio.to_thread(drop_lines, host.home.root / "LEARNING.md", mentions.may_be_in)
    await conversations.withhold(holders)
    await memory.forget(scope, name, purge=True)
    overview = memory.folders.overview
    if overview.is_file() and mentions.is_quoted_in(decode(overview.read_bytes())):
        notes.append(f"{overview} holds the same text. Edit that file.")
    return PurgeReport(sorted(holders), notes)


async def notes_on_saved_entries(memory: Memory, session_files: Iterable[Path]) -> list[str]:
    """Deleting a session leaves the entries that it saved."""
    notes = []
    for scope, name in sorted(await asyncio.to_thread(_saved_in, session_files)):
        if await memory.every_version(scope, name):
            option = "" if scope == OWNER else f" --scope {shlex.quote(scope)}"
            command = f"crabtalk memory forget {shlex.quote(name)} --purge{option}"
            notes.append(f"It saved a memory, which stays. To erase that too: {command}")
    return notes


def _saved_in(session_files: Iterable[Path]) -> set[tuple[str, str]]:
    """The scope and the name of each entry."""
    saved: set[tuple[str, str]] = set()
    for path in session_files:
        scope = OWNER
        with suppress(FileNotFoundError):  # Renamed for its title, so the erasure goes round again.
            for _, record, _ in read_lines(path):
                if isinstance(record, Accepted):
                    scope = record.principal.scope
                elif isinstance(record, MessageAdded):
                    saved.update((scope, name) for name in saved_by(record.message))
    return saved


async def _sessions_that_knew(
    store: SessionStore, mentions: Mentions
) -> dict[int, dict[int, Message]]:
    holders = {}
    for listed in store.listing(-1):
        while info := store.get(listed.id):
            with suppress(FileNotFoundError):  # It has just been renamed for its title.
                messages = await asyncio.to_thread(mentions.messages_in, store.path(info))
                if messages is not None:
                    holders[info.id] = messages
                break
    return holders
