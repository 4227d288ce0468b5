"""One conversation in one running program, and those that are kept for their next request.

A program that is kept sends its provider a prompt that only grows, so the provider's cache holds.
Whenever it cannot be kept, a new one is given the whole history.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from msgspec.structs import replace

from crabllm.chat import Event, Message, Request, Stop, ToolResult
from crabllm.dialects import Target
from crabllm.errors import GatewayError
from crabllm.providers.base import Resources
from crabllm.providers.subscription.process import Process
from crabllm.providers.subscription.tool_server import ToolServer, fits_mcp

MAX_KEPT = 4
KEPT_S = 900
CALL_TIMEOUT_S = 86_400
"""What a program is told to allow a tool call, which is far longer than it is kept."""
RESUME_TIMEOUT_S = 10


class Conversation(ABC):
    """What both programs have in common. Each method may raise `GatewayError`."""

    def __init__(self, request: Request, target: Target, process: Process) -> None:
        self.request = request
        """The one that it was last given."""
        self.target = target
        self.process = process
        self.tools = ToolServer(request.tools)
        self._said: Message | None = None

    @abstractmethod
    async def start(self) -> None:
        """Start the program, with no messages."""

    @abstractmethod
    async def ask(self, messages: Sequence[Message]) -> None:
        """Add these to the program's history, and have it call the model."""

    @abstractmethod
    def reply(self) -> AsyncGenerator[list[Event]]:
        """One model call's events, which end with a `Finish`."""

    @abstractmethod
    def ends_turn(self, heard: dict[str, Any]) -> bool:
        """Whether the program says by this that it waits for the next message."""

    @abstractmethod
    def is_from_model(self, heard: dict[str, Any]) -> bool: ...

    def can_wait_after(self, said: Message, stop: Stop) -> bool:
        """After any other reply, the program would go on by itself."""
        self._said = said
        offered = {tool.name for tool in self.request.tools}
        if said.calls:
            return stop == "tool_calls" and all(call.name in offered for call in said.calls)
        return stop == "end" and bool(said.text.strip())

    async def resume(self, request: Request) -> bool:
        """Go on with `request`. False if that is not the next step of this conversation."""
        news = self._news_in(request)
        if not news:
            return False
        try:
            async with asyncio.timeout(RESUME_TIMEOUT_S):
                if not await self._hand_over(news):
                    return False
        except (TimeoutError, GatewayError):
            return False
        self.request = request
        return True

    async def aclose(self) -> None:
        try:
            await self.process.aclose()
        finally:
            self.tools.close()

    def _news_in(self, request: Request) -> Sequence[Message]:
        """What follows the last request and its reply. Nothing if anything before has changed."""
        known = len(self.request.messages)
        earlier = replace(request, messages=request.messages[:known])
        if self._said is None or len(request.messages) <= known or earlier != self.request:
            return ()
        said = request.messages[known]
        if (said.role, said.text, said.calls) != ("assistant", self._said.text, self._said.calls):
            return ()
        return request.messages[known + 1 :]

    async def _hand_over(self, news: Sequence[Message]) -> bool:
        assert self._said
        if not self._said.calls:
            while not self.ends_turn(heard := await self.process.receive()):
                if self.is_from_model(heard):
                    return False
            await self.ask(news)
            return True
        # A program that waits for results can be given nothing else.
        blocks = [block for message in news for block in message.blocks]
        results = [block for block in blocks if isinstance(block, ToolResult) and fits_mcp(block)]
        if not (len(blocks) == len(results) == len(self._said.calls)):
            return False
        while self.process.has_unread:
            heard = await self.process.receive()
            if self.is_from_model(heard) or self.ends_turn(heard):
                return False
        return await self.tools.deliver(results)


class WaitingConversations:
    """By provider and conversation, the oldest first. Few are kept, since each program is large."""

    def __init__(self, _: Resources) -> None:
        self._waiting: dict[tuple[str, str], tuple[Conversation, asyncio.TimerHandle]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def take(self, key: tuple[str, str]) -> Conversation | None:
        if key not in self._waiting:
            return None
        conversation, timer = self._waiting.pop(key)
        timer.cancel()
        return conversation

    def keep(self, key: tuple[str, str], conversation: Conversation) -> None:
        self._expire(key)
        timer = asyncio.get_running_loop().call_later(KEPT_S, self._expire, key)
        self._waiting[key] = conversation, timer
        if len(self._waiting) > MAX_KEPT:
            self._expire(next(iter(self._waiting)))

    def discard(self, conversation: Conversation) -> None:
        """Nobody waits while the program exits."""
        task = asyncio.create_task(conversation.aclose())
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        for key in list(self._waiting):
            self._expire(key)
        await asyncio.gather(*self._closing)

    def _expire(self, key: tuple[str, str]) -> None:
        if conversation := self.take(key):
            self.discard(conversation)
