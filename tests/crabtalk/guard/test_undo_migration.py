"""Checkpoints that the release wrote."""

import stat
from contextlib import closing

import msgspec

from crabllm import sqlite
from crabtalk.config.home import Home
from crabtalk.guard.undo.history import UndoHistory
from crabtalk.guard.undo.migration import CHECKPOINTS


def test_a_large_file_that_the_release_saw_renamed_is_not_taken_away(tmp_path):
    """It kept no copy of a large file, and recorded only that the old name was lost."""
    home = Home(tmp_path / "home")
    home.create()
    old, new = tmp_path / "VID_001.mp4", tmp_path / "wedding.mp4"
    new.write_bytes(b"the only copy")
    state = [stat.S_IFREG | stat.S_IMODE(new.stat().st_mode), b"", new.stat().st_mtime_ns]
    recorded = {"changes": {bytes(new): [None, state]}, "lost": [bytes(old)]}
    with closing(sqlite.connect(home.root / "checkpoints.db", CHECKPOINTS)) as db, db:
        db.execute(
            "INSERT INTO turns VALUES (1, 1, 1, NULL, ?)", [msgspec.msgpack.encode(recorded)]
        )

    undone = UndoHistory(home).undo(1, "refuse")
    assert (undone.left, undone.removed) == ([str(old), str(new)], [])
    assert new.read_bytes() == b"the only copy"
