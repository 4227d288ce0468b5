"""Responses' kinds of tool as plain functions, and the way back."""

from typing import Any

from msgspec import Struct

from crabllm.chat import Tool
from crabllm.dialects.request_parts import NO_PARAMETERS, cannot_carry, needed

FREEFORM = {
    "type": "object",
    "properties": {
        "input": {"type": "string", "description": "The tool's whole input, as raw text."}
    },
    "required": ["input"],
    "additionalProperties": False,
}


class Grammar(Struct):
    """The `format` of a custom tool's input."""

    syntax: str = ""
    definition: str = ""


class ToolDefinition(Struct):
    """One of the request's `tools`."""

    type: str
    name: str | None = None
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    format: Grammar | None = None
    execution: str | None = None
    tools: "list[ToolDefinition] | None" = None


class ToolOrigin(Struct, frozen=True):
    """The type, name and namespace by which the client knows a flattened tool."""

    item_type: str
    name: str
    namespace: str | None = None


class ToolFlattener:
    """Turns a request's tools into plain functions, and remembers where each came from."""

    def __init__(self) -> None:
        self.tools: dict[str, Tool] = {}
        self.origins: dict[str, ToolOrigin] = {}

    def add(self, declared: list[ToolDefinition], where: str, namespace: str | None = None) -> None:
        for position, tool in enumerate(declared):
            place = f"{where}[{position}]"
            if tool.type == "namespace":
                self.add(tool.tools or [], f"{place}.tools", needed(tool.name, f"{place}.name"))
            elif tool.type == "tool_search" and tool.execution == "client":
                self._put(ToolOrigin("tool_search_call", "tool_search"), tool)
            elif tool.type in ("function", "custom"):
                kind = "function_call" if tool.type == "function" else "custom_tool_call"
                self._put(ToolOrigin(kind, needed(tool.name, f"{place}.name"), namespace), tool)
            elif not _can_do_without(tool, declared):
                raise cannot_carry(place, f"of type {tool.type[:50]!r}")

    def _put(self, origin: ToolOrigin, tool: ToolDefinition) -> None:
        name, description = flat_name(origin.name, origin.namespace), tool.description or ""
        parameters = FREEFORM if tool.type == "custom" else tool.parameters or NO_PARAMETERS
        if tool.format and tool.format.definition:
            grammar = f"`input` must follow this {tool.format.syntax} grammar:"
            description += f"\n\n{grammar}\n{tool.format.definition}"
        self.origins[name] = origin
        self.tools[name] = Tool(name, description, parameters, strict=bool(tool.strict))


def flat_name(name: str, namespace: str | None) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def _can_do_without(tool: ToolDefinition, among: list[ToolDefinition]) -> bool:
    """Codex offers OpenAI's search beside its own tools in every request, wanted or not."""
    own = any(other.type in ("function", "custom", "namespace") for other in among)
    return own and tool.type.startswith(("web_search", "tool_search"))
