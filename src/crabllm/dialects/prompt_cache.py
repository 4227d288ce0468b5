"""Prompt caching: keep the cache marks of a request legal, and add our own.

A request has at most four marks, and no long-lived one after a short-lived one. The marks that
we add for a named conversation never displace those of the caller.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from crabllm.chat import Block, CacheMark, Media, Message, Request, Text, Tool, ToolCall, ToolResult
from crabllm.dialects import Quirks, Target
from crabllm.dialects.encoding import memoized, memoized_each, present
from crabllm.dialects.history import legalize

MAX_CACHE_MARKS = 4
Marked = TypeVar("Marked", bound=Block | Tool)


def cache_control(mark: CacheMark | None) -> dict[str, Any]:
    if mark is None:
        return {}
    return {"cache_control": present(type="ephemeral", ttl="1h" if mark == "1h" else None)}


def is_marked(message: Message) -> bool:
    return bool(memoized(message, _marks_in))


def after_last_mark(history: Sequence[Message]) -> int:
    return max(
        (n for n, marked in enumerate(memoized_each(history, is_marked), 1) if marked), default=0
    )


def with_legal_marks(request: Request) -> Request:
    """Keeps the last four, which cover all that comes before them."""
    marks = marks_of(request)
    extra = max(len(marks) - MAX_CACHE_MARKS, 0)
    kept = marks[extra:]
    long = kept.index("5m") if "5m" in kept else len(kept)
    legal: list[CacheMark | None] = [None] * extra
    legal += ["1h" if position < long else "5m" for position in range(len(kept))]
    if legal == marks:
        return request
    remaining = iter(legal)
    return replace(
        request,
        tools=tuple(_remarked(tool, remaining) for tool in request.tools),
        system=tuple(_remarked(text, remaining) for text in request.system),
        messages=tuple(
            Message(message.role, tuple(_remarked(block, remaining) for block in message.blocks))
            for message in request.messages
        ),
    )


def marks_of(request: Request) -> list[CacheMark]:
    marks = [tool.cache for tool in request.tools if tool.cache]
    marks += [text.cache for text in request.system if text.cache]
    return marks + [mark for found in memoized_each(request.messages, _marks_in) for mark in found]


def _marks_in(message: Message) -> list[CacheMark]:
    return [mark for block in message.blocks if (mark := mark_of(block))]


def mark_of(item: Block | Tool) -> CacheMark | None:
    return item.cache if isinstance(item, Text | Media | ToolCall | ToolResult | Tool) else None


def _remarked(item: Marked, marks: Iterator[CacheMark | None]) -> Marked:
    return replace(item, cache=next(marks)) if mark_of(item) else item


def with_head_mark(request: Request, quirks: Quirks) -> Request:
    """Mark the tools and the system prompt, so that the next conversation finds them cached."""
    if not _wanted(request, quirks) or marks_of(request):
        return request
    system = [text for text in request.system if text.text.strip()]
    system[-1:] = [replace(text, cache="5m") for text in system[-1:]]
    return replace(request, system=tuple(system))


def switched_on(request: Request, quirks: Quirks) -> bool:
    """Whether to ask the provider to mark the end itself."""
    if not (_wanted(request, quirks) and quirks.cache_switch):
        return False
    return (
        not any(map(is_marked, request.messages[-1:])) and len(marks_of(request)) < MAX_CACHE_MARKS
    )


def marked_history(request: Request, target: Target) -> list[Message]:
    """The legal history, marked at its end and where the request before it ended.

    A provider looks only 20 blocks back from a mark, and one batch of calls can be longer.
    """
    history, quirks = legalize(request.messages, target), target.quirks
    if not _wanted(request, quirks) or quirks.cache_switch:
        return history
    if quirks.mark_stride:
        ends = [(len(history) - 1) // quirks.mark_stride * quirks.mark_stride]
    else:
        replies = (n for n in reversed(range(len(history))) if history[n].role == "assistant")
        ends = [len(history), next(replies, 0)]
    # Ours are short-lived, and so may not come before a long-lived one of the caller's.
    first = after_last_mark(history)
    for end in ends[: max(MAX_CACHE_MARKS - len(marks_of(request)), 0)]:
        for position in reversed(range(first, end)):
            if marked := _marked(history, position, quirks):
                history[position] = marked
                break
    return history


def _wanted(request: Request, quirks: Quirks) -> bool:
    return bool(request.conversation) and quirks.automatic_cache


def _marked(history: list[Message], position: int, quirks: Quirks) -> Message | None:
    """Media never gets the mark: Bedrock refuses one after some documents."""
    message = history[position]
    if message.role == "assistant":
        return None
    if not quirks.marks_results and _beside_results(history, position):
        return None
    blocks = list(message.blocks)
    for n, block in reversed(list(enumerate(blocks))):
        if isinstance(block, Text | ToolResult):
            blocks[n] = replace(block, cache="5m")
            return Message(message.role, tuple(blocks))
    return None


def _beside_results(history: list[Message], position: int) -> bool:
    roles = (history[n].role for n in range(position, -1, -1))
    return next((role for role in roles if role in ("tool", "assistant")), None) == "tool"
