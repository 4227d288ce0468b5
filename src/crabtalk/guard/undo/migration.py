"""Turn `checkpoints.db`, which is format 1 of the undo store, into journals."""

import os
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from crabllm import sqlite
from crabtalk.guard.undo.journal import Change, Journal
from crabtalk.guard.undo.versions import Version, is_at, version_at, versions_below, with_digest

CHECKPOINTS = sqlite.Schema(
    [
        """
        CREATE TABLE blobs (digest BLOB PRIMARY KEY, content BLOB);
        CREATE TABLE folders (path BLOB PRIMARY KEY, snapshot BLOB, at REAL);
        CREATE TABLE turns (session, turn, at REAL, opening, changes, PRIMARY KEY (session, turn));
        """
    ],
    loss="the means to undo turns from before the upgrade",
)

State = list[Any] | None
"""A mode, a digest, and the time of change of a file that was too large to have a digest."""
NOT_KEPT = Version(stat.S_IFREG)
"""A file whose content is in no checkpoint. Undo leaves its path as it is, and says so."""


def migrate_checkpoints(database: Path, trash: Path) -> None:
    """The database is removed once every turn has its journal. Raises `OSError`."""
    if not database.exists():
        return
    with (
        closing(sqlite.connect(database, CHECKPOINTS)) as db,
        sqlite.store_errors(database, CHECKPOINTS),
    ):
        for session, turn, at, opening, recorded in db.execute("SELECT * FROM turns").fetchall():
            folder = trash / f"{session}-{turn}"
            if (folder / "1.jsonl").exists():
                continue
            journal = Journal(folder / "1.partial")
            if recorded:
                changes = _finished(db, journal, msgspec.msgpack.decode(recorded))
            else:
                changes = _cut_short(db, journal, msgspec.msgpack.decode(opening))
            journal.write(*_sparing_large_files(list(changes)))
            journal.path.rename(folder / "1.jsonl")
            os.utime(folder, (at, at))
    sqlite.remove(database)


def _finished(db: sqlite3.Connection, journal: Journal, recorded: Any) -> Iterator[Change]:
    for path, (before, after) in recorded["changes"].items():
        yield _change(db, journal, path, before, _version(after), interrupted=False)
    for path in recorded["lost"]:
        after = version_at(Path(os.fsdecode(path)))
        yield Change(os.fsdecode(path), NOT_KEPT, after, settled=True)


def _cut_short(db: sqlite3.Connection, journal: Journal, opening: Any) -> Iterator[Change]:
    """Such a turn has only its first checkpoint, which is compared with the folder as it is now."""
    states = opening["snapshot"]["states"]
    paths = {*states, *opening["singles"]}
    if opening["root"]:
        skipped = {Path(os.fsdecode(path)) for path in opening["snapshot"]["skipped"]}
        present = versions_below(Path(os.fsdecode(opening["root"])), skipped)
        paths |= {bytes(path) for path, _ in present if path not in skipped}
    for key in paths:
        path = Path(os.fsdecode(key))
        if not is_at(_version(states.get(key)), path):
            after = version_at(path)
            after = after and with_digest(after, path)
            yield _change(db, journal, key, states.get(key), after, interrupted=True)


def _sparing_large_files(changes: list[Change]) -> Iterator[Change]:
    """Where a large file was not kept, a new large file may be the same one under another name."""
    has_lost_a_file = any(c.before and c.before.is_file and not c.kept for c in changes)
    for change in changes:
        is_large = change.after and change.after.is_file and not change.after.digest
        if has_lost_a_file and is_large and not change.kept:
            yield msgspec.structs.replace(change, before=NOT_KEPT)
        else:
            yield change


def _change(
    db: sqlite3.Connection,
    journal: Journal,
    path: bytes,
    state: State,
    after: Version | None,
    interrupted: bool,
) -> Change:
    before, kept = _version(state), ""
    if before and before.digest:
        query = "SELECT content FROM blobs WHERE digest = ?"
        (content,) = db.execute(query, (bytes.fromhex(before.digest),)).fetchone()
        if before.is_file:
            file = journal.new_kept_path()
            file.write_bytes(content)
            kept = file.name
        else:
            before = msgspec.structs.replace(before, target=os.fsdecode(content))
    return Change(os.fsdecode(path), before, after, True, interrupted, kept)


def _version(state: State) -> Version | None:
    if state is None:
        return None
    mode, digest, modified_ns = state
    return Version(mode, modified_ns=modified_ns, digest=digest.hex())
