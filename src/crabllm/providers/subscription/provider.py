"""The provider behind both kinds of subscription."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import ClassVar

from msgspec.structs import replace

from crabllm.chat import Event, Finish, Message, Request, Text
from crabllm.config import ProviderConfig
from crabllm.dialects import Target, claude
from crabllm.dialects.assembly import MessageBuilder
from crabllm.dialects.history import legalize
from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.providers.base import Provider, Resources, UpstreamRequest
from crabllm.providers.presets import Preset
from crabllm.providers.subscription.conversation import Conversation, WaitingConversations
from crabllm.providers.subscription.process import Process

START_TIMEOUT_S = 60
SILENCE_TIMEOUT_S = 600
NOT_ITS_FOLDER = (
    "The program that carries this conversation may name a working directory of its own. "
    "That is not where your tools work."
)


class SubscriptionProvider(Provider):
    """Answers chat requests through a program that is logged in."""

    prepaid = True
    program: ClassVar[str]
    login_command: ClassVar[str]
    window_tokens: ClassVar[int]

    def __init__(
        self, name: str, config: ProviderConfig, preset: Preset, resources: Resources
    ) -> None:
        super().__init__(name, config, preset, resources)
        if config.api_key or config.base_url:
            raise ValueError("this kind uses its program's login. Remove api_key and base_url.")
        self.paths = {}
        self._login_checked = False

    @abstractmethod
    async def new_conversation(self, request: Request, target: Target) -> Conversation:
        """One that has not been started."""

    @abstractmethod
    async def has_subscription(self) -> bool:
        """Asks the program. False too if it is logged in with a key that pays by the token."""

    @abstractmethod
    async def offered_models(self) -> tuple[str, ...]:
        """The one to start with comes first."""

    async def check_login(self) -> None:
        if not await self.has_subscription():
            raise GatewayError(Fault.AUTH, f"`{self.program}` is not logged in with a subscription")
        self._login_checked = True

    async def address(self, request: UpstreamRequest) -> tuple[str, Mapping[str, str]]:
        raise Unsupported("a subscription has no address of its own")

    async def window(self, model: str) -> int | None:
        return self.config.context_window or self.window_tokens

    async def stream(self, request: Request, target: Target) -> AsyncGenerator[list[Event]]:
        waiting = self.resources.shared(WaitingConversations)
        key = (self.name, request.conversation)
        conversation = waiting.take(key)
        try:
            request = _fit_for_a_program(request)
            if conversation and not await conversation.resume(request):
                waiting.discard(conversation)
                conversation = None
            if conversation is None:
                if not self._login_checked:
                    await self.check_login()
                conversation = await self.new_conversation(request, target)
                await self._begin(conversation)
            said = MessageBuilder()
            async with aclosing(self._timed(conversation.reply())) as bursts:
                async for burst in bursts:
                    for event in burst:
                        if not isinstance(event, Finish):
                            said.add(event)
                        elif key[1] and conversation.can_wait_after(said.message(), event.stop):
                            waiting.keep(key, conversation)
                            conversation = None
                            yield burst
                            return
                    yield burst
        except GatewayError as error:
            raise self.attribute_error(error) from None
        finally:
            if conversation:
                waiting.discard(conversation)

    def explain_error(self, error: GatewayError) -> GatewayError:
        mend = ""
        if error.fault is Fault.AUTH:
            self._login_checked = False
            mend = f" Install it if need be, and run: {self.login_command}"
        error.message = f"Provider {self.name!r}: {error.message.rstrip('. ')}.{mend}"
        return error

    def new_process(self) -> Process:
        """It runs in an empty folder, so that no project's settings reach it."""
        return Process(self.program, self.resources.home / "cache" / self.program, self.variables())

    def variables(self) -> Mapping[str, str]:
        """For every start of the program."""
        return {}

    async def _begin(self, conversation: Conversation) -> None:
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                await conversation.start()
                await conversation.ask(legalize(conversation.request.messages, conversation.target))
        except TimeoutError:
            problem = f"`{self.program}` did not start in {START_TIMEOUT_S} s"
            raise GatewayError(Fault.TIMEOUT, problem) from None

    async def _timed(self, bursts: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
        limit = self.config.timeout or SILENCE_TIMEOUT_S
        async with aclosing(bursts):
            while True:
                try:
                    async with asyncio.timeout(limit):
                        burst = await anext(bursts, None)
                except TimeoutError:
                    raise GatewayError(Fault.TIMEOUT, f"it was silent for {limit:g} s") from None
                if burst is None:
                    return
                yield burst


def _fit_for_a_program(request: Request) -> Request:
    if request.output or request.stop:
        raise Unsupported("a subscription takes no response format and no stop sequences")
    if not request.messages or request.messages[-1].role == "assistant":
        raise Unsupported("a subscription needs a message to answer, and cannot go on with its own")
    if request.forces_call:
        asking = Message.of("user", claude.call_in_words(request.forced_tool))
        request = replace(request, messages=(*request.messages, asking))
    elif request.tool_choice == "none":
        request = replace(request, tools=())
    parts = [*(part.text for part in request.system), NOT_ITS_FOLDER]
    return replace(request, system=(Text("\n\n".join(parts)),))
