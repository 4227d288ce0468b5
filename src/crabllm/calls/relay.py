"""Pass a request through to a provider of its own dialect, and watch the reply go by."""

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

import msgspec
from msgspec.structs import replace

from crabllm.calls import Deployment, Head
from crabllm.calls.hosted import USE_IN_STREAM, fixed_searches, with_tool_limit
from crabllm.calls.learning import Learning
from crabllm.calls.limits import limited
from crabllm.calls.recall import Recall
from crabllm.calls.translation import EVENT_STREAM, JSON, translated
from crabllm.calls.watch import Watch
from crabllm.chat import Event, Finish, Usage
from crabllm.dialects import Quirks, Target
from crabllm.dialects.assembly import Assembly
from crabllm.dialects.client import Client, Mending, Writer
from crabllm.dialects.estimate import BYTES_PER_TOKEN
from crabllm.dialects.incoming import Body
from crabllm.dialects.lessons import BAD_SIGNATURE
from crabllm.dialects.responses.read_reply import searches_in
from crabllm.dialects.seals import MARK
from crabllm.dialects.summary import counts_in
from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.providers.base import Errand
from crabllm.providers.replies import is_whole, next_piece, read_whole
from crabllm.transport import HttpResponse

FORWARDED = ("anthropic-beta", "anthropic-version", "openai-beta")
RETURNED = ("request-id", "x-request-id")
BAD_ID = re.compile(r"\bid\b|_id\b")
EMPTY = re.compile(rb"\s*(\{\s*\}|\[\s*\]|null)?\s*")
USUAL_IDS = Quirks().call_id


class Relay:
    def __init__(
        self, client: Client, body: Body, headers: Mapping[str, str], recall: Recall
    ) -> None:
        self._client, self._body, self._recall = client, body, recall
        self._headers = forwarded(headers)
        self._streamed = body.streamed
        self._refused = Mending()
        self._learning = Learning()
        self._tried = b""
        self._whole_bytes = 0
        self.token_limit: int | None = None
        self.tool_limit: int | None = None
        self._tool_uses = 0
        self._watch: Watch | None = None
        self._writer: Writer | None = None
        self._usage: Usage | None = None

    @property
    def usage(self) -> Usage | None:
        usage = self._watch.usage if self._watch else self._usage
        if usage and "web_search_options" in self._body.fields:
            return replace(usage, web_searches=fixed_searches(self._body))
        return usage

    def progress(self) -> tuple[int, int | None]:
        """As `Call.progress`. Only a stream shows any."""
        return (self._watch.decoder.usage.prompt, self._tool_uses) if self._watch else (0, None)

    @property
    def written(self) -> int:
        """An estimate of the tokens that the client has been given. An event holds about one."""
        return self._watch.sent if self._watch else self._whole_bytes // BYTES_PER_TOKEN

    async def attempt(self, deployment: Deployment) -> AsyncGenerator[Head | bytes]:
        provider, model = deployment
        target = self._learning.target(deployment)
        self._tried, self._watch, self._writer = self._outgoing(model, target), None, None
        errand = Errand("chat", model, self._tried, self._streamed, self._headers)
        try:
            with await provider.exchange(errand) as response:
                self._learning.accepted(deployment)
                if is_whole(response) == self._streamed:  # It did not answer in the form asked for.
                    answer = self._reshaped(provider.bursts(response, target), model)
                    async with aclosing(answer):
                        async for piece in answer:
                            yield piece
                elif not self._streamed:
                    body = await read_whole(response)
                    self._read(body, deployment, target)
                    yield Head(JSON, body, _returned(response))
                else:
                    watch = self._watch = self._watching(deployment, target)
                    begun = False
                    while not watch.ended:
                        frames, failure = watch.feed(await next_piece(response, watch.decoder))
                        if self.tool_limit:
                            self._tool_uses += len(USE_IN_STREAM.findall(frames))
                        if watch.assembly and watch.complete:
                            self._recall.remember(watch.assembly.message())
                        if frames and not begun:
                            begun = True
                            yield Head(EVENT_STREAM, headers=_returned(response))
                        if frames:
                            yield frames
                        if failure:
                            raise failure
        except GatewayError as error:
            if error.code == "previous_response_not_found":  # Another deployment may hold it.
                raise Unsupported(error.message, param="previous_response_id") from None
            raise

    def failure(self, error: GatewayError) -> bytes:
        writer = self._writer or self._client.writer(self._body.model)
        if self._watch and self._watch.sent:
            writer.resume(self._watch.opening, self._watch.sent)
        return writer.fail(error)

    def amend(self, deployment: Deployment, refusal: GatewayError) -> bool:
        self._learning.refused(deployment, refusal)
        self._refused = Mending(
            signatures=self._refused.signatures or bool(BAD_SIGNATURE.search(refusal.message)),
            ids=self._refused.ids or bool(BAD_ID.search(refusal.message)),
        )
        return self._outgoing(deployment.model, self._learning.target(deployment)) != self._tried

    def _outgoing(self, model: str, target: Target) -> bytes:
        body, quirks, mending = self._body, target.quirks, self._refused
        if self.token_limit:
            body = limited(body, self._client.name, self.token_limit)
        if self.tool_limit:
            body = with_tool_limit(body, self._client.name, self.tool_limit)
        if quirks.call_id != USUAL_IDS:
            mending = replace(mending, ids=True)
        # Only here is the history decoded: it is known to hold what this provider will refuse.
        if mending.signatures or mending.ids or quirks.replays_reasoning or body.holds(MARK):
            mending = replace(mending, quirks=quirks, thinking_of=self._recall.thinking_of)
            body = body.mended(lambda whole: self._client.mend(whole, mending))
        return body.patched(model, self._client.patch(body, quirks))

    def _reshaped(
        self, bursts: AsyncGenerator[list[Event]], model: str
    ) -> AsyncGenerator[Head | bytes]:
        async def metered() -> AsyncGenerator[list[Event]]:
            async with aclosing(bursts):
                async for burst in bursts:
                    if isinstance(last := burst[-1], Finish) and last.usage != Usage():
                        self._usage = last.usage
                    yield burst

        try:
            self._writer = self._client.read(self._body.data).writer(model)
        except GatewayError:
            self._writer = self._client.writer(model)
        return translated(metered(), self._writer, self._streamed, self._recall)

    def _read(self, body: bytes, deployment: Deployment, target: Target) -> None:
        if EMPTY.fullmatch(body):
            raise GatewayError(Fault.BROKEN_STREAM, "the reply is empty")
        counts = counts_in(body, self._client.summary)
        self._usage = counts.usage() if counts else None
        if self._usage and self._client.name == "responses" and b'_search_call"' in body:
            self._usage = searches_in(body, self._usage)
        self._whole_bytes = len(body)
        if target.quirks.replays_reasoning:
            assembly = Assembly()
            with suppress(GatewayError, msgspec.DecodeError):
                for event in deployment.provider.dialect.decode_whole(body, target):
                    assembly.add(event)
            self._recall.remember(assembly.message())

    def _watching(self, deployment: Deployment, target: Target) -> Watch:
        return Watch(
            deployment.provider.dialect.decoder(target),
            self._client.notable,
            self._client.unasked(self._body, target.quirks),
            Assembly() if target.quirks.replays_reasoning else None,
        )


def forwarded(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in FORWARDED if name in headers}


def _returned(response: HttpResponse) -> tuple[tuple[str, str], ...]:
    headers = response.headers
    return tuple([(name, headers[name]) for name in RETURNED if name in headers])
