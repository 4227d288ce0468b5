"""A neutral request as a `generateContent` body."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import msgspec

from crabllm.chat import Media, Message, Reasoning, Request, Text, Thinking, ToolCall, ToolResult
from crabllm.dialects import Quirks, Target
from crabllm.dialects.effort import budget_of, nearest
from crabllm.dialects.encoding import memoized, present, raw
from crabllm.dialects.history import UNSIGNED_CALL, legalize, result_text
from crabllm.dialects.schemas import for_gemini

MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
MAX_THINKING_TOKENS = 24_576
MIN_PRO_THINKING_TOKENS = 128


def encode(request: Request, target: Target) -> bytes:
    return msgspec.json.encode(body_of(request, target))


def body_of(request: Request, target: Target) -> dict[str, Any]:
    output, model = request.output, target.base_model or request.model
    thinking = _thinking(request.reasoning, model, target.quirks) if request.reasoning else None
    settings = present(
        maxOutputTokens=request.max_tokens,
        temperature=request.temperature,
        topP=request.top_p,
        stopSequences=request.stop or None,
        responseMimeType="application/json" if output else None,
        responseJsonSchema=for_gemini(output.schema) if output and output.schema else None,
        thinkingConfig=thinking,
    )
    system = [{"text": text.text} for text in request.system if text.text.strip()]
    history = legalize(request.messages, target)
    return present(
        generationConfig=settings or None,
        **(_tools(request) if request.tools else {}),
        systemInstruction={"parts": system} if system else None,
        contents=list(_contents(history, target.quirks.signs_calls)),
    )


def _thinking(reasoning: Reasoning, model: str, quirks: Quirks) -> dict[str, Any]:
    shown = {"includeThoughts": reasoning.effort != "none"}
    if re.search(r"gemini-[3-9]", model):
        return shown | {"thinkingLevel": nearest(reasoning.effort, quirks, "low")}
    least = MIN_PRO_THINKING_TOKENS if "pro" in model else 0
    return shown | {"thinkingBudget": max(min(budget_of(reasoning), MAX_THINKING_TOKENS), least)}


def _tools(request: Request) -> dict[str, Any]:
    calling: dict[str, Any] = {"mode": MODES[request.tool_choice]}
    if request.forced_tool:
        calling = {"mode": "ANY", "allowedFunctionNames": [request.forced_tool]}
    declared = [
        {"name": tool.name, "description": tool.description}
        | {"parametersJsonSchema": for_gemini(tool.parameters)}
        for tool in request.tools
    ]
    return {
        "toolConfig": None if calling["mode"] == "AUTO" else {"functionCallingConfig": calling},
        "tools": [{"functionDeclarations": declared}],
    }


def _contents(history: list[Message], modern: bool) -> Iterator[dict[str, Any]]:
    """`modern` is Gemini 3 and later: signed calls with ids, and media inside results."""
    names: dict[str, str] = {}
    for role, group in groupby(history, lambda m: "user" if m.role == "system" else m.role):
        messages = list(group)
        if role == "tool":
            yield from _results(messages, names, modern)
            continue
        names = {call.id: call.name for call in messages[-1].calls}
        parts = [part for message in messages for part in memoized(message, _parts, modern)]
        yield {"role": "model" if role == "assistant" else "user", "parts": parts}


def _results(
    messages: Iterable[Message], names: dict[str, str], modern: bool
) -> Iterator[dict[str, Any]]:
    parts, beside = [], []
    for message in messages:
        result = message.blocks[0]
        if isinstance(result, ToolResult):
            part, media = memoized(message, _result, names[result.call_id], modern)
            parts.append(part)
            beside += media
    yield {"role": "user", "parts": parts}
    if beside:
        yield {"role": "user", "parts": beside}


def _result(message: Message, name: str, modern: bool) -> tuple[msgspec.Raw, list[msgspec.Raw]]:
    result = message.blocks[0]
    assert isinstance(result, ToolResult)
    media = [part for part in result.content if isinstance(part, Media)]
    inside = [part for part in media if modern and not part.url]
    response = present(
        id=result.call_id if modern else None,
        name=name,
        response={"error" if result.is_error else "output": result_text(result)},
        parts=[_media(part) for part in inside] or None,
    )
    return raw({"functionResponse": response}), [raw(_media(m)) for m in media if m not in inside]


def _parts(message: Message, modern: bool) -> list[msgspec.Raw]:
    parts, envelope, first_call = [], None, True
    for block in message.blocks:
        match block:
            case Thinking(signature=signature) if signature:
                envelope = (
                    signature.value
                )  # It came on the text that followed, and goes back there.
            case Text():
                parts.append(present(text=block.text, thoughtSignature=envelope))
                envelope = None
            case Media():
                parts.append(_media(block))
            case ToolCall():
                stand_in = UNSIGNED_CALL if modern and first_call else None
                call = present(
                    id=block.id if modern else None,
                    name=block.name,
                    args=msgspec.Raw(block.arguments),
                )
                own = block.signature.value if block.signature else stand_in
                parts.append(present(functionCall=call, thoughtSignature=own))
                first_call = False
    return [raw(part) for part in parts]


def _media(media: Media) -> dict[str, Any]:
    if media.url:
        return {"fileData": {"mimeType": media.media_type, "fileUri": media.url}}
    return {"inlineData": {"mimeType": media.media_type, "data": media.data}}
