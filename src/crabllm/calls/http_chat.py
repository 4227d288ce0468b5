"""A chat request from an HTTP client: passed through where it can be, else translated."""

import math
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, suppress
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from crabllm.calls import (
    Call,
    ConversationKey,
    Deployment,
    HiddenInput,
    QuirkLearner,
    ResponseHead,
    TokenDemand,
)
from crabllm.calls.hidden_input import hidden_in_body
from crabllm.calls.hosted_tools import hosted_tools
from crabllm.calls.neutral import NeutralCall
from crabllm.calls.output_limits import choices_in, limit_in
from crabllm.calls.passthrough import Passthrough, forwarded_headers
from crabllm.calls.reasoning_cache import ReasoningCache
from crabllm.calls.translation import translated
from crabllm.chat import Event, Finish, Request, Usage
from crabllm.dialects.client import ClientDialect, ParsedRequest, ReplyWriter
from crabllm.dialects.estimate import BYTES_PER_TOKEN, prompt_tokens
from crabllm.dialects.history_cache import HistoryCache, HistoryStore
from crabllm.dialects.openings import MIN_BYTES, ContinuedBody
from crabllm.dialects.request_adapter import fits_responses
from crabllm.dialects.request_body import RequestBody
from crabllm.errors import Fault, GatewayError, Unsupported

NOTHING_HIDDEN = HiddenInput()
SESSION_HEADERS = ("x-claude-code-session-id", "session-id", "session_id")
FIELDS_NOT_IN_CACHE_KEY = ("stream", "stream_options", "metadata")
STATEFUL_FIELDS = ("background", "conversation")
LONG_CONTEXT_BETA, LONG_CONTEXT_TOKENS = "context-1m", 1_000_000


class HttpChatCall(Call[ResponseHead | bytes]):
    """A chat request from an HTTP client, which is passed through or translated."""

    takes_keep_alives = True
    is_resent_as_it_grows = True
    """Whether to keep the opening of its body. Its dialect must read with `each_unread` then."""
    _passthrough: Passthrough | None = None
    _translation: tuple[ParsedRequest, NeutralCall] | None = None
    _path: Passthrough | NeutralCall | None = None
    """The one that was tried last."""
    _writer: ReplyWriter | None = None
    _hidden: HiddenInput | None = None

    def __init__(
        self,
        client: ClientDialect,
        data: bytes,
        headers: Mapping[str, str],
        reasoning_cache: ReasoningCache,
        histories: HistoryStore,
    ) -> None:
        self._histories = histories
        self._client, self._headers, self._reasoning_cache = client, headers, reasoning_cache
        if len(data) > MIN_BYTES and self.is_resent_as_it_grows:
            owner = reasoning_cache.owner, client.name
            body = histories.openings.read(owner, data, client.checks, client.history)
        else:
            body = RequestBody(data, client.checks)
        self._body = body
        self.model, self.fields, self.streamed = body.model, body.fields, body.streamed
        self.cacheable = not body.streamed
        self._quirk_learner = QuirkLearner()

    @property
    def usage(self) -> Usage | None:
        return self._path.usage if self._path else None

    def attempt(self, deployment: Deployment) -> AsyncGenerator[ResponseHead | bytes]:
        if direct := self._direct(deployment):
            self._path = self._passthrough = self._passthrough or Passthrough(
                self._client, self._body, self._headers, self._reasoning_cache, self._quirk_learner
            )
            self._path.token_limit, self._path.tool_limit = self.token_limit, self.tool_limit
            self._path.shortcut = self.shortcut
            return self._path.attempt(direct)
        self._path = None
        asked, self._path = self._translated()
        self._path.token_limit, self._writer = self.token_limit, asked.writer(deployment.model)
        self._path.reply_filters = self.reply_filters
        bursts = self._path.bursts(deployment)
        return translated(
            bursts, self._writer, self.streamed, self._reasoning_cache, self._path.request
        )

    def answered_by(
        self, answer: Callable[[Request], AsyncGenerator[list[Event]]]
    ) -> AsyncGenerator[ResponseHead | bytes]:
        """The reply in the client's dialect, when something other than a provider writes it."""
        asked, call = self._translated()
        self._path, self._writer, self.cacheable = call, asked.writer(self.model), False

        async def metered() -> AsyncGenerator[list[Event]]:
            async with aclosing(answer(call.request)) as bursts:
                async for burst in bursts:
                    if isinstance(last := burst[-1], Finish):
                        call.usage = last.usage
                    yield burst

        return translated(
            metered(), self._writer, self.streamed, self._reasoning_cache, call.request
        )

    def failure(self, error: GatewayError) -> bytes:
        """How a stream that has begun ends when `error` befalls it."""
        if isinstance(self._path, Passthrough):
            return self._path.failure(error)
        return (self._writer or self._client.writer(self.model)).fail(error)

    def estimate(self) -> Usage:
        if isinstance(self._path, NeutralCall):
            return self._path.estimate()
        return Usage(input=self._prompt_tokens(), output=self._path.written if self._path else 0)

    def demand(self, deployment: Deployment) -> TokenDemand:
        body, dialect = self._body, self._client.name
        if not self._direct(deployment):
            with suppress(GatewayError):  # The attempt will say what is wrong.
                demand = self._translated()[1].demand(deployment)
                return replace(demand, long_cache=self._long_cache(deployment))
        hosted = hosted_tools(body, dialect)
        is_long = LONG_CONTEXT_BETA in self._headers.get("anthropic-beta", "")
        return TokenDemand(
            self._prompt_tokens(),
            limit_in(body, dialect),
            choices_in(body),
            adjustable=True,
            hidden=self._hidden_input(),
            tool_uses=hosted.uses,
            fixed_searches=hosted.fixed_searches,
            unbounded=hosted.unbounded,
            window=LONG_CONTEXT_TOKENS if is_long else 0,
            long_cache=self._long_cache(deployment),
        )

    def progress(self) -> tuple[int, int | None]:
        return self._path.progress() if self._path else super().progress()

    def fingerprint(self) -> bytes | None:
        cache_control = self._headers.get("cache-control", "")
        fresh = "no-cache" in cache_control or "no-store" in cache_control
        if fresh or any(map(self._body.get, STATEFUL_FIELDS)):
            return None
        fields = {n: v for n, v in self._body.fields.items() if n not in FIELDS_NOT_IN_CACHE_KEY}
        whole = self._client.name, forwarded_headers(self._headers), fields
        return msgspec.json.encode(whole, order="deterministic")

    def text(self) -> bytes:
        return self._body.data

    def rewrite(self, text: bytes) -> None:
        self._body = RequestBody(text, self._client.checks)
        self.fields, self._translation, self._hidden = self._body.fields, None, None

    def adjust_for_refusal(self, deployment: Deployment, refusal: GatewayError) -> bool:
        if self._path is None:
            return False
        direct = self._direct(deployment)
        is_changed = self._path.adjust_for_refusal(direct or deployment, refusal)
        return is_changed or self._direct(deployment) != direct

    def conversation_key(self) -> ConversationKey:
        given = (self._body.get("prompt_cache_key"), *map(self._headers.get, SESSION_HEADERS))
        return ConversationKey.of(str(next(filter(None, given), "")), self._turns())

    def _direct(self, deployment: Deployment) -> Deployment | None:
        """Where the body can be passed through to, or None if it must be translated."""
        if self.reply_filters:
            return None
        provider, dialect = deployment.provider, self._client.name
        if provider.through_responses:
            quirks = self._quirk_learner.target(deployment).quirks
            if dialect == "responses" and quirks.prefers_responses:
                return deployment.through_responses()
            if dialect == "chat" and quirks.chat_refuses != "nothing":
                with_tools = "tools" in self._body.fields
                if quirks.needs_responses(with_tools=with_tools) and self._fits_responses():
                    return None
        return deployment if provider.dialect.name == dialect and provider.paths else None

    def _long_cache(self, deployment: Deployment) -> Literal["1h", "12h"] | None:
        if "prompt_cache_options" in self._body.fields and self._body.holds(b'"12h"'):
            return "12h"
        takes_marks = self._quirk_learner.target(deployment).quirks.cache_marks
        return "1h" if takes_marks and self._body.holds(b'"1h"') else None

    def _fits_responses(self) -> bool:
        try:
            return fits_responses(self._translated()[0].request)
        except GatewayError:
            return False

    def _hidden_input(self) -> HiddenInput:
        if self._hidden is None:
            self._hidden = hidden_in_body(self._body, self._client.history)
        return self._hidden

    def _prompt_tokens(self) -> int:
        data = self._body.data
        if self._hidden_input() != NOTHING_HIDDEN:  # A picture's bytes say nothing of its cost.
            with suppress(GatewayError):
                return prompt_tokens(self._client.read(data).request)
        return math.ceil(len(data) / BYTES_PER_TOKEN)

    def _translated(self) -> tuple[ParsedRequest, NeutralCall]:
        if self._translation is None:
            body, reasoning = self._body, self._reasoning_cache
            unread, earlier_items = body.data, []
            if isinstance(body, ContinuedBody):
                unread, earlier_items = body.rest.data, body.opening.items
            owner, size = (reasoning.owner, self._client.name), len(body.data)
            cache = HistoryCache(self._histories, owner, size, reasoning.restored, earlier_items)
            try:
                asked = self._client.read(unread, cache)
            except Unsupported:
                raise
            except GatewayError as error:
                error.provider = ""  # The fault is the client's, so no provider is named.
                raise
            request = replace(asked.request, stream=self.streamed)
            self._translation = asked, NeutralCall(request, self._quirk_learner)
        return self._translation

    def _turns(self) -> Iterator[tuple[bool, str]]:
        """Decodes only as many messages as are asked for."""
        yield False, _content_text(self._body.get("system") or self._body.get("instructions"))
        history = self._body.fields.get(self._client.history, msgspec.Raw(b"null"))
        try:
            items = msgspec.json.decode(history, type=list[msgspec.Raw] | str | None)
            for item in [] if isinstance(items, str) else items or []:
                turn = msgspec.json.decode(item, type=dict[str, Any])
                yield turn.get("role") not in ("system", "developer", "user"), _content_text(turn)
        except msgspec.ValidationError as error:
            raise GatewayError(Fault.BAD_REQUEST, f"`{self._client.history}`: {error}") from None
        if isinstance(items, str):
            yield False, items


def _content_text(value: Any) -> str:
    """A message's content without its cache marks, which move from request to request."""
    if isinstance(value, dict):
        value = [value.get(name) for name in ("text", "content", "tool_calls", "id")]
    if isinstance(value, list):
        return "".join(map(_content_text, value))
    return value if isinstance(value, str) else ""
