"""Every session's sandboxes, opened when first needed and closed when nothing runs in them."""

import asyncio
import os
import shutil
from collections.abc import Hashable, Mapping
from contextlib import suppress
from pathlib import Path

from crabtalk.config.home import Home
from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.sandbox.backends import Backend, choose
from crabtalk.guard.sandbox.placeholders import Placeholders
from crabtalk.guard.sandbox.room import Room


class Rooms:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._backends: dict[str, Backend] = {}
        self._choosing = asyncio.Lock()
        self._rooms: dict[int, dict[Hashable, Room]] = {}
        self._placeholders = Placeholders(home.run / "placeholders")

    async def backend(self, wanted: str) -> Backend:
        async with self._choosing:
            if wanted not in self._backends:
                self._backends[wanted] = await choose(wanted)
        return self._backends[wanted]

    async def room(
        self,
        session: int,
        backend: Backend,
        boundary: Boundary,
        hosts: tuple[str, ...],
        environ: Mapping[str, str],
    ) -> Room:
        """One call at a time for each session."""
        rooms = self._rooms.setdefault(session, {})
        writable = frozenset(p for p, level in boundary.levels.items() if level is Level.WRITE)
        outside = frozenset(path for path in writable if not boundary.is_inside_writable(path))
        key = (backend.name, boundary.cwd, outside, hosts, boundary.user_folders, _hidden(boundary))
        untold = []
        if key in rooms and rooms[key].is_worn:
            await (worn := rooms.pop(key)).aclose()
            untold = worn.for_the_user
        if key not in rooms:
            room = Room(backend, boundary, self._home.quarantine)
            room.for_the_user = untold
            await room.open(hosts, environ, self._placeholders)
            rooms[key] = room
        rooms[key].is_wanted = True
        return rooms[key]

    def is_busy(self, session: int) -> bool:
        return any(room.is_busy for room in self._rooms.get(session, {}).values())

    async def end_turn(self, session: int, turn: int, cancelled: bool) -> list[str]:
        """Returns what the user should be told."""
        rooms, news = self._rooms.get(session, {}), []
        for key, room in list(rooms.items()):
            if cancelled:
                await room.end(turn)
            if room.is_busy:
                room.linger()
            elif key in rooms:
                await rooms.pop(key).aclose()
            news += room.for_the_user
            room.for_the_user = []
        if not rooms:
            self._rooms.pop(session, None)
        return list(dict.fromkeys(news))

    async def close_session(self, session: int) -> None:
        await asyncio.gather(*(room.aclose() for room in self._rooms.pop(session, {}).values()))
        for folder in (self._home.temporary, self._home.session_tmp):
            await asyncio.to_thread(_remove_tree, folder / str(session))

    async def aclose(self) -> None:
        """Each session's own /tmp stays, for when the session goes on."""
        rooms = [room for rooms in self._rooms.values() for room in rooms.values()]
        self._rooms.clear()
        await asyncio.gather(*(room.aclose() for room in rooms))
        await asyncio.to_thread(_remove_tree, self._home.temporary)


def _hidden(boundary: Boundary) -> frozenset[tuple[Path, int]]:
    """With their inodes, since a mount comes off when an editor replaces its file."""
    hidden = set()
    for path, level in boundary.levels.items():
        if level is Level.HIDDEN:
            with suppress(OSError):
                hidden.add((path, path.lstat().st_ino))
    return frozenset(hidden)


def _remove_tree(root: Path) -> None:
    """Commands leave read-only folders behind, as Go does in its module cache."""
    for parent, folders, _ in os.walk(root):
        for folder in (Path(parent, name) for name in folders):
            with suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)
