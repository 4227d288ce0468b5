"""A neutral request as the body of Ollama's `/api/chat`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from crabllm.chat import Media, Message, Request, Text, Tool, ToolCall, ToolResult
from crabllm.dialects import Target
from crabllm.dialects.effort import nearest
from crabllm.dialects.encoding import json_object, memoized, present, raw
from crabllm.dialects.history import legalize, result_text
from crabllm.errors import Unsupported


def encode(request: Request, target: Target) -> bytes:
    tools = () if request.tool_choice == "none" else request.tools
    body = present(
        model=request.model,
        stream=request.stream,
        truncate=False,
        shift=False,
        think=_think(request, target),
        format=(request.output.schema or "json") if request.output else None,
        options=present(
            num_ctx=target.window,
            num_predict=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=request.seed,
            frequency_penalty=request.frequency_penalty,
            presence_penalty=request.presence_penalty,
            stop=request.stop or None,
        ),
        tools=[_tool(tool) for tool in tools] or None,
        messages=_messages(request, target),
    )
    return msgspec.json.encode(body)


def _think(request: Request, target: Target) -> bool | str | None:
    """gpt-oss takes a level and cannot stop thinking. Other models take a switch."""
    if request.reasoning is None:
        return None
    if "gpt-oss" in (target.base_model or request.model):
        return nearest(request.reasoning.effort, target.quirks, least="low", top="high")
    return request.reasoning.effort != "none"


def _tool(tool: Tool) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _messages(request: Request, target: Target) -> list[Any]:
    encoded: list[Any] = []
    if system := [text.text for text in request.system if text.text.strip()]:
        encoded.append({"role": "system", "content": "\n\n".join(system)})
    names: dict[str, str] = {}
    for message in legalize(request.messages, target):
        first = message.blocks[0]
        if isinstance(first, ToolResult):
            encoded.append(memoized(message, _result, names[first.call_id]))
        else:
            names |= {call.id: call.name for call in message.calls}
            encoded.append(memoized(message, _message))
    return encoded


def _message(message: Message) -> msgspec.Raw:
    texts = [block.text for block in message.blocks if isinstance(block, Text)]
    fields = present(
        role=message.role,
        content=message.text if message.role == "assistant" else "\n\n".join(texts),
        images=_images(message.blocks),
        tool_calls=[_call(call) for call in message.calls] or None,
    )
    return raw(fields)


def _call(call: ToolCall) -> dict[str, Any]:
    arguments = json_object(call.arguments) or {}
    return {"id": call.id, "function": {"name": call.name, "arguments": arguments}}


def _result(message: Message, tool_name: str) -> msgspec.Raw:
    result = message.blocks[0]
    assert isinstance(result, ToolResult)
    fields = present(
        role="tool",
        content=result_text(result),
        images=_images(result.content),
        tool_name=tool_name,
        tool_call_id=result.call_id,
    )
    return raw(fields)


def _images(blocks: Sequence[object]) -> list[str] | None:
    """Sound goes in this field too."""
    media = [block for block in blocks if isinstance(block, Media)]
    if any(item.url for item in media):
        raise Unsupported("it cannot fetch a file from a URL. Send the file's data")
    if not all(item.media_type.startswith(("image/", "audio/")) for item in media):
        raise Unsupported("it cannot read documents. Send their text")
    return [item.data for item in media] or None
