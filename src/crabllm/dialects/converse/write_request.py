"""A neutral request as a Converse body."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from crabllm.chat import (
    Block,
    CacheMark,
    Media,
    Message,
    Request,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from crabllm.dialects import Target, claude
from crabllm.dialects.effort import nearest
from crabllm.dialects.encoding import json_text, memoized, present, raw
from crabllm.dialects.prompt_cache import mark_of, marked_history
from crabllm.dialects.schemas import enforceable, one_object
from crabllm.errors import Unsupported

OFFICE = "application/vnd.openxmlformats-officedocument"
FORMATS = {
    **{f"image/{name}": ("image", name) for name in ("png", "jpeg", "gif", "webp")},
    "application/pdf": ("document", "pdf"),
    "application/msword": ("document", "doc"),
    "application/vnd.ms-excel": ("document", "xls"),
    f"{OFFICE}.wordprocessingml.document": ("document", "docx"),
    f"{OFFICE}.spreadsheetml.sheet": ("document", "xlsx"),
    "audio/wav": ("audio", "wav"),
    "audio/mpeg": ("audio", "mp3"),
}
WITHDRAWN = "No longer available. Do not call it."


def encode(request: Request, target: Target) -> bytes:
    history = marked_history(request, target)
    model, marked = target.base_model or request.model, target.quirks.cache_marks
    limit, temperature, top_p = request.max_tokens, request.temperature, request.top_p
    extra: dict[str, Any] = {}
    if not re.search("claude|nova", model):  # The others refuse a result's status.
        history = [memoized(message, _without_status) or message for message in history]
    if "claude" in model:
        limit = claude.token_limit(request, target)
        extra = claude.thinking(request, target, history, limit)
        temperature, top_p = (None, None) if extra else claude.sampling(request)
    elif request.reasoning and request.reasoning.effort != "none":
        extra = _effort(model, nearest(request.reasoning.effort, target.quirks, "low"))
    settings = present(
        maxTokens=limit,
        temperature=None if temperature is None else min(temperature, 1),
        topP=top_p,
        stopSequences=request.stop or None,
    )
    system = [part for text in claude.system(request) for part in _marked(text, marked, "")]
    body = present(
        inferenceConfig=settings or None,
        additionalModelRequestFields=extra or None,
        outputConfig=_output(request),
        toolConfig=_tools(request, history, marked and "claude" in model),
        system=system or None,
        messages=list(_messages(history, marked)),
    )
    return msgspec.json.encode(body)


def _without_status(message: Message) -> Message | None:
    result = message.blocks[0]
    failed = isinstance(result, ToolResult) and result.is_error
    return Message("tool", (replace(result, is_error=False),)) if failed else None


def _effort(model: str, effort: str) -> dict[str, Any]:
    if "nova-2" in model:
        return {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": effort}}
    return {"reasoning_effort": effort} if "openai." in model else {}


def _output(request: Request) -> dict[str, Any] | None:
    if not (request.output and request.output.schema):
        return None
    shape = {"schema": json_text(enforceable(request.output.schema)), "name": request.output.name}
    return {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": shape}}}


def _tools(request: Request, history: list[Message], marked: bool) -> dict[str, Any] | None:
    tools = request.tools if request.forced_tool or request.tool_choice != "none" else ()
    choice: dict[str, Any] | None = {"any": {}} if request.tool_choice == "required" else None
    if request.forced_tool:
        choice = {"tool": {"name": request.forced_tool}}
    if not tools:  # A history with calls in it is refused unless some tools are declared.
        names = dict.fromkeys(call.name for message in history for call in message.calls)
        empty = {"type": "object", "properties": {}}
        tools, choice = tuple(Tool(name, WITHDRAWN, empty) for name in names), None
    specs: list[dict[str, Any]] = []
    for tool in tools:
        about = present(name=tool.name, description=tool.description or None)
        specs.append({"toolSpec": about | {"inputSchema": {"json": one_object(tool.parameters)}}})
        specs += _cache_point(tool.cache if marked else None)
    return present(toolChoice=choice, tools=specs) if specs else None


def _messages(history: list[Message], marked: bool) -> Iterator[dict[str, Any]]:
    for by_model, group in groupby(enumerate(history), lambda pair: pair[1].role == "assistant"):
        content = [
            part for place, message in group for part in memoized(message, _parts, marked, place)
        ]
        yield {"role": "assistant" if by_model else "user", "content": content}


def _parts(message: Message, marked: bool, place: int) -> list[msgspec.Raw]:
    blocks = message.blocks
    if _needs_words(blocks):
        blocks = (Text("(attached)"), *blocks)
    numbered = enumerate(blocks)
    return [raw(part) for n, block in numbered for part in _marked(block, marked, f"{place}-{n}")]


def _needs_words(blocks: tuple[Block, ...]) -> bool:
    """A document must come with some text."""
    documents = (b for b in blocks if isinstance(b, Media) and "application/" in b.media_type)
    return any(documents) and not any(isinstance(block, Text) for block in blocks)


def _marked(block: Block, marked: bool, place: str) -> list[dict[str, Any]]:
    encoded = _block(block, place)
    if not encoded:
        return []
    return [encoded, *_cache_point(mark_of(block) if marked else None)]


def _cache_point(mark: CacheMark | None) -> list[dict[str, Any]]:
    point = present(type="default", ttl="1h" if mark == "1h" else None)
    return [{"cachePoint": point}] if mark else []


def _block(block: Block, place: str) -> dict[str, Any] | None:
    match block:
        case Text():
            return {"text": block.text}
        case Media():
            return _media(block, place)
        case ToolCall():
            arguments = msgspec.Raw(block.arguments)
            return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": arguments}}
        case ToolResult():
            parts = block.content
            if _needs_words(parts):
                parts = (Text("(attached)"), *parts)
            content = [_block(part, f"{place}-{n}") for n, part in enumerate(parts)]
            status = "error" if block.is_error else None
            return {"toolResult": present(toolUseId=block.call_id, content=content, status=status)}
        case Thinking(signature=signature) if signature and block.redacted:
            return {"reasoningContent": {"redactedContent": signature.value}}
        case Thinking(signature=signature) if signature:
            thought = {"text": block.text, "signature": signature.value}
            return {"reasoningContent": {"reasoningText": thought}}
    return None


def _media(media: Media, place: str) -> dict[str, Any]:
    if media.url:
        raise Unsupported("it cannot fetch an image or a document from a URL. Send the file's data")
    if media.media_type not in FORMATS:
        raise Unsupported(f"it takes no {media.media_type}. Send PNG, JPEG, GIF, WebP or PDF")
    kind, name = FORMATS[media.media_type]
    encoded = {"format": name, "source": {"bytes": media.data}}
    if kind == "document":  # Its name must be plain, and unlike any other in the request.
        words = re.findall(r"[a-zA-Z0-9-]+", media.name[:100]) or ["document"]
        encoded["name"] = f"{' '.join(words)} ({place})"
    return {kind: encoded}
