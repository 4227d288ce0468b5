"""Mend what a server sends before the SDK checks it, so that one odd part costs nothing else."""

import json
from typing import Any

from mcp import types
from pydantic import TypeAdapter, ValidationError

CONTENT_BLOCK: TypeAdapter[Any] = TypeAdapter(types.ContentBlock)
MAX_ODD_CHARACTERS = 20_000


async def repair_results(message: Any, call_next: Any) -> dict[str, Any]:
    """A middleware for the SDK's client."""
    result: dict[str, Any] = await call_next(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        tools = [_tool(tool) for tool in result["tools"] if _has_name(tool)]
        return _without_nulls(result) | {"tools": tools}
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        return _answer(result)
    return result


def repaired_response(line: str) -> dict[str, Any] | None:
    """For a line that the SDK cannot read. Unanswered, its call would wait out the timeout."""
    try:
        # Half of a character that a server has cut in two is legal JSON, but no UTF-8.
        text = json.dumps(json.loads(line, strict=False), ensure_ascii=False)
        message = json.loads(text.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict) or "method" in message or "id" not in message:
        return None
    head = {"jsonrpc": "2.0", "id": message["id"]}
    if error := message.get("error"):
        return head | {"error": {"code": types.INTERNAL_ERROR, "message": _shown(error)}}
    if "result" not in message:
        return None
    result = message["result"]
    return head | {"result": result if isinstance(result, dict) else {"content": result}}


def _has_name(tool: object) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str) and bool(tool["name"])


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Only what is used of it."""
    schema = tool.get("inputSchema")
    schema = _without_nulls(schema) if isinstance(schema, dict) else {}
    schema["type"] = "object"
    if "properties" in schema:
        properties = schema["properties"] if isinstance(schema["properties"], dict) else {}
        schema["properties"] = {n: p if isinstance(p, dict) else {} for n, p in properties.items()}
    if "required" in schema:
        required = schema["required"] if isinstance(schema["required"], list) else []
        schema["required"] = [name for name in required if isinstance(name, str)]
    if not isinstance(schema.get("$schema", ""), str):
        del schema["$schema"]
    hints = tool.get("annotations")
    is_read_only = isinstance(hints, dict) and hints.get("readOnlyHint") is True
    texts = {key: tool[key] for key in ("name", "title", "description") if key in tool}
    return {key: text for key, text in texts.items() if isinstance(text, str)} | {
        "inputSchema": schema,
        "annotations": {"readOnlyHint": is_read_only},
    }


def _answer(result: dict[str, Any]) -> dict[str, Any]:
    result = _without_nulls(result)
    content = result.pop("content", [])
    blocks = content if isinstance(content, list) else [content]
    known = ("structuredContent", "isError", "resultType", "_meta")
    if not blocks and (rest := {key: v for key, v in result.items() if key not in known}):
        blocks = [rest]
    if not isinstance(result.get("structuredContent", {}), dict):
        structured = result.pop("structuredContent")
        blocks = blocks or [structured]
    failed = result.get("isError") in (True, "true")
    return result | {"content": list(map(_block, blocks)), "isError": failed}


def _block(block: Any) -> dict[str, Any]:
    """One that is of no known kind is shown as it is."""
    if isinstance(block, dict) and "type" in block:
        plain = {
            k: v for k, v in _without_nulls(block).items() if k not in ("annotations", "_meta")
        }
        if plain.get("type") in ("image", "audio"):
            plain.setdefault("mimeType", "application/octet-stream")
        try:
            CONTENT_BLOCK.validate_python(plain, by_name=False)
        except ValidationError:
            pass
        else:
            return plain
    return {"type": "text", "text": _shown(block)}


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)[:MAX_ODD_CHARACTERS]


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}
