"""Neutral events as the answer that an HTTP client expects."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from crabllm.calls import ResponseHead
from crabllm.calls.reasoning_cache import ReasoningCache
from crabllm.chat import CallStart, Event, Finish, Request
from crabllm.dialects.assembly import MessageBuilder
from crabllm.dialects.client import ReplyWriter
from crabllm.dialects.estimate import prompt_tokens

JSON = "application/json"


async def translated(
    bursts: AsyncGenerator[list[Event]],
    writer: ReplyWriter,
    streamed: bool,
    reasoning_cache: ReasoningCache,
    request: Request | None = None,
) -> AsyncGenerator[ResponseHead | bytes]:
    assembly, begun = MessageBuilder(), False
    writer.expected_tokens = prompt_tokens(request) if request and streamed else 0
    async with aclosing(bursts):
        if not streamed:
            whole = [event async for burst in bursts for event in burst]
            if CallStart in map(type, whole):  # Reasoning is kept only for tool calls.
                for event in whole:
                    assembly.add(event)
                reasoning_cache.remember(assembly.message())
            yield ResponseHead(JSON, writer.whole(whole))
            return
        async for burst in bursts:
            if not begun:
                begun = True
                yield ResponseHead(writer.stream_type)
            for event in burst:
                assembly.add(event)
            if isinstance(burst[-1], Finish):
                reasoning_cache.remember(assembly.message())
            if written := b"".join(map(writer.write, burst)):
                yield written
