"""Entries: saved, found, forgotten and restored, each within its scope."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from crabtalk.config.atomic import replace_file
from crabtalk.config.text import Unreadable
from crabtalk.index import words
from crabtalk.index.database import Database
from crabtalk.index.embedder import Embedder
from crabtalk.index.meaning import Meaning
from crabtalk.index.passages import EVERY_SCOPE, Index, Passage
from crabtalk.index.ranking import ranked
from crabtalk.index.vectors import Vector
from crabtalk.plugins.memory import showing
from crabtalk.plugins.memory.entry import Entry, identity, read_entry
from crabtalk.plugins.memory.folders import OWNER, Folders
from crabtalk.plugins.memory.mirror import Mirror, entry_of

T = TypeVar("T")
SEARCH_SECONDS = 15.0
"""How long a search waits for the embedder, which the first time has to be downloaded."""


class Stored(NamedTuple):
    key: str
    entry: Entry
    score: float = 0.0


class Found(NamedTuple):
    entries: list[Stored]
    notes: list[str]
    """That the search was by keyword only, and which files were left out, with the reasons."""


class Memory:
    """`retract` takes a scope, what must leave its prompts, and what only their calls."""

    def __init__(
        self,
        home: Path,
        embedder: Callable[[], Embedder | None],
        retract: Callable[[str, Sequence[str], Sequence[str]], object],
    ) -> None:
        self.folders = Folders(home / "memory")
        self.database = Database(home / "cache" / "memory.db")
        self.meaning = Meaning(self.database, embedder)
        self._retract = retract
        self._mirror: Mirror | None = None
        self._sweeping: asyncio.Task[None] | None = None

    async def aclose(self) -> None:
        if self._sweeping:
            await self._sweeping
        await self.meaning.aclose()
        await self.database.aclose()

    async def open(self, seconds: float) -> None:
        """Bring the index up to date. After `seconds` that goes on in the background."""
        if self.folders.root.exists():
            self._sweeping = asyncio.create_task(self._sweep())
            await asyncio.wait([self._sweeping], timeout=seconds)

    def may_hold_any(self, scope: str) -> bool:
        """Answers without opening the index."""
        return (self.folders.root / Folders.shelf(scope)).exists()

    async def listing(self, scope: str) -> Found:
        def work(mirror: Mirror) -> Found:
            mirror.sweep()
            entries = map(_stored, mirror.index.within(_shelf(scope)))
            by_name = sorted(entries, key=lambda stored: identity(stored.entry.name))
            return Found(by_name, self._problems(mirror, scope))

        return await self._run(work)

    async def get(self, scope: str, name: str) -> Stored | None:
        return await self._run(lambda mirror: next(iter(self._named(mirror, scope, name)), None))

    async def versions(self, scope: str, name: str) -> dict[int, Path]:
        found = await self.get(scope, name)
        named = found.entry.name if found else name
        return await asyncio.to_thread(self.folders.versions, Folders.shelf(scope), named)

    async def every_version(self, scope: str, name: str) -> list[Entry]:
        """The entry as it is, and as it was before it was rewritten or forgotten."""
        found = await self._run(lambda mirror: self._named(mirror, scope, name))
        entries = [stored.entry for stored in found]
        for path in (await self.versions(scope, name)).values():
            with suppress(Unreadable):
                entries.append(await asyncio.to_thread(read_entry, path))
        return entries

    async def search(self, scope: str, query: str, limit: int) -> Found:
        vectors, why = await self._prepare(scope, query, SEARCH_SECONDS, hurry=False)
        found = await self._run(
            partial(self._best, scope, words.terms(query), vectors, limit, False)
        )
        notes = [why and f"Searched by keyword only. {why}", *found.notes]
        return Found(found.entries, list(filter(None, notes)))

    async def relevant(self, scope: str, message: str, limit: int, seconds: float) -> list[Stored]:
        """Entries that probably bear on a message. The embedder gets `seconds`; 0 leaves it out."""
        if not (terms := words.terms(message, any_word=False)):
            return []
        vectors, _ = await self._prepare(scope, message, seconds, hurry=True)
        found = await self._run(partial(self._best, scope, terms, vectors, limit, True))
        if self._sweeping is None or self._sweeping.done():
            self._sweeping = asyncio.create_task(self._sweep())
        return found.entries

    async def save(self, scope: str, entry: Entry) -> bool:
        """Whether it took the place of an earlier version."""

        def work(mirror: Mirror) -> bool:
            old = next(iter(self._named(mirror, scope, entry.name, by_file=False)), None)
            new = replace(entry, other=old.entry.other) if old else entry
            if old and replace(new, untrusted=old.entry.untrusted) == old.entry:
                return False
            key = old.key if old else self.folders.free_key(Folders.shelf(scope), entry.name)
            self._write(mirror, key, old, new.encode())
            return old is not None

        replaced = await self._run(work)
        self.meaning.announce()
        self.meaning.catch_up()
        return replaced

    async def forget(
        self, scope: str, name: str, purge: bool = False, merged: bool = False
    ) -> bool:
        """False if there was nothing to take away. What was `merged` may stay in prompts."""
        gone: list[Entry] = []

        def work(mirror: Mirror) -> None:
            found, shelf = self._named(mirror, scope, name), Folders.shelf(scope)
            named = found[0].entry.name if found else name
            for key, entry, _ in found:
                if not purge:
                    self.folders.keep(key, named, (self.folders.root / key).read_bytes())
                (self.folders.root / key).unlink()
                gone.append(entry)
                mirror.wrote(key)
            for version in self.folders.versions(shelf, named).values() if found or purge else ():
                with suppress(Unreadable):
                    gone.append(read_entry(version))
            if purge:
                self.folders.purge(shelf, named)
                mirror.index.scrub()

        async def everywhere() -> None:
            await self._run(work)
            texts: list[str] = []
            arguments: list[str] = []
            for entry in gone:
                texts += showing.every_form(entry)
                # Else anybody could strike a line from the system prompt: save it, then forget it.
                trusted = scope == OWNER and not entry.untrusted
                (texts if trusted else arguments).extend(showing.bare(entry))
            if gone and not merged:
                self._retract(scope, texts, arguments)

        # Once the file is gone the prompts must follow, even if the caller has left.
        await asyncio.shield(everywhere())
        return bool(gone)

    async def restore(self, scope: str, name: str, version: int = 0) -> Stored | None:
        """Bring back a kept version, by default the newest. What it replaces is kept in turn."""

        def work(mirror: Mirror) -> Stored | None:
            old, shelf = next(iter(self._named(mirror, scope, name)), None), Folders.shelf(scope)
            named = old.entry.name if old else name
            kept = self.folders.versions(shelf, named)
            if (path := kept.get(version or max(kept, default=0))) is None:
                return None
            key = old.key if old else self.folders.former_key(shelf, named, path)
            if not old and not self.folders.is_free(key):
                key = self.folders.free_key(shelf, named)
            self._write(mirror, key, old, path.read_bytes())
            return next(map(_stored, mirror.index.of_source(key)), None)

        restored = await self._run(work)
        self.meaning.catch_up()
        return restored

    async def _run(self, work: Callable[[Mirror], T]) -> T:
        def mirrored(index: Index) -> T:
            if self._mirror is None or self._mirror.index is not index:
                self._mirror = Mirror(self.folders, index)
                self._mirror.sweep()
            return work(self._mirror)

        return await self.database.run(mirrored)

    async def _sweep(self) -> None:
        """What a search in a hurry left out."""
        with suppress(OSError):  # The next search reports it.
            await self._run(Mirror.refresh)

    async def _prepare(
        self, scope: str, query: str, seconds: float, hurry: bool
    ) -> tuple[list[Vector], str]:
        def has_any(mirror: Mirror) -> bool:
            mirror.refresh(hurry)
            return mirror.index.has_any(_shelf(scope))

        if await self._run(has_any) and query.strip() and seconds:
            return await self.meaning.vectors(query, seconds)
        return [], ""

    def _best(
        self,
        scope: str,
        terms: list[str],
        vectors: list[Vector],
        limit: int,
        sure: bool,
        mirror: Mirror,
    ) -> Found:
        for _ in range(3):
            scores = ranked(mirror.index, _shelf(scope), terms, vectors, limit, sure)
            hits = [_stored(mirror.index.get(passage), score) for passage, score in scores.items()]
            if len(fresh := [hit for hit in hits if mirror.check(hit.key)]) == len(hits):
                break
            mirror.sweep()
        return Found(fresh, self._problems(mirror, scope))

    def _named(self, mirror: Mirror, scope: str, name: str, by_file: bool = True) -> list[Stored]:
        """More than one only if a person has copied a file."""
        mirror.refresh()
        index, shelf, label = mirror.index, Folders.shelf(scope), identity(name)
        for passage in index.labelled(shelf, label):
            mirror.check(passage.source)
        found = index.labelled(shelf, label)
        if not found and by_file:
            found = index.of_source(f"{shelf}/{name.removesuffix('.md')}.md")
        return sorted(map(_stored, found), key=lambda stored: (len(stored.key), stored.key))

    def _write(self, mirror: Mirror, key: str, old: Stored | None, data: bytes) -> None:
        path = self.folders.root / key
        if old:
            self.folders.keep(key, old.entry.name, path.read_bytes())
        replace_file(path, data, None if old else 0o600)
        mirror.wrote(key)

    def _problems(self, mirror: Mirror, scope: str) -> list[str]:
        return [
            f"{self.folders.root / key} is left out: {why}"
            for key, why in sorted(mirror.problems.items())
            if scope == EVERY_SCOPE or f"{key}/".startswith(f"{Folders.shelf(scope)}/")
        ]


def _shelf(scope: str) -> str:
    return scope if scope == EVERY_SCOPE else Folders.shelf(scope)


def _stored(passage: Passage, score: float = 0.0) -> Stored:
    return Stored(passage.source, entry_of(passage), score)
