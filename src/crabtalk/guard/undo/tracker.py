"""Follow everything that one turn does to files, by tool or by command."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.runs_later import RUNS_LATER_REASON, RunsLater
from crabtalk.guard.sandbox.change_listener import OpenFiles
from crabtalk.guard.sandbox.inside.rebuildable import is_activation_script, rebuildable_folder_of
from crabtalk.guard.undo.history import UndoHistory
from crabtalk.guard.undo.journal import Change, Journal
from crabtalk.guard.undo.recorder import Recorder
from crabtalk.guard.undo.snapshot import Snapshot
from crabtalk.guard.undo.versions import version_at, versions_below

CLOCK_TICK_NS = 50_000_000

Confirm = Callable[[Path, str], bool]
"""Asks the user whether a command may change a path, and gives the reason for asking."""


class Step(NamedTuple):
    """What is about to happen to one path."""

    path: Path
    old_content: Literal["stays", "overwritten", "removed"]
    brings_content: bool


class ChangeTracker:
    """Keeps one turn's journal. Its methods block, so they are called in a thread."""

    def __init__(
        self,
        history: UndoHistory,
        turn: tuple[int, int],
        boundary: Boundary,
        guarded: RunsLater,
        max_trash_bytes: int,
        confirm: Confirm,
    ) -> None:
        self._history = history
        self._turn = turn
        self._boundary = boundary
        self._guarded = guarded
        self._max_trash_bytes = max_trash_bytes
        self._confirm = confirm
        self._snapshot: Snapshot | None = None
        self._answers: dict[Path | None, bool] = {}
        """What the user has said during this command. None is for files that cannot be kept."""
        self._command_began_ns = 0
        self._sandboxes: list[OpenFiles] = []

    @cached_property
    def _journal(self) -> Journal:
        return self._history.journal(*self._turn)

    @cached_property
    def _recorder(self) -> Recorder:
        return Recorder(self._journal, self._max_trash_bytes)

    def claim_turn(self) -> None:
        """From now on undo stops at this turn, even if it changes nothing."""
        self._journal.create()

    def before_tool_write(self, path: Path) -> None:
        """Raises `OSError` if the file cannot be kept."""
        for folder in reversed(path.parents):
            if not folder.exists():
                self._recorder.before_touch(folder)
        self._recorder.before_write(path)

    def before_command(self) -> None:
        self._answers = {}
        self._command_began_ns = time.time_ns()

    def take_snapshot(self) -> str:
        """For a command that reports nothing. Returns a path that undo cannot cover, if any."""
        if self._snapshot is None:
            levels = self._boundary.levels
            closed = [path for path, level in levels.items() if level is Level.HIDDEN]
            roots = [
                root
                for root in self._boundary.journalled
                if not self._boundary.is_inside_writable(root)
            ]
            if not roots:
                return ""
            self._snapshot = self._history.snapshots.take(self._journal, roots, closed)
        return self._snapshot.unprotected

    def review(self, kind: str, path: Path, destination: Path | None = None) -> bool:
        """Keep what a sandboxed command is about to change. False if it may not go on."""
        steps = [step for step in _steps(kind, path, destination) if self._is_tracked(step.path)]
        for step in steps:
            guarded = self._runs_later(step)
            if guarded and not self._ask(guarded, step.path, RUNS_LATER_REASON):
                return False
            if not (guarded or destination) and self._is_rebuildable_script(step.path):
                return True
        for step in steps:
            try:
                self._record(step)
            except OSError as error:
                reason = f"undo could not take that back: {error.strerror or error}"
                if not self._ask(None, step.path, reason):
                    return False
        return True

    @property
    def is_settled(self) -> bool:
        """Whether `settle` has nothing to do. The event loop may ask."""
        return self._snapshot is None and self._recorder.is_settled

    def settle(self, is_quiet: bool) -> None:
        """Note how the files are now. Whatever changes them from here on is somebody else."""
        snapshot, self._snapshot = self._snapshot, None
        if snapshot:
            self._history.snapshots.compare(self._journal, snapshot)
        if is_quiet:
            self._recorder.settle_and_tidy()
        else:
            self._recorder.settle(self._open_files)

    def changes(self) -> dict[str, Change]:
        """The turn's journal as it now stands, by path.

        It does not wait for the journal's lock, which is held while a large file is copied.
        Copying a dict is one step for the interpreter, so the event loop may call this.
        """
        return self._journal.changes.copy()

    def finish(self, is_quiet: bool) -> None:
        self.settle(is_quiet)
        self._history.note_growth(self._journal.kept_bytes, self._max_trash_bytes)

    def tick(self) -> None:
        """So that what the user saves during a long command is not taken for the command's."""
        self._recorder.settle_earlier(self._open_files)

    def follow(self, open_files: OpenFiles) -> None:
        """This turn can change a file through a server that an earlier one left running."""
        self._sandboxes.append(open_files)
        for path in map(Path, open_files()):
            if self._is_tracked(path) and not self._is_rebuildable(path):
                with suppress(OSError):
                    self._recorder.before_write(path)

    def unfollow(self, open_files: OpenFiles) -> None:
        self._sandboxes.remove(open_files)
        with suppress(OSError):
            self._recorder.settle(self._open_files)

    def _open_files(self) -> set[str]:
        return {path for open_files in tuple(self._sandboxes) for path in open_files()}

    def _is_tracked(self, path: Path) -> bool:
        entry = self._boundary.entry_for(path)
        is_disposable = entry in self._boundary.disposable
        return self._boundary.levels[entry] is Level.WRITE and not is_disposable

    def _is_rebuildable(self, path: Path) -> bool:
        return bool(rebuildable_folder_of(str(path), str(self._boundary.entry_for(path))))

    def _runs_later(self, step: Step) -> Path | None:
        if not step.brings_content or self._is_in_new_environment(step.path):
            return None
        return self._guarded.covering(step.path)

    def _is_rebuildable_script(self, path: Path) -> bool:
        """These are reported only so that they can be guarded."""
        return is_activation_script(str(path)) and self._is_rebuildable(path)

    def _is_in_new_environment(self, path: Path) -> bool:
        """A virtual environment that this command is making needs its activation scripts."""
        if not is_activation_script(str(path)):
            return False
        for file in (path, path.parent.parent / "pyvenv.cfg"):
            with suppress(OSError):
                if file.lstat().st_ctime_ns < self._command_began_ns - CLOCK_TICK_NS:
                    return False
        return True

    def _ask(self, subject: Path | None, path: Path, reason: str) -> bool:
        if subject not in self._answers:
            self._answers[subject] = self._confirm(path, reason)
        return self._answers[subject]

    def _record(self, step: Step) -> None:
        if step.old_content == "overwritten":
            self._recorder.before_write(step.path)
        elif step.old_content == "removed":
            self._recorder.before_remove(step.path)
        else:
            self._recorder.before_touch(step.path)


def _steps(kind: str, path: Path, destination: Path | None) -> Iterator[Step]:
    if destination:
        yield from _moving(path, destination, leaves_cover=kind == "move out")
    elif kind == "write":
        yield Step(path, "overwritten", True)
    elif kind == "remove":
        yield Step(path, "removed", False)
    elif kind in ("make link", "make executable"):
        yield Step(path, "stays", True)
    else:
        yield Step(path, "stays", False)


def _moving(source: Path, destination: Path, leaves_cover: bool) -> Iterator[Step]:
    """Where changes are not reported, a file could be destroyed unseen, so it is copied first."""
    version = version_at(source)
    if version is None or source == destination:
        return
    inside = versions_below(source) if version.is_folder else ()
    for path, entry in ((source, version), *inside):
        yield Step(path, "overwritten" if leaves_cover else "stays", False)
        yield Step(destination / path.relative_to(source), "removed", not entry.is_folder)
