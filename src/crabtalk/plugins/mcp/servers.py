"""The MCP servers: which there are, and when each is started. This does not import the SDK."""

import asyncio
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from msgspec import Struct

from crabllm.transport import is_loopback
from crabtalk.config.home import Home
from crabtalk.config.names import NAME
from crabtalk.config.schema import McpSettings
from crabtalk.plugins.mcp.pins import Listed, Pins, identity_of
from crabtalk.sdk import Audience, Host, Output, ToolContext, ToolError

if TYPE_CHECKING:
    from crabtalk.plugins.mcp.connection import Connection

LONGEST_PAUSE = 60
LISTING_KEPT = 300
HELD = "has tools that are new or changed. `crabtalk mcp approve {}` shows them."


class Unavailable(Exception):
    """The message completes the sentence "The MCP server NAME ..."."""


class Expired(Unavailable):
    """The server no longer knows the session, and so has not run the call."""


class Entry(Struct, frozen=True):
    settings: McpSettings
    kind: Literal["local", "package", "command"]
    source: str
    checkout: Path | None = None


def is_remote(settings: McpSettings) -> bool:
    return bool(settings.url) and not is_loopback(urlsplit(settings.url).hostname or "")


class Server:
    def __init__(
        self, name: str, entry: Entry, home: Home, environ: Callable[[], Mapping[str, str]]
    ) -> None:
        self.name, self.entry, self.home, self.environ = name, entry, home, environ
        identity = "command" if entry.kind == "command" else identity_of(entry.settings)
        self.pins = Pins(home.mcp / f"{name}.json", identity)
        self.problem = ""
        self.predecessor: asyncio.Task[None] | None = None
        """The closing of the server that had this name, which may hold a port or a database."""
        self._connection: Connection | None = None
        self._starting: asyncio.Task[None] | None = None
        self._failures, self._retry_at, self._listed_at = 0, 0.0, 0.0
        self._first_use = self.is_retired = self._may_restart = False

    @property
    def is_running(self) -> bool:
        return bool(self._connection and self._connection.is_open)

    @property
    def needs_listing(self) -> bool:
        stale = self.is_running and self._connection and self._connection.tools_changed
        return self.pins.listed is None or bool(stale)

    def preparing(self) -> "asyncio.Task[None]":
        """Start it if need be, and list its tools. That goes on whatever becomes of the caller."""
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._prepare())
        return self._starting

    async def ready(self) -> "Connection":
        """Raises `ToolError`."""
        await asyncio.wait([self.preparing()])
        if self.problem or not self._connection or not self.is_running:
            raise self.failure(self.problem or "has stopped.")
        return self._connection

    async def call(self, tool: Listed, arguments: dict[str, Any], context: ToolContext) -> Output:
        try:
            with suppress(Expired):
                return await self._call(tool, arguments, context)
            return await self._call(tool, arguments, context)
        except Unavailable as error:
            raise self.failure(str(error)) from None

    def failure(self, why: str) -> ToolError:
        return ToolError(f"The MCP server {self.name} {why}")

    def forgive(self) -> None:
        """The user has acted, so the next use tries at once."""
        self._failures, self._retry_at = 0, 0.0
        self._may_restart = not self.is_running

    async def renew(self, reconnect: bool) -> None:
        """The next use lists its tools again, and with `reconnect` in a new session."""
        if reconnect and self._connection:
            await self._connection.aclose()
        self._listed_at = -LISTING_KEPT
        self.forgive()

    async def aclose(self) -> None:
        self.is_retired = True
        if self._connection:
            await self._connection.aclose()
        await asyncio.gather(*filter(None, [self._starting, self.predecessor]))

    async def _call(self, tool: Listed, arguments: dict[str, Any], context: ToolContext) -> Output:
        connection = await self.ready()
        if tool.name not in (self.pins.listed or {}):
            raise Unavailable("no longer has that tool. Use find_tools again.")
        if tool not in self.pins.usable:  # It was judged by what was known before this start.
            context.tell(str(self.failure(HELD.format(self.name))))
            raise Unavailable(f"{HELD.format(self.name)} Tell the user.")
        self._first_use = False  # Until now, a server could still be adding to its first list.
        return await connection.call(tool.name, arguments, context)

    async def _prepare(self) -> None:
        try:
            connection = self._connection if self.is_running else None
            connection = connection or await self._start()
            if connection.tools_changed or time.monotonic() > self._listed_at + LISTING_KEPT:
                try:
                    tools = await connection.tools()
                except Expired:
                    tools = await (await self._start()).tools()
                self.pins.take(tools, self._first_use)
                self._listed_at = time.monotonic()
            self.problem, self._failures = "", 0
        except (Unavailable, OSError) as error:
            self.problem = str(error) if isinstance(error, Unavailable) else f"failed: {error}."
            if time.monotonic() >= self._retry_at:
                pause = min(2 ** min(self._failures, 10) - 1, LONGEST_PAUSE)
                self._failures, self._retry_at = self._failures + 1, time.monotonic() + pause

    async def _start(self) -> "Connection":
        if time.monotonic() < self._retry_at:
            raise Unavailable(self.problem)
        settings, old = self.entry.settings, self._connection
        if old:
            await old.aclose()
            if old.has_opened and not (settings.url or settings.auto_restart or self._may_restart):
                raise Unavailable("has stopped, and auto_restart is off. Run `crabtalk --reload`.")
        if self.predecessor:
            await self.predecessor
        # In a thread, because the SDK takes a second to import.
        module = await asyncio.to_thread(import_module, f"{__package__}.connection")
        if self.is_retired:
            raise Unavailable("was changed or removed. Use find_tools again.")
        connection: Connection = module.Connection(self)
        self._connection, self._first_use = connection, self.pins.is_new
        self._may_restart = False
        await connection.open()
        return connection


class Servers:
    """Every configured MCP server, running or not."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._is_closed = False
        self._servers: dict[str, Server] = {}
        self._closing: dict[str, asyncio.Task[None]] = {}

    def entries(self) -> dict[str, Entry]:
        """Disabled ones too."""
        entries = {
            name: Entry(server.settings, "package", server.package.id, server.package.checkout)
            if server.package
            else Entry(server.settings, "local", "local")
            for name, server in self._host.config.mcps.items()
        }
        return entries | {n: entry for n, entry in self._commands() if n not in entries}

    def enabled(self) -> dict[str, Server]:
        """Ends the servers that are no longer wanted as they are."""
        disabled = self._host.config.disabled.mcps
        wanted = {name: entry for name, entry in self.entries().items() if name not in disabled}
        for name, server in list(self._servers.items()):
            if wanted.get(name) != server.entry:
                self._closing[name] = asyncio.create_task(self._servers.pop(name).aclose())
        for name in wanted.keys() - self._servers.keys():
            self._servers[name] = Server(
                name, wanted[name], self._host.home, self._host.environ_without_secrets
            )
            self._servers[name].is_retired = self._is_closed
            self._servers[name].predecessor = self._closing.pop(name, None)
        return {name: self._servers[name] for name in wanted}

    def usable(self, audience: Audience) -> list[Server]:
        agents = self._host.config.agents
        chain = [agents[a] for a in (*audience.lineage, audience.agent) if a in agents]
        return [
            server
            for server in self.enabled().values()
            if all(server.name in agent.mcps for agent in chain if agent.mcps)
            and not (is_remote(server.entry.settings) and any(agent.local_only for agent in chain))
        ]

    def reconsider(self) -> None:
        """After a reload."""
        for server in self.enabled().values() if self._servers else ():
            server.forgive()

    async def aclose(self) -> None:
        """No server starts afterwards, and each one's tools stay as it last listed them."""
        self._is_closed = True
        await asyncio.gather(*(s.aclose() for s in self._servers.values()), *self._closing.values())

    def _commands(self) -> Iterator[tuple[str, Entry]]:
        for path in sorted(self._host.home.run.glob("*.port")):
            if path == self._host.home.port or not NAME.fullmatch(path.stem) or not path.is_file():
                continue
            with suppress(OSError), path.open("rb") as file:
                port = re.fullmatch(rb"\s*([0-9]{1,5})\s*", file.read(100))
                if port and 0 < int(port[1]) < 65_536:
                    settings = McpSettings(url=f"http://127.0.0.1:{int(port[1])}/mcp")
                    yield path.stem, Entry(settings, "command", "command")
