"""The tools that a provider runs itself, and how a budget limits their uses."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from crabllm.calls.output_limits import with_fields
from crabllm.dialects import Dialect
from crabllm.dialects.request_body import RequestBody

DEFAULT_USES = 10
"""For a tool whose request names no limit."""
MAX_USES = 100
RUN_BY_CLIENT: Mapping[Dialect, tuple[str, ...]] = {
    "chat": ("function", "custom"),
    "messages": ("custom", "bash_", "text_editor_", "computer_", "memory_"),
    "responses": ("function", "custom", "namespace", "local_shell", "apply_patch", "computer"),
}
LIMITABLE: Mapping[Dialect, tuple[str, ...]] = {
    "chat": (),
    "messages": ("web_search", "web_fetch"),
    "responses": ("web_search", "file_search", "tool_search", "mcp"),
}
"""Both by the start of a tool's type. Any other tool has a cost that nothing bounds."""
UNBOUNDED_FIELDS = ("background", "mcp_servers", "search_parameters")
TOOL_FIELDS = frozenset({"tools", "plugins", "web_search_options", *UNBOUNDED_FIELDS})
"""Every field that `hosted_tools` reads. A request with none of them is spared the work."""
USE_IN_STREAM = re.compile(
    rb'"type":\s*"(server_tool_use|response\.(web_search|file_search|mcp)_call\.in_progress)"'
)


class DeclaredTool(Struct):
    """What a budget needs to know of one tool in a request."""

    type: str | None = None
    max_uses: Any = None
    execution: Any = None
    environment: Any = None

    def is_run_by_client(self, dialect: Dialect) -> bool:
        if self.type == "shell":
            return self.environment in (None, {}) or _type_of(self.environment) == "local"
        by_type = self.type is None or self.type.startswith(RUN_BY_CLIENT[dialect])
        return by_type or self.execution == "client"


class HostedTools(Struct, frozen=True):
    """The tools of one request that the provider runs. The fields are as in `TokenDemand`."""

    uses: tuple[int, ...] = ()
    fixed_searches: int = 0
    unbounded: str = ""


NO_HOSTED_TOOLS = HostedTools()
TOOLS = msgspec.json.Decoder(list[DeclaredTool] | None)


def hosted_tools(body: RequestBody, dialect: Dialect) -> HostedTools:
    if TOOL_FIELDS.isdisjoint(body.fields):
        return NO_HOSTED_TOOLS
    for name in UNBOUNDED_FIELDS:
        if body.get(name):
            return HostedTools(unbounded=f"`{name}`")
    plugins = body.get("plugins")
    if isinstance(plugins, list):
        for plugin in plugins:
            if isinstance(plugin, dict) and plugin.get("id") == "web":
                return HostedTools(unbounded="The plugin 'web'")
    try:
        declared = TOOLS.decode(body.fields.get("tools", b"null")) or []
    except msgspec.ValidationError:
        return HostedTools(unbounded="`tools`, with an item that is not a tool,")
    hosted = [tool for tool in declared if not tool.is_run_by_client(dialect)]
    for tool in hosted:
        if not str(tool.type).startswith(LIMITABLE[dialect]):
            return HostedTools(unbounded=f"The tool {str(tool.type)[:50]!r}")
    if dialect == "responses" and hosted:
        return HostedTools(uses=(_uses(body.get("max_tool_calls")),))
    uses = tuple(_uses(tool.max_uses) for tool in hosted)
    return HostedTools(uses, fixed_searches=fixed_searches(body))


def fixed_searches(body: RequestBody) -> int:
    """OpenAI's search models search once before they answer."""
    return 0 if body.get("web_search_options") is None else 1


def with_tool_limit(body: RequestBody, dialect: Dialect, limit: int) -> RequestBody:
    if dialect == "responses":
        return with_fields(body, {"max_tool_calls": min(_uses(body.get("max_tool_calls")), limit)})
    tools = body.get("tools")
    for tool in tools:
        if str(tool.get("type")).startswith(LIMITABLE[dialect]):
            tool["max_uses"] = min(_uses(tool.get("max_uses")), limit)
    return with_fields(body, {"tools": tools})


def _uses(asked: Any) -> int:
    return min(asked, MAX_USES) if type(asked) is int and asked > 0 else DEFAULT_USES


def _type_of(value: Any) -> Any:
    return value.get("type") if isinstance(value, dict) else None
