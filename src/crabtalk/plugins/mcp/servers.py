"""The MCP servers: which there are, and when each is started. This does not import the SDK."""

import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crabtalk.config.names import NAME
from crabtalk.config.schema import McpSettings
from crabtalk.plugins.mcp.entry import ServerEntry, SessionExpired, Unavailable, is_remote
from crabtalk.plugins.mcp.pins import ToolDefinition, ToolPins, identity_of
from crabtalk.plugins.mcp.projects import is_offered_to, project_entries
from crabtalk.sdk import Audience, Host, Output, ToolContext, ToolError

if TYPE_CHECKING:
    from crabtalk.plugins.mcp.connection import Connection

MAX_BACKOFF_S = 60
TOOL_LIST_TTL_S = 300
TOOLS_AWAIT_APPROVAL = "has tools that are new or changed. `crabtalk mcp approve {}` shows them."


class Server:
    """One MCP server: starts it when it is needed, and backs off while it fails."""

    def __init__(self, name: str, entry: ServerEntry, host: Host) -> None:
        self.id = name
        """What commands and files call it. A project's server has the project's mark in it."""
        self.name = entry.settings.name if entry.project else name
        self.entry = entry
        self._host = host
        identity = "command" if entry.kind == "command" else identity_of(entry.settings)
        self.pins = ToolPins(host.home.mcp / f"{name}.json", identity)
        self.problem = ""
        self.predecessor: asyncio.Task[None] | None = None
        """The closing of the server that had this name, which may hold a port or a database."""
        self._connection: Connection | None = None
        self._starting: asyncio.Task[None] | None = None
        self._failures = 0
        self._retry_at = 0.0
        self._listed_at = 0.0
        self._first_use = False
        self._may_restart = False
        self.is_retired = False

    @property
    def is_running(self) -> bool:
        return bool(self._connection and self._connection.is_open)

    @property
    def needs_listing(self) -> bool:
        if self.pins.listed is None:
            return True
        return bool(self._connection and self.is_running and self._connection.tools_changed)

    def start_in_background(self) -> "asyncio.Task[None]":
        """Start it if need be, and list its tools. That goes on whatever becomes of the caller."""
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._prepare())
        return self._starting

    async def ready(self) -> "Connection":
        """The open connection, once the tools are listed. Raises `ToolError`."""
        await asyncio.wait([self.start_in_background()])
        if self.problem or not self._connection or not self.is_running:
            raise self.failure(self.problem or "has stopped.")
        return self._connection

    async def call(
        self, tool: ToolDefinition, arguments: dict[str, Any], context: ToolContext
    ) -> Output:
        try:
            with suppress(SessionExpired):
                return await self._call(tool, arguments, context)
            return await self._call(tool, arguments, context)
        except Unavailable as error:
            raise self.failure(str(error)) from None

    def failure(self, why: str) -> ToolError:
        return ToolError(f"The MCP server {self.name} {why}")

    def reset_backoff(self) -> None:
        """The user has acted, so the next use tries at once."""
        self._failures = 0
        self._retry_at = 0.0
        self._may_restart = not self.is_running

    async def renew(self, reconnect: bool) -> None:
        """The next use lists its tools again, and with `reconnect` in a new session."""
        if reconnect and self._connection:
            await self._connection.aclose()
        self._listed_at = -TOOL_LIST_TTL_S
        self.reset_backoff()

    async def aclose(self) -> None:
        self.is_retired = True
        if self._connection:
            await self._connection.aclose()
        await asyncio.gather(*filter(None, [self._starting, self.predecessor]))

    async def _call(
        self, tool: ToolDefinition, arguments: dict[str, Any], context: ToolContext
    ) -> Output:
        connection = await self.ready()
        if tool.name not in (self.pins.listed or {}):
            raise Unavailable("no longer has that tool. Use find_tools again.")
        if tool not in self.pins.usable:  # It was judged by what was known before this start.
            context.tell(str(self.failure(TOOLS_AWAIT_APPROVAL.format(self.id))))
            raise Unavailable(f"{TOOLS_AWAIT_APPROVAL.format(self.id)} Tell the user.")
        self._first_use = False  # Until now, a server could still be adding to its first list.
        return await connection.call(tool.name, arguments, context)

    async def _prepare(self) -> None:
        try:
            connection = self._connection if self.is_running else None
            connection = connection or await self._start()
            if connection.tools_changed or time.monotonic() > self._listed_at + TOOL_LIST_TTL_S:
                try:
                    tools = await connection.tools()
                except SessionExpired:
                    tools = await (await self._start()).tools()
                self.pins.update(tools, self._first_use)
                self._listed_at = time.monotonic()
            self.problem = ""
            self._failures = 0
        except (Unavailable, OSError) as error:
            self.problem = str(error) if isinstance(error, Unavailable) else f"failed: {error}."
            if time.monotonic() >= self._retry_at:
                pause = min(2 ** min(self._failures, 10) - 1, MAX_BACKOFF_S)
                self._failures = self._failures + 1
                self._retry_at = time.monotonic() + pause

    async def _start(self) -> "Connection":
        if time.monotonic() < self._retry_at:
            raise Unavailable(self.problem)
        settings = self.entry.settings
        old = self._connection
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
        connection: Connection = module.Connection(self.id, self.entry, self._host)
        self._connection = connection
        self._first_use = self.pins.is_new
        self._may_restart = False
        await connection.open()
        return connection


class ServerPool:
    """Every configured MCP server, running or not."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._is_closed = False
        self._servers: dict[str, Server] = {}
        self.from_editors: dict[Path, dict[str, ServerEntry]] = {}
        """By working folder, those that an editor named last."""
        self._closing: dict[str, asyncio.Task[None]] = {}

    def entries(self) -> dict[str, ServerEntry]:
        """Every configured server, disabled ones too."""
        entries: dict[str, ServerEntry] = {}
        for name, server in self._host.config.mcps.items():
            if package := server.package:
                entries[name] = ServerEntry(
                    server.settings, "package", package.id, package.checkout
                )
            else:
                entries[name] = ServerEntry(server.settings, "local", "local")
        entries |= {n: entry for n, entry in self._commands() if n not in entries}
        entries |= project_entries(self._host.home, self._host.environ)
        for named in self.from_editors.values():
            entries |= named
        return entries

    def enabled(self) -> dict[str, Server]:
        """The enabled servers. Any whose settings have changed or gone is stopped."""
        disabled = self._host.config.disabled.mcps
        wanted = {
            name: entry
            for name, entry in self.entries().items()
            if entry.settings.enabled and not {name, entry.settings.name} & set(disabled)
        }
        for name, server in list(self._servers.items()):
            if wanted.get(name) != server.entry:
                self._closing[name] = asyncio.create_task(self._servers.pop(name).aclose())
        for name in wanted.keys() - self._servers.keys():
            self._servers[name] = Server(name, wanted[name], self._host)
            self._servers[name].is_retired = self._is_closed
            self._servers[name].predecessor = self._closing.pop(name, None)
        return {name: self._servers[name] for name in wanted}

    def usable(self, audience: Audience) -> list[Server]:
        agents = self._host.config.agents
        chain = [agents[a] for a in (*audience.lineage, audience.agent) if a in agents]
        by_name: dict[str, Server] = {}
        for server in self.enabled().values():  # The owner's own come first, and keep their names.
            if is_offered_to(server.entry, audience):
                by_name.setdefault(server.name, server)
        return [
            server
            for server in by_name.values()
            if all(server.name in agent.mcps for agent in chain if agent.mcps)
            and not (is_remote(server.entry.settings) and any(agent.local_only for agent in chain))
        ]

    def reload(self) -> None:
        """End the servers that have changed, and let those that failed try again at once."""
        if not self._servers:
            return
        for server in self.enabled().values():
            server.reset_backoff()

    async def aclose(self) -> None:
        """No server starts afterwards, and each one's tools stay as it last listed them."""
        self._is_closed = True
        await asyncio.gather(*(s.aclose() for s in self._servers.values()), *self._closing.values())

    def _commands(self) -> Iterator[tuple[str, ServerEntry]]:
        for path in sorted(self._host.home.run.glob("*.port")):
            if path == self._host.home.port or not NAME.fullmatch(path.stem) or not path.is_file():
                continue
            with suppress(OSError), path.open("rb") as file:
                port = re.fullmatch(rb"\s*([0-9]{1,5})\s*", file.read(100))
                if port and 0 < int(port[1]) < 65_536:
                    settings = McpSettings(url=f"http://127.0.0.1:{int(port[1])}/mcp")
                    yield path.stem, ServerEntry(settings, "command", "command")
