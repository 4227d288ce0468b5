"""The tools of MCP servers, which `find_tools` finds and `call_tool` runs."""

import asyncio
import hashlib
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

import msgspec

import crabllm
from crabtalk.config.checks import unknown_name
from crabtalk.context.prompt import SMALL_WINDOW_TOKENS
from crabtalk.plugins.mcp.coercion import coerced
from crabtalk.plugins.mcp.pins import ToolDefinition
from crabtalk.plugins.mcp.servers import TOOLS_AWAIT_APPROVAL, Server, ServerPool
from crabtalk.sdk import (
    Access,
    Arguments,
    Audience,
    FoundTools,
    Host,
    Output,
    Plugin,
    Tool,
    ToolContext,
)
from crabtalk.sdk.arguments import parse_object

MAX_NAME_CHARACTERS = 64
MAX_PREFIX_CHARACTERS = 30
FIND_TIMEOUT_S = 15


class Call(Arguments, frozen=True):
    """The arguments of a server's tool, which the server defines."""

    values: dict[str, Any]
    needs: Access

    def access(self, context: ToolContext) -> Access:
        return self.needs

    def plain(self) -> Any:
        return self.values


class McpPlugin(Plugin):
    """Starts MCP servers when their tools are wanted, and offers those as deferred tools."""

    order = 70
    requests = ("list_mcps", "set_local_mcps", "set_editor_mcps", "check_mcp")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.servers = ServerPool(host)

    async def stop(self) -> None:
        await self.servers.aclose()

    def refresh(self, settings_changed: bool) -> None:
        if settings_changed:
            self.servers.reload()

    def warnings(self) -> Iterator[str]:
        agents = self.host.config.agents
        known = self.servers.entries() if any(agent.mcps for agent in agents.values()) else {}
        for name, agent in agents.items():
            for server in agent.mcps:
                if server not in known:
                    yield unknown_name(f"The agent {name}", "MCP server", server, known)

    async def find_tools(self, query: str, context: ToolContext) -> FoundTools:
        usable = self._usable_servers(context.audience)
        words = set(re.findall(r"[\w.-]+", query.lower().replace("__", " ")))
        named = [server for server in usable if server.name.lower() in words]
        starting = {s: s.start_in_background() for s in named or usable if s.needs_listing}
        # A server that failed before is tried again, but is waited for only if it was named.
        if awaited := [task for server, task in starting.items() if named or not server.problem]:
            await asyncio.wait(awaited, timeout=None if named else FIND_TIMEOUT_S)
        notes = []
        for server in usable:
            if server.pins.held:
                notes.append(str(server.failure(TOOLS_AWAIT_APPROVAL.format(server.id))))
                context.tell(notes[-1])
            elif server in starting and server.pins.listed is None:
                notes.append(str(server.failure(server.problem or "is still starting.")))
        tools = [_tool(server, tool) for server in usable for tool in server.pins.usable]
        return FoundTools([tool.spec for tool in tools if _may_use(tool.name, context)], notes)

    async def look_up_tool(self, name: str, context: ToolContext) -> Tool[Any] | None:
        for server in self._usable_servers(context.audience):
            if not name.startswith((f"{_prefix(server.name)}__", f"{server.name}__")):
                continue
            if not _find_tool(name, server):
                await server.ready()
            tool = _find_tool(name, server)
            if tool and _may_use(alias(server.name, tool.name), context):
                return _tool(server, tool)
        return None

    async def turn_context(self, context: ToolContext) -> str:
        named = self.servers.usable(context.audience)
        if not context.audience.is_private:
            named = [server for server in named if _has_shared_tools(server, context.audience)]
        names = ", ".join(server.name for server in named[:50])
        line = f"find_tools has the tools of these MCP servers: {names}."
        if (
            not names
            or context.audience.window <= SMALL_WINDOW_TOKENS
            or context.is_in_prompt(line)
        ):
            return ""
        return line

    def _usable_servers(self, audience: Audience) -> list[Server]:
        """A guest neither hears of a server that is not shared, nor starts it."""
        usable = self.servers.usable(audience)
        if audience.principal.owner:
            return usable
        return [server for server in usable if _has_shared_tools(server, audience)]


def alias(server: str, tool: str) -> str:
    """`SERVER__TOOL`, or if a provider or a rule could not take that, a stable name like it."""
    prefix = _prefix(server)
    return f"{prefix}__{_valid_name(tool, MAX_NAME_CHARACTERS - len(prefix) - 2)}"


def _may_use(tool: str, context: ToolContext) -> bool:
    return context.principal.owner or context.audience.is_shared(tool)


def _has_shared_tools(server: Server, audience: Audience) -> bool:
    """Judged by the rules alone, since a server's tools are not known until it has run."""
    prefix = _prefix(server.name).lower()
    for rule in audience.guest_rules:
        server_pattern, separator, _ = rule.lower().partition("__")
        if (separator or server_pattern.endswith("*")) and fnmatchcase(prefix, server_pattern):
            return True
    return False


def _prefix(server: str) -> str:
    """No server's is the start of another's, so that `SERVER__*` in a rule means one server."""
    plain = server[0].isalpha() and "__" not in f"{server}_"
    tidied = server if plain else re.sub("_+", "_", f"mcp_{server}")
    return _valid_name(tidied, MAX_PREFIX_CHARACTERS, server)


def _valid_name(text: str, most: int, original: str | None = None) -> str:
    original = text if original is None else original
    if text == original and len(text) <= most and re.fullmatch(r"[\w-]+", text, re.ASCII):
        return text
    kept = re.sub(r"[^a-zA-Z0-9-]+", "_", text).strip("_")[: most - 7].rstrip("_") or "x"
    return f"{kept}_{hashlib.sha256(original.encode()).hexdigest()[:6]}"


def _find_tool(name: str, server: Server) -> ToolDefinition | None:
    for tool in (server.pins.listed or {}).values():
        if name in (alias(server.name, tool.name), f"{server.name}__{tool.name}"):
            return tool
    return None


def _required(schema: dict[str, Any]) -> list[str]:
    """Some servers call an argument required though they have a default for it."""
    try:
        return [name for name in schema["required"] if "default" not in schema["properties"][name]]
    except (KeyError, TypeError):
        return []


def _access(server: Server, listed: ToolDefinition, values: dict[str, Any]) -> Access:
    """A tool that is held may claim anything, since `Server.call` refuses it."""
    if (server.entry.kind, server.name) == ("command", "search"):
        # These are our own web tools, so they get the same permission checks.
        if listed.name == "web_fetch":
            return Access("fetch", str(values.get("url", "")), "web")
        if listed.name == "web_search":
            return Access(source="web")
    return Access("query" if listed.read_only else "act", source=f"mcp:{server.name}")


def _tool(server: Server, listed: ToolDefinition) -> Tool[Call]:
    def read(text: str) -> Call:
        values = coerced(parse_object(text), listed.parameters)
        missing = [name for name in _required(listed.parameters) if name not in values]
        if missing and listed in server.pins.usable:
            schema = msgspec.json.encode(listed.parameters).decode()
            raise ValueError(f"The argument {missing[0]!r} is missing. This tool takes: {schema}")
        return Call(values, _access(server, listed, values))

    async def run(call: Call, context: ToolContext) -> Output:
        return await server.call(listed, call.values, context)

    spec = crabllm.Tool(alias(server.name, listed.name), listed.description, listed.parameters)
    return Tool(spec.name, Call, run, deferred=True, foreign=(spec, read))
