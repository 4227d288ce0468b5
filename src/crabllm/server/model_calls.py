"""Makes a model call of an HTTP request, and sends the client its answer."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from functools import lru_cache
from typing import TypeVar
from urllib.parse import quote

from crabllm.calls import Call, ResponseHead
from crabllm.calls.count_tokens import CountTokensCall
from crabllm.calls.http_chat import HttpChatCall
from crabllm.calls.media import MediaCall
from crabllm.calls.raw_ids import may_get_container
from crabllm.calls.reasoning_cache import CAPACITY_BYTES, ReasoningCache, ReasoningStore
from crabllm.calls.sealed_ids import IdRules, IdSeal
from crabllm.calls.stored_context import SealedChatCall
from crabllm.config import KeyConfig
from crabllm.dialects.chat.client import CLIENT as CHAT
from crabllm.dialects.client import ClientDialect
from crabllm.dialects.history_cache import HistoryStore
from crabllm.dialects.messages.client import CLIENT as MESSAGES
from crabllm.dialects.responses.client import CLIENT as RESPONSES
from crabllm.gateway import Gateway
from crabllm.keys import identity_of
from crabllm.providers.base import Endpoint
from crabllm.registry import HAS_FILES
from crabllm.server import attribution
from crabllm.server.agents import AgentModels
from crabllm.server.exchange import Exchange
from crabllm.server.model_list import ModelList
from crabllm.storage.base import new_id

Chat = TypeVar("Chat", bound=HttpChatCall)
HttpCall = Call[ResponseHead | bytes]
CLIENTS = {"/v1/chat/completions": CHAT, "/v1/responses": RESPONSES, "/v1/messages": MESSAGES}
MEDIA: Mapping[str, Endpoint] = {
    "/v1/embeddings": "embeddings",
    "/v1/images/generations": "images",
    "/v1/audio/speech": "speech",
    "/v1/audio/transcriptions": "transcriptions",
}
COUNT = "/v1/messages/count_tokens"
POST_ROUTES = (*CLIENTS, COUNT, *MEDIA)
COST = "x-crabllm-cost-usd: %.9f\r\n"


class ModelCalls:
    """What the routes of every kind of client share."""

    def __init__(self, gateway: Gateway, agents: AgentModels | None) -> None:
        self.gateway = gateway
        self.models = ModelList(gateway, agents)
        self._agents = agents
        self._reasoning = ReasoningStore(CAPACITY_BYTES)
        self._histories = HistoryStore()

    async def body(self, exchange: Exchange) -> bytes:
        return await exchange.body(self.gateway.config.max_body_mb)

    def make(self, route: str, data: bytes, headers: Mapping[str, str], key: KeyConfig) -> HttpCall:
        """The call for one of the `POST_ROUTES`."""
        if route in CLIENTS:
            return self._chat_call(CLIENTS[route], data, headers, key)
        if route == COUNT:
            return CountTokensCall(data, headers)
        return MediaCall(MEDIA[route], data, headers)

    def chat(
        self,
        kind: type[Chat],
        dialect: ClientDialect,
        data: bytes,
        headers: Mapping[str, str],
        key: KeyConfig,
    ) -> Chat:
        reasoning = ReasoningCache(self._reasoning, key.name + key.serial)
        return kind(dialect, data, headers, reasoning, self._histories)

    def seal_for(self, key: KeyConfig) -> IdSeal:
        registry = self.gateway.registry
        rules = IdRules(
            uploaded_files=registry.uploaded_files,
            seals_responses=registry.keys.locked,
            takes_raw_responses=self.gateway.config.raw_response_ids,
        )
        return IdSeal(self.gateway.storage, registry.documents, identity_of(key), rules)

    def _chat_call(
        self, dialect: ClientDialect, data: bytes, headers: Mapping[str, str], key: KeyConfig
    ) -> HttpChatCall:
        """With a seal, unless the request can neither name nor make anything that is stored."""
        if dialect is CHAT and HAS_FILES not in self.gateway.registry.documents:
            return self.chat(HttpChatCall, dialect, data, headers, key)
        call = self.chat(SealedChatCall, dialect, data, headers, key)
        if dialect is not MESSAGES or may_get_container(call.fields):
            call.use(self.seal_for(key))
        return call

    async def answer(
        self,
        exchange: Exchange,
        call: HttpCall,
        key: KeyConfig,
        pieces: AsyncGenerator[ResponseHead | bytes] | None = None,
    ) -> None:
        """`pieces` is for a route that asks the gateway itself, under caps of its own."""
        call.id = new_id()  # Here, so that a keep-alive which comes first has it too.
        exchange.added_headers += f"x-crabllm-request-id: {call.id}\r\n"
        if not (
            attribution.FIELDS.isdisjoint(call.fields)
            and attribution.HEADERS.isdisjoint(exchange.headers)
        ):
            attribution.attribute(call, exchange.headers)
        is_kept_alive = call.streamed and call.takes_keep_alives
        keep_alive = self.gateway.config.keep_alive if is_kept_alive else None
        if pieces is None and self._agents and self._agents.is_agent(call.model):
            pieces = self._agents.answer(call, key, exchange.headers)
        elif pieces is None:
            call.shortcut = exchange
            pieces = self.gateway.answer(call, key)
        try:
            async with aclosing(pieces):
                exchange.watch(keep_alive)
                async for piece in pieces:
                    if isinstance(piece, bytes):
                        await exchange.write(piece)
                        continue
                    exchange.added_headers += _about_answer(call)
                    if piece.body is None:
                        await exchange.begin(piece.content_type, piece.headers)
                    else:
                        await exchange.reply(200, piece.content_type, piece.body, piece.headers)
        finally:
            exchange.unwatch()
        if not exchange.ended:
            wants_cost = call.cost_usd is not None and "trailers" in exchange.headers.get("te", "")
            await exchange.end(trailers=COST % call.cost_usd if wants_cost else "")


def _about_answer(call: HttpCall) -> str:
    """Our own lines for the head of the reply."""
    lines = _provider_line(call.deployment.provider.name) if call.deployment else ""
    if call.cost_usd is not None:
        lines += COST % call.cost_usd
    if call.token_limit:
        lines += f"x-crabllm-max-tokens: {call.token_limit}\r\n"
    return lines


@lru_cache(256)
def _provider_line(name: str) -> str:
    return f"x-crabllm-provider: {quote(name)}\r\n"
