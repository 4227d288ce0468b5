"""A neutral request as a Messages body."""

from typing import Any

import msgspec

from crabllm.chat import (
    Block,
    Media,
    Message,
    Opaque,
    Request,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from crabllm.dialects import Target, claude
from crabllm.dialects.encoding import memoized_each, present, raw
from crabllm.dialects.prompt_cache import cache_control, marked_history, switched_on
from crabllm.dialects.schemas import enforceable, one_object
from crabllm.errors import Unsupported

IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")


def encode(request: Request, target: Target) -> bytes:
    history = marked_history(request, target)
    limit = claude.token_limit(request, target)
    thinking = claude.thinking(request, target, history, limit)
    if request.output and request.output.schema:
        shape = {"type": "json_schema", "schema": enforceable(request.output.schema)}
        thinking["output_config"] = thinking.get("output_config", {}) | {"format": shape}
    temperature, top_p = (None, None) if "thinking" in thinking else claude.sampling(request)
    body = present(
        model=request.model,
        stream=request.stream,
        max_tokens=limit,
        temperature=temperature,
        top_p=top_p,
        stop_sequences=request.stop or None,
        **thinking,
        **cache_control("5m" if switched_on(request, target.quirks) else None),
        tool_choice=_tool_choice(request),
        tools=[_tool(tool) for tool in request.tools] or None,
        system=[_block(text) for text in claude.system(request)] or None,
        messages=_messages(history),
    )
    return msgspec.json.encode(body)


def _tool(tool: Tool) -> dict[str, Any]:
    schema = one_object(tool.parameters)
    return present(
        name=tool.name,
        description=tool.description,
        input_schema=enforceable(schema) if tool.strict else schema,
        strict=tool.strict or None,
        **cache_control(tool.cache),
    )


def _tool_choice(request: Request) -> dict[str, Any] | None:
    if not request.tools:
        return None
    kind = "tool" if request.forced_tool else request.tool_choice.replace("required", "any")
    single = not request.parallel_calls and kind != "none"
    choice = present(
        type=kind, name=request.forced_tool or None, disable_parallel_tool_use=single or None
    )
    return None if choice == {"type": "auto"} else choice


def _messages(history: list[Message]) -> list[dict[str, Any]]:
    """Neighbours with the same role become one."""
    joined: list[dict[str, Any]] = []
    for message in memoized_each(history, _message):
        if joined and joined[-1]["role"] == message["role"]:
            joined[-1] = message | {"content": joined[-1]["content"] + message["content"]}
        else:
            joined.append(message)
    return joined


def _message(message: Message) -> dict[str, Any]:
    content = [raw(encoded) for block in message.blocks if (encoded := _block(block))]
    return {"role": "assistant" if message.role == "assistant" else "user", "content": content}


def _block(block: Block) -> dict[str, Any] | None:
    encoded: dict[str, Any]
    match block:
        case Text():
            encoded = {"type": "text", "text": block.text}
        case Media():
            encoded = _media(block)
        case ToolCall():
            arguments = msgspec.Raw(block.arguments)
            encoded = {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
        case ToolResult():
            encoded = present(
                type="tool_result",
                tool_use_id=block.call_id,
                content=[_block(part) for part in block.content],
                is_error=block.is_error or None,
            )
        case Thinking(signature=signature) if signature and block.redacted:
            return {"type": "redacted_thinking", "data": signature.value}
        case Thinking(signature=signature) if signature:
            return {"type": "thinking", "thinking": block.text, "signature": signature.value}
        case Opaque(dialect="messages"):
            return block.data
        case _:
            return None
    return encoded | cache_control(block.cache)


def _media(media: Media) -> dict[str, Any]:
    image = media.media_type.startswith("image/")
    if media.media_type not in (*IMAGES, "application/pdf") and not (image and media.url):
        raise Unsupported(f"it takes JPEG, PNG, GIF, WebP and PDF, not {media.media_type}")
    inline = {"type": "base64", "media_type": media.media_type, "data": media.data}
    return present(
        type="image" if image else "document",
        source={"type": "url", "url": media.url} if media.url else inline,
        title=None if image else media.name or None,
    )
