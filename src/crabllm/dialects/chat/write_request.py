"""A neutral request as a Chat Completions body."""

from collections.abc import Sequence
from typing import Any

import msgspec

from crabllm.chat import (
    JsonOutput,
    Media,
    Message,
    Request,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from crabllm.dialects import Quirks, Target
from crabllm.dialects.effort import nearest
from crabllm.dialects.encoding import data_url, json_object, memoized_each, present, raw
from crabllm.dialects.history import UNSIGNED_CALL, cache_key, result_text
from crabllm.dialects.prompt_cache import cache_control, marked_history
from crabllm.errors import Unsupported


def encode(request: Request, target: Target) -> bytes:
    quirks, reasoning = target.quirks, request.reasoning
    off = quirks.thinking_switch and reasoning and reasoning.effort == "none"
    body = present(
        model=request.model,
        stream=request.stream,
        stream_options={"include_usage": True} if request.stream and quirks.stream_usage else None,
        temperature=request.temperature,
        top_p=request.top_p,
        stop=request.stop or None,
        reasoning_effort=nearest(reasoning.effort, quirks) if reasoning and not off else None,
        thinking={"type": "disabled"} if off else None,
        **{quirks.token_limit_field or "max_tokens": request.max_tokens},
        response_format=_format(request.output) if request.output else None,
        prompt_cache_key=cache_key(request, quirks),
        **(_tools(request) if request.tools else {}),
        messages=_messages(request, target),
    )
    return msgspec.json.encode(body)


def _format(output: JsonOutput) -> dict[str, Any]:
    if output.schema is None:
        return {"type": "json_object"}
    shape = {"name": output.name, "schema": output.schema, "strict": output.strict}
    return {"type": "json_schema", "json_schema": shape}


def _tools(request: Request) -> dict[str, Any]:
    choice: Any = None if request.tool_choice == "auto" else request.tool_choice
    if request.forced_tool:
        choice = {"type": "function", "function": {"name": request.forced_tool}}
    return {
        "tool_choice": choice,
        "parallel_tool_calls": None if request.parallel_calls else False,
        "tools": [{"type": "function", "function": _function(tool)} for tool in request.tools],
    }


def _function(tool: Tool) -> dict[str, Any]:
    return present(
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters,
        strict=tool.strict or None,
    )


def _messages(request: Request, target: Target) -> list[Any]:
    quirks = target.quirks
    encoded: list[Any] = []
    if system := [text for text in request.system if text.text.strip()]:
        encoded.append({"role": "system", "content": _content(system, quirks)})
    history = marked_history(request, target)
    written = memoized_each(history, _message, quirks)
    attached = memoized_each(history, _media_in_result)
    if not any(attached):
        return encoded + written
    # A tool message cannot hold media, so it follows the whole batch in a user message.
    held: list[Media] = []
    for message, as_written, media in zip(history, written, attached, strict=True):
        if held and message.role != "tool":
            encoded += _attachments(held, quirks)
            held = []
        encoded.append(as_written)
        held += media
    return encoded + _attachments(held, quirks) if held else encoded


def _attachments(held: list[Media], quirks: Quirks) -> list[dict[str, Any]]:
    bridge = [] if quirks.user_after_tool else [{"role": "assistant", "content": "(continuing)"}]
    return [*bridge, {"role": "user", "content": _content(held, quirks)}]


def _media_in_result(message: Message) -> tuple[Media, ...]:
    result = message.blocks[0]
    parts = result.content if isinstance(result, ToolResult) else ()
    return tuple(part for part in parts if isinstance(part, Media))


def _message(message: Message, quirks: Quirks) -> msgspec.Raw:
    result = message.blocks[0]
    if isinstance(result, ToolResult):
        content = _content([Text(result_text(result), result.cache)], quirks)
        return raw({"role": "tool", "tool_call_id": result.call_id, "content": content})
    if message.role != "assistant":
        parts = [block for block in message.blocks if isinstance(block, Text | Media)]
        return raw({"role": message.role, "content": _content(parts, quirks)})
    calls = [_call(c, quirks.signs_calls and not n) for n, c in enumerate(message.calls)]
    details = [d for b in message.blocks if isinstance(b, Thinking) and (d := _detail(b))]
    extras = present(
        tool_calls=calls or None,
        reasoning_content=message.thinking if quirks.replays_reasoning else None,
        reasoning_details=details or None,
    )
    content_text = None if calls and not message.text else message.text
    return raw({"role": "assistant", "content": content_text, **extras})


def _call(call: ToolCall, must_be_signed: bool) -> dict[str, Any]:
    signature = UNSIGNED_CALL if must_be_signed else None
    if call.signature:
        signature = call.signature.value
    return present(
        id=call.id,
        type="function",
        function={"name": call.name, "arguments": call.arguments},
        extra_content={"google": {"thought_signature": signature}} if signature else None,
    )


def _detail(thinking: Thinking) -> dict[str, Any] | None:
    detail = json_object(thinking.signature.value) if thinking.signature else None
    return detail | {"text": thinking.text} if detail and not thinking.redacted else detail


def _content(parts: Sequence[Text | Media], quirks: Quirks) -> str | list[dict[str, Any]]:
    if quirks.cache_marks:  # Marked or not, or the prompt would change when a mark moves on.
        return [_part(part) | cache_control(part.cache) for part in parts]
    # Plain text goes as one string, the only form that every compatible server accepts.
    texts = [part.text for part in parts if isinstance(part, Text)]
    return "\n\n".join(texts) if len(texts) == len(parts) else [_part(part) for part in parts]


def _part(part: Text | Media) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    kind, _, subtype = part.media_type.partition("/")
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    if part.url:
        raise Unsupported("it cannot fetch a document from a URL. Send the file's data")
    if kind == "audio":
        sound = {"data": part.data, "format": subtype.replace("mpeg", "mp3")}
        return {"type": "input_audio", "input_audio": sound}
    file = {"filename": part.name or "document.pdf", "file_data": data_url(part)}
    return {"type": "file", "file": file}
