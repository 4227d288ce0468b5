"""Every session's sandboxes, opened when first needed and closed when nothing runs in them.

A session that runs commands turn after turn keeps its sandbox for a moment, since opening one takes
ten times as long as a command. One turn alone is no sign of that, and leaves nothing behind.
"""

import asyncio
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from crabllm.lru import LRUCache
from crabtalk.config.home import Home
from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.sandbox.home import remove_tree
from crabtalk.guard.sandbox.placeholders import Placeholders

if TYPE_CHECKING:
    from crabtalk.guard.sandbox.backends import Backend
    from crabtalk.guard.sandbox.network.authority import Authority
    from crabtalk.guard.sandbox.network.gate import NetworkGate
    from crabtalk.guard.sandbox.sandbox import Sandbox

KEEP_S = 10
MAX_KEPT = 2
"""Few, since each sandbox is five processes."""


class SandboxPool:
    """Gives a session a sandbox that fits its boundary, and reuses one that is still open."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._backends: dict[str, Backend] = {}
        self._choosing = asyncio.Lock()
        self._sandboxes: dict[int, dict[Hashable, Sandbox]] = {}
        self._kept: dict[tuple[int, Hashable], asyncio.TimerHandle] = {}
        """Those that wait for their session's next turn, oldest first, each with its end."""
        self._closing: set[asyncio.Task[None]] = set()
        self._sources_read: dict[int, set[str]] = {}
        self._ran_commands: LRUCache[int, bool] = LRUCache(1000)
        """For each session, whether its last turn did."""
        self._authority: Authority | None = None
        self._placeholders = Placeholders(home.run / "placeholders")

    async def backend(self, wanted: str) -> "Backend":
        from crabtalk.guard.sandbox.backends import choose

        async with self._choosing:
            if wanted not in self._backends:
                self._backends[wanted] = await choose(wanted)
        return self._backends[wanted]

    async def authority(self) -> "Authority":
        """Made when a connection first needs it."""

        def load() -> "Authority":
            from crabtalk.guard.sandbox.network.authority import Authority

            return Authority(self._home.authority_key)

        async with self._choosing:
            self._authority = self._authority or await asyncio.to_thread(load)
        return self._authority

    async def sandbox(
        self,
        session: int,
        backend: "Backend",
        boundary: Boundary,
        gate: "NetworkGate | None" = None,
    ) -> "Sandbox":
        """One call at a time for each session."""
        from crabtalk.guard.sandbox import seatbelt
        from crabtalk.guard.sandbox.sandbox import Sandbox

        writable = boundary.outermost_writable
        places = (boundary.cwd, boundary.home, writable, boundary.user_folders, _hidden(boundary))
        # Seatbelt's profile cannot be changed, and has rules that depend on the hosts.
        network = seatbelt.network_rules(gate) if backend.name == "seatbelt" else ()
        key = (backend.name, places, network)
        self._stop_keeping(session, key)
        sandbox = self._sandboxes.get(session, {}).get(key)
        pending_notices = []
        if sandbox and (not await sandbox.wake(boundary) or sandbox.is_stale):
            self._take_out(session, key)
            await sandbox.aclose()
            pending_notices = sandbox.notices
            sandbox = None
        if sandbox is None:
            sandbox = Sandbox(backend, boundary, self._home.quarantine)
            sandbox.notices = pending_notices
            await sandbox.open(self._placeholders, gate)
            self._sandboxes.setdefault(session, {})[key] = sandbox
        sandbox.is_wanted = True
        return sandbox

    def note_read(self, session: int, source: str) -> None:
        """A background command has read a host or a connection, and its turn is over."""
        self._sources_read.setdefault(session, set()).add(source)

    def take_sources_read(self, session: int) -> set[str]:
        return self._sources_read.pop(session, set())

    def is_likely_needed(self, session: int) -> bool:
        return bool(self._ran_commands.get(session))

    def is_busy(self, session: int) -> bool:
        return any(sandbox.is_busy for sandbox in self._sandboxes.get(session, {}).values())

    async def end_turn(
        self, session: int, turn: int, cancelled: bool, ran_commands: bool
    ) -> list[str]:
        """Returns what the user should be told."""
        is_worth_keeping = ran_commands and self.is_likely_needed(session)
        self._ran_commands.put(session, ran_commands)
        notices = []
        for key, sandbox in list(self._sandboxes.get(session, {}).items()):
            if cancelled:
                await sandbox.end(turn)
            if sandbox.is_busy:
                sandbox.linger()
            elif is_worth_keeping and sandbox.is_wanted and await sandbox.rest():
                self._keep(session, key)
            elif self._take_out(session, key):
                await sandbox.aclose()
            notices += sandbox.notices
            sandbox.notices = []
        return list(dict.fromkeys(notices))

    async def close_session(self, session: int) -> None:
        await self._close_all_of([session])
        for folder in (self._home.temporary, self._home.session_tmp):
            await asyncio.to_thread(remove_tree, folder / str(session))

    async def aclose(self) -> None:
        """Each session's own /tmp stays, for when the session goes on."""
        await self._close_all_of(list(self._sandboxes))
        await asyncio.to_thread(remove_tree, self._home.temporary)

    def _keep(self, session: int, key: Hashable) -> None:
        loop = asyncio.get_running_loop()
        self._kept[session, key] = loop.call_later(KEEP_S, self._begin_closing, session, key)
        if len(self._kept) > MAX_KEPT:
            self._begin_closing(*next(iter(self._kept)))

    def _stop_keeping(self, session: int, key: Hashable) -> None:
        if timer := self._kept.pop((session, key), None):
            timer.cancel()

    def _take_out(self, session: int, key: Hashable) -> "Sandbox | None":
        """Whoever gets the sandbox must close it."""
        self._stop_keeping(session, key)
        sandboxes = self._sandboxes.get(session, {})
        sandbox = sandboxes.pop(key, None)
        if not sandboxes:
            self._sandboxes.pop(session, None)
        return sandbox

    def _begin_closing(self, session: int, key: Hashable) -> None:
        if sandbox := self._take_out(session, key):
            task = asyncio.create_task(sandbox.aclose())
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def _close_all_of(self, sessions: list[int]) -> None:
        for session in sessions:
            for key in list(self._sandboxes.get(session, {})):
                self._begin_closing(session, key)
        await asyncio.shield(asyncio.gather(*self._closing))


def _hidden(boundary: Boundary) -> frozenset[tuple[Path, int]]:
    """With their inodes, since a mount comes off when an editor replaces its file."""
    hidden = set()
    for path, level in boundary.levels.items():
        if level is Level.HIDDEN:
            with suppress(OSError):
                hidden.add((path, path.lstat().st_ino))
    return frozenset(hidden)
