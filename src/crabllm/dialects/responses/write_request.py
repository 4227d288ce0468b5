"""A neutral request as a Responses body. Nothing is stored at the provider."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any

import msgspec

from crabllm.chat import JsonOutput, Media, Message, Request, Text, Thinking, ToolCall, ToolResult
from crabllm.dialects import Target
from crabllm.dialects.effort import nearest
from crabllm.dialects.encoding import data_url, json_object, memoized_each, present, raw
from crabllm.dialects.history import cache_key, legalize
from crabllm.errors import Unsupported

MIN_OUTPUT_TOKENS = 16


def encode(request: Request, target: Target) -> bytes:
    if request.stop:
        raise Unsupported("the Responses API has no stop sequences. Leave them out", param="stop")
    quirks, reasoning = target.quirks, request.reasoning
    effort = nearest(reasoning.effort, quirks) if reasoning else None
    limit = request.max_tokens
    if limit:
        limit = max(limit, MIN_OUTPUT_TOKENS)
    summary = "auto" if quirks.reasoning_summary and effort != "none" else None
    reasons = quirks.encrypts_reasoning or reasoning
    history = memoized_each(legalize(request.messages, target), _items)
    body = present(
        model=request.model,
        stream=request.stream,
        store=False,
        include=["reasoning.encrypted_content"] if reasons else None,
        max_output_tokens=limit,
        temperature=request.temperature,
        top_p=request.top_p,
        reasoning=present(effort=effort, summary=summary) if effort else None,
        text={"format": _format(request.output)} if request.output else None,
        prompt_cache_key=cache_key(request, quirks),
        **(_tools(request) if request.tools else {}),
        input=list(chain(_system(request), *history)),
    )
    return msgspec.json.encode(body)


def _system(request: Request) -> list[msgspec.Raw]:
    """Not as `instructions`, which GPT-6.2 and later put after the input, outside the cache."""
    text = "\n\n".join(text.text for text in request.system)
    return [raw({"role": "developer", "content": text})] if text.strip() else []


def _format(output: JsonOutput) -> dict[str, Any]:
    if output.schema is None:
        return {"type": "json_object"}
    return present(type="json_schema", name=output.name, schema=output.schema, strict=output.strict)


def _tools(request: Request) -> dict[str, Any]:
    choice: Any = None if request.tool_choice == "auto" else request.tool_choice
    if request.forced_tool:
        choice = {"type": "function", "name": request.forced_tool}
    tools = [
        # Left unsaid, `strict` is on here, and makes every optional argument required.
        {"type": "function", "name": tool.name, "description": tool.description}
        | {"parameters": tool.parameters, "strict": tool.strict}
        for tool in request.tools
    ]
    single = None if request.parallel_calls else False
    return {"tool_choice": choice, "parallel_tool_calls": single, "tools": tools}


def _items(message: Message) -> list[msgspec.Raw]:
    result = message.blocks[0]
    if isinstance(result, ToolResult):
        plain = all(isinstance(part, Text) for part in result.content)
        output = result.text if plain else [_part(part) for part in result.content]
        return [raw({"type": "function_call_output", "call_id": result.call_id, "output": output})]
    if message.role == "assistant":
        return [raw(item) for item in _said(message)]
    parts = [_part(block) for block in message.blocks if isinstance(block, Text | Media)]
    return [raw({"role": message.role, "content": parts})]


def _said(message: Message) -> Iterator[dict[str, Any]]:
    blocks = list(message.blocks)
    while isinstance(blocks[-1], Thinking):
        blocks.pop()  # Reasoning is refused unless what it led to follows.
    for kind, group in groupby(blocks, type):
        if kind is Text:
            texts = [block for block in group if isinstance(block, Text)]
            for phase, alike in groupby(texts, lambda text: text.phase):
                content_text = "".join(text.text for text in alike)
                yield present(role="assistant", content=content_text, phase=phase)
            continue
        for block in group:
            if isinstance(block, ToolCall):
                call = {"call_id": block.id, "name": block.name, "arguments": block.arguments}
                yield {"type": "function_call", **call}
            elif isinstance(block, Thinking) and not block.signature:
                content = [{"type": "reasoning_text", "text": block.text}]
                yield {"type": "reasoning", "summary": [], "content": content}
            elif isinstance(block, Thinking) and block.signature:
                summary = [{"type": "summary_text", "text": block.text}] if block.text else []
                if envelope := json_object(block.signature.value):
                    yield envelope | {"type": "reasoning", "summary": summary}


def _part(part: Text | Media) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.media_type.startswith("image/"):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    if part.media_type.startswith(("audio/", "video/")):
        raise Unsupported(f"the Responses API takes no {part.media_type}")
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    name = part.name or "document.pdf"
    return {"type": "input_file", "filename": name, "file_data": data_url(part)}
