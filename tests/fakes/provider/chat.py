"""OpenAI's Chat Completions."""

import json
import re

from tests.fakes.provider.script import Rejected, pieces, require, sse


def check(body):
    require(body.get("messages"), "messages must not be empty")
    require(body.get("tools") != [], "tools must not be empty")
    waiting, seen = set(), set()
    for message in body["messages"]:
        if message["role"] == "tool":
            require(message["tool_call_id"] in waiting, "a tool message must answer a call")
            parts = [] if isinstance(message["content"], str) else message["content"]
            require(all(p["type"] == "text" for p in parts), "a tool message holds only text")
            waiting.remove(message["tool_call_id"])
            continue
        require(not waiting, "every tool call needs a tool message")
        require(message.get("content") or message.get("tool_calls"), "a message is empty")
        for call in message.get("tool_calls") or []:
            require(0 < len(call["id"]) <= 40, "a call's id is over 40 characters, or empty")
            require(call["id"] not in seen, "a call's id is used twice")
            require(re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.A), "bad tool name")
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                raise Rejected("a call's arguments are not JSON") from None
            waiting.add(call["id"])
            seen.add(call["id"])
    require(not waiting, "every tool call needs a tool message")


def check_alternation(body):
    """Mistral's chat template, which counts neither calls nor their results."""
    messages = body["messages"]
    if messages[0]["role"] == "system":
        messages = messages[1:]
    turns = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
    expected = [("user", "assistant")[position % 2] for position in range(len(turns))]
    require(
        turns == expected, "Conversation roles must alternate user/assistant/user/assistant/..."
    )


def stream(say):
    def chunk(finish=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return sse({"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]})

    yield chunk(role="assistant", content="")
    for piece in pieces(say.thinking):
        yield chunk(reasoning_content=piece)
    first, *rest = pieces(say.text) or [""]
    yield chunk(content=first)
    if say.gate:
        say.gate.hold()
    for piece in rest:
        yield chunk(content=piece)
    for index, call in enumerate(say.calls):
        opening = {"id": call.id, "type": "function", "function": {"name": call.name}}
        yield chunk(tool_calls=[{"index": index, **opening}])
        for piece in pieces(call.arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    if say.error:
        yield sse({"error": {"message": say.error, "type": "server_error"}})
    if say.cut or say.error:
        return
    yield chunk(reason(say))
    yield sse({"id": "chatcmpl-1", "choices": [], "usage": usage(say)})
    yield b"data: [DONE]\n\n"


def whole(say):
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in say.calls
    ]
    message = {"role": "assistant", "content": say.text or None, "tool_calls": calls or None}
    message |= {"reasoning_content": say.thinking} if say.thinking else {}
    choice = {"index": 0, "message": message, "finish_reason": reason(say)}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "choices": [choice],
        "usage": usage(say),
    }


def reason(say):
    if say.finish_reason:
        return say.finish_reason
    return "length" if say.truncated else "tool_calls" if say.calls else "stop"


def usage(say):
    return {
        "prompt_tokens": say.prompt_tokens,
        "completion_tokens": say.output_tokens,
        "total_tokens": say.prompt_tokens + say.output_tokens,
        "prompt_tokens_details": {"cached_tokens": say.cached_tokens},
    }
