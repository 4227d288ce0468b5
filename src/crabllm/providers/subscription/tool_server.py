"""An MCP server that lists a request's tools, and answers a call when its result has come."""

import asyncio
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import msgspec

from crabllm.chat import Text, Tool, ToolResult
from crabllm.providers.subscription.process import MAX_LINE_BYTES

SERVER_NAME = "crab"
NAMESPACE = f"mcp__{SERVER_NAME}"
CALL_ID_KEYS = ("claudecode/toolUseId", "callId")
"""Where Claude Code and Codex put the model's own id for a call, in its `_meta`."""
METHOD_NOT_FOUND = -32601


class ToolServer:
    """It runs no tool. It needs so little of MCP that the SDK's half second of imports is saved."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._cleanup = ExitStack()
        self._calls: asyncio.Queue[tuple[dict[str, Any], asyncio.StreamWriter]] = asyncio.Queue()

    async def start(self) -> dict[str, Any]:
        """Returns the `command` and `args` by which a program reaches it."""
        # A socket's path must be short, and only we can enter this folder.
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        path = f"{folder}/mcp"
        server = await asyncio.start_unix_server(self._serve, path, limit=MAX_LINE_BYTES)
        self._cleanup.callback(server.close)
        relay = str(Path(__file__).with_name("relay.py"))
        return {"command": sys.executable, "args": ["-I", "-S", relay, path]}

    async def deliver(self, results: Sequence[ToolResult]) -> bool:
        """Answer each call as the program makes it. False if it makes one that has no result."""
        waiting = {result.call_id: result for result in results}
        while waiting:
            request, writer = await self._calls.get()
            meta = request["params"].get("_meta", {})
            call_id = next((meta[key] for key in CALL_ID_KEYS if key in meta), "")
            if call_id not in waiting:
                return False
            _reply(writer, request, result=_as_mcp(waiting.pop(call_id)))
        return True

    def close(self) -> None:
        self._cleanup.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, ValueError):
            async for line in reader:
                request = msgspec.json.decode(line, type=dict[str, Any])
                if "id" in request and "method" in request:
                    self._handle(request, writer)

    def _handle(self, request: dict[str, Any], writer: asyncio.StreamWriter) -> None:
        match request["method"]:
            case "initialize":
                hello = {
                    "protocolVersion": request["params"]["protocolVersion"],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": SERVER_NAME, "version": "1"},
                }
                _reply(writer, request, result=hello)
            case "tools/list":
                _reply(writer, request, result={"tools": [_listed(tool) for tool in self._tools]})
            case "tools/call":
                self._calls.put_nowait((request, writer))
            case "ping":
                _reply(writer, request, result={})
            case _:
                _reply(writer, request, error={"code": METHOD_NOT_FOUND, "message": "Not offered"})


def fits_mcp(result: ToolResult) -> bool:
    """MCP's results hold text, and pictures that are given whole."""
    media = [part for part in result.content if not isinstance(part, Text)]
    return all(part.data and part.media_type.startswith("image/") for part in media)


def _listed(tool: Tool) -> dict[str, Any]:
    schema = {"type": "object", **tool.parameters}
    return {"name": tool.name, "description": tool.description, "inputSchema": schema}


def _as_mcp(result: ToolResult) -> dict[str, Any]:
    content = [
        {"type": "text", "text": part.text}
        if isinstance(part, Text)
        else {"type": "image", "data": part.data, "mimeType": part.media_type}
        for part in result.content
    ]
    return {"content": content, "isError": result.is_error}


def _reply(writer: asyncio.StreamWriter, request: dict[str, Any], **outcome: Any) -> None:
    if not writer.is_closing():
        writer.write(
            msgspec.json.encode({"jsonrpc": "2.0", "id": request["id"], **outcome}) + b"\n"
        )
