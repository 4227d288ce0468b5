"""Anthropic's Messages."""

import hashlib
import itertools
import json
import re

from tests.fakes.provider.script import pieces, require, sse


def signature(thinking):
    return hashlib.sha256(thinking.encode()).hexdigest()


MESSAGE_NUMBERS = itertools.count(1)
"""Claude Code joins the replies that have one id."""


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def check(body):
    require(body.get("max_tokens"), "max_tokens is required")
    require(body.get("messages"), "messages must not be empty")
    require(body["messages"][0]["role"] == "user", "the first message must be the user's")
    waiting, seen = [], set()
    for message in body["messages"]:
        if message["role"] == "system" and "output_config" in message and not message["content"]:
            continue  # So Claude Code sets the effort in the middle of a conversation.
        content = blocks(message["content"])
        require(content, "a message is empty")
        answered = [block.get("tool_use_id") for block in content[: len(waiting)]]
        require(set(answered) == set(waiting), "each tool_use needs a tool_result right after")
        for block in content[len(waiting) :]:
            require(block["type"] != "tool_result", "a tool_result has no tool_use")
        waiting = [block["id"] for block in content if block["type"] == "tool_use"]
        for block in content:
            check_block(block, seen)
    require(not waiting, "each tool_use needs a tool_result right after")
    thinking = body.get("thinking", {})
    if thinking.get("type") == "enabled":
        require(1024 <= thinking["budget_tokens"] < body["max_tokens"], "bad thinking budget")
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        require(not forced, "thinking cannot be on while a call is forced")
        opening = None
        for message in body["messages"]:
            if message["role"] == "assistant":
                kinds = [block["type"] for block in blocks(message["content"])]
                opening = (opening or kinds[0]) if "tool_use" in kinds else None
        require(opening is None or "thinking" in opening, "a tool loop must begin with thinking")
    marks = re.findall(r'(?<!\\)"cache_control": \{', json.dumps(body))
    require(len(marks) <= 4, "at most 4 blocks may have cache_control")


def check_block(block, seen):
    if block["type"] == "text":
        require(block["text"].strip(), "text must not be blank")
    elif block["type"] == "thinking":
        require(block.get("signature") == signature(block["thinking"]), "invalid signature")
    elif block["type"] == "image" and block["source"]["type"] == "base64":
        require(
            re.fullmatch("image/(jpeg|png|gif|webp)", block["source"]["media_type"]), "bad image"
        )
    elif block["type"] == "tool_use":
        require(re.fullmatch(r"[\w-]+", block["id"], re.A), "bad tool_use id")
        require(block["id"] not in seen, "a tool_use id is used twice")
        require(isinstance(block["input"], dict), "input must be an object")
        seen.add(block["id"])
    elif block["type"] == "tool_result":
        for inner in blocks(block.get("content") or []):
            check_block(inner, seen)


def stream(say):
    def event(kind, **fields):
        return sse({"type": kind, **fields}, kind)

    opening = {
        "id": f"msg_{next(MESSAGE_NUMBERS)}",
        "type": "message",
        "role": "assistant",
        "content": [],
    }
    yield event("message_start", message={**opening, "usage": usage(say, 1)})
    gate = say.gate
    for index, (start, deltas) in enumerate(content(say)):
        yield event("content_block_start", index=index, content_block=start)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
            if gate and start["type"] != "thinking":
                gate = gate.hold()
        yield event("content_block_stop", index=index)
    if say.error:
        yield event("error", error={"type": "api_error", "message": say.error})
    if say.cut or say.error:
        return
    output = {"output_tokens": say.output_tokens}
    yield event("message_delta", delta={"stop_reason": reason(say)}, usage=output)
    yield event("message_stop")


def whole(say):
    said = [{"type": "text", "text": say.text}] if say.text else []
    if say.thinking:
        sealed = {"thinking": say.thinking, "signature": signature(say.thinking)}
        said.insert(0, {"type": "thinking", **sealed})
    said += [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": json.loads(call.arguments)}
        for call in say.calls
    ]
    ending = {"stop_reason": reason(say), "usage": usage(say, say.output_tokens)}
    return {
        "id": f"msg_{next(MESSAGE_NUMBERS)}",
        "type": "message",
        "role": "assistant",
        "content": said,
        **ending,
    }


def reason(say):
    return "max_tokens" if say.truncated else "tool_use" if say.calls else "end_turn"


def usage(say, written):
    return {
        "input_tokens": say.prompt_tokens - say.cached_tokens,
        "cache_read_input_tokens": say.cached_tokens,
        "output_tokens": written,
    }


def content(say):
    if say.thinking:
        deltas = [{"type": "thinking_delta", "thinking": p} for p in pieces(say.thinking)]
        seal = {"type": "signature_delta", "signature": signature(say.thinking)}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, seal]
    if say.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(say.text)]
        yield {"type": "text", "text": ""}, deltas
    for call in say.calls:
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(call.arguments)]
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": {}}, deltas
