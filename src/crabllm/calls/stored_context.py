"""The calls that may name what a provider stores, or leave a response stored there."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from crabllm.calls import Deployment, ResponseHead, TokenDemand
from crabllm.calls.hidden_input import hidden_in_body
from crabllm.calls.http_chat import HttpChatCall
from crabllm.calls.media import MediaCall
from crabllm.calls.passthrough import Passthrough
from crabllm.calls.raw_ids import may_have_field, refuse_raw_container, refuse_raw_ids
from crabllm.calls.sealed_ids import MARK, IdSeal
from crabllm.dialects.any_counts import usage_in
from crabllm.dialects.client import HistoryRepairs
from crabllm.dialects.messages.client import CLIENT as MESSAGES
from crabllm.dialects.request_body import RequestBody
from crabllm.dialects.responses.client import CLIENT as RESPONSES
from crabllm.dialects.signatures import ENVELOPE_MARKER
from crabllm.errors import GatewayError


class SealedChatCall(HttpChatCall):
    """A chat request whose client knows files and responses only by their sealed ids."""

    _seal: IdSeal | None = None
    _seals_reply = False

    def use(self, seal: IdSeal) -> None:
        if self._client is MESSAGES:
            self._use_for_container(seal)
            return
        if self._client is not RESPONSES and not may_have_field(self._body, b"file_id"):
            return  # Files are all that Chat Completions can name.
        refuse_raw_ids(self._body, seal.rules, is_responses=self._client is RESPONSES)
        names_ids = self._body.holds(MARK.encode())
        if names_ids:
            self.rewrite(seal.opened_request(self._body.data))
        if seal.rules.seals_responses and self._client is RESPONSES:
            is_stored = self._body.get("store") is not False
            self._seals_reply = names_ids or is_stored or self._may_start_container()
        if names_ids or self._seals_reply:
            self._seal = seal

    def _use_for_container(self, seal: IdSeal) -> None:
        if seal.rules.seals_responses:
            refuse_raw_container(self._body, seal.rules)
            if "container" in self.fields:
                self.rewrite(seal.opened_request(self._body.data))
            self._seal, self._seals_reply = seal, True

    def _may_start_container(self) -> bool:
        """One outlasts a response that is not stored."""
        return "tools" in self.fields and self._body.holds(b'"container')

    def attempt(self, deployment: Deployment) -> AsyncGenerator[ResponseHead | bytes]:
        if self._seal is None:
            return super().attempt(deployment)
        self.shortcut = None
        return self._sealed_attempt(deployment, self._seal)

    def fingerprint(self) -> bytes | None:
        """A reply with one key's ids is of no use to another, even where the cache is shared."""
        request = super().fingerprint()
        if request and self._seal:
            return request + self._seal.owner.encode()
        return request

    def failure(self, error: GatewayError) -> bytes:
        ending = super().failure(error)
        if self._seal and self._must_seal and self.deployment:
            return self._sealed(self._seal, self.deployment.provider.name, ending, False)
        return ending

    @property
    def _must_seal(self) -> bool:
        """A reply that was translated is stored nowhere."""
        return self._seals_reply and isinstance(self._path, Passthrough)

    def _sealed(self, seal: IdSeal, provider: str, reply: bytes, is_start: bool) -> bytes:
        if self._client is MESSAGES:
            return seal.sealed_container(provider, reply)
        return seal.sealed_reply(provider, reply, is_start=is_start)

    async def _sealed_attempt(
        self, deployment: Deployment, seal: IdSeal
    ) -> AsyncGenerator[ResponseHead | bytes]:
        seal.require_holder(deployment)
        provider, is_start = deployment.provider.name, True
        try:
            async with aclosing(super().attempt(deployment)) as pieces:
                if self._must_seal:
                    await seal.prepare()
                async for piece in pieces:
                    if not self._must_seal:
                        yield piece
                    elif isinstance(piece, bytes):
                        yield self._sealed(seal, provider, piece, is_start)
                        is_start = False
                    else:
                        body = piece.body and self._sealed(seal, provider, piece.body, True)
                        yield replace(piece, body=body)
        except GatewayError as error:
            seal.hide_in(error)
            raise


class CompactCall(MediaCall):
    """A request to `/v1/responses/compact`, which has a model shorten a conversation."""

    _body: RequestBody

    def __init__(self, data: bytes, seal: IdSeal) -> None:
        super().__init__("compact", data, {})
        self._seal = seal
        body = self._body
        refuse_raw_ids(body, seal.rules, is_responses=True)
        if body.holds(ENVELOPE_MARKER):
            body = body.mended(lambda whole: RESPONSES.mend(whole, HistoryRepairs()))
        self.rewrite(seal.opened_request(body.data))

    async def attempt(self, deployment: Deployment) -> AsyncGenerator[ResponseHead | bytes]:
        self._seal.require_holder(deployment)
        await self._seal.prepare()
        try:
            async with aclosing(super().attempt(deployment)) as pieces:
                async for piece in pieces:
                    yield piece
        except GatewayError as error:
            self._seal.hide_in(error)
            raise

    def demand(self, deployment: Deployment) -> TokenDemand:
        """It takes no limit on its output, so a budget holds the model's longest."""
        return TokenDemand(self.estimate().input, None, hidden=hidden_in_body(self._body, "input"))

    def _watched(self, body: bytes) -> bytes:
        self.usage = usage_in(body)
        if self._seal.rules.seals_responses and self.deployment:
            return self._seal.sealed_reply(self.deployment.provider.name, body, is_start=True)
        return body
