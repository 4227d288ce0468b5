"""Pass a request through to a provider of its own dialect, and watch the reply go by."""

import re
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress

import msgspec
from msgspec.structs import replace

from crabllm.calls import Deployment, QuirkLearner, ResponseHead, Shortcut
from crabllm.calls.hosted_tools import USE_IN_STREAM, fixed_searches, with_tool_limit
from crabllm.calls.output_limits import limited
from crabllm.calls.reasoning_cache import ReasoningCache
from crabllm.calls.stream_monitor import StreamMonitor
from crabllm.calls.translation import JSON, translated
from crabllm.chat import NO_USAGE, Event, Finish, Usage
from crabllm.dialects import EventRepairs, Quirks, Target, claude
from crabllm.dialects.assembly import MessageBuilder
from crabllm.dialects.client import (
    EVENT_STREAM,
    ClientDialect,
    HistoryRepairs,
    PassingRepairs,
    ReplyWriter,
    counts_in,
)
from crabllm.dialects.encoding import with_sound_unicode
from crabllm.dialects.estimate import BYTES_PER_TOKEN
from crabllm.dialects.quirk_detection import BAD_SIGNATURE
from crabllm.dialects.request_body import RequestBody
from crabllm.dialects.responses.read_reply import searches_in
from crabllm.dialects.signatures import ENVELOPE_MARKER
from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.providers.base import UpstreamRequest, is_whole, read_whole
from crabllm.providers.stream_reader import StreamReader
from crabllm.transport import HttpResponse

FORWARDED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta")
RETURNED_HEADERS = ("request-id", "x-request-id")
BAD_ID = re.compile(r"\bid\b|_id\b")
EMPTY_BODY = re.compile(rb"\s*(\{\s*\}|\[\s*\]|null)?\s*")
NO_REPAIRS = HistoryRepairs()
DEFAULT_CALL_ID_PATTERN = Quirks().call_id


class Passthrough:
    """Sends a client's body, nearly unchanged, to a provider that speaks the same dialect."""

    token_limit: int | None = None
    tool_limit: int | None = None
    shortcut: Shortcut | None = None
    """These three are copied from the `Call` before each attempt."""
    _history_repairs = NO_REPAIRS
    _reply_repairs: PassingRepairs | None = None
    _monitor: StreamMonitor | None = None
    _writer: ReplyWriter | None = None
    _usage: Usage | None = None
    _tried = b""
    _whole_bytes = _tool_uses = 0
    _has_begun = False
    """Whether a stream's head has been given. There is no further attempt after that."""

    def __init__(
        self,
        client: ClientDialect,
        body: RequestBody,
        headers: Mapping[str, str],
        reasoning_cache: ReasoningCache,
        quirk_learner: QuirkLearner,
    ) -> None:
        self._client, self._body, self._reasoning_cache = client, body, reasoning_cache
        self._headers = forwarded_headers(headers)
        self._quirk_learner = quirk_learner

    @property
    def usage(self) -> Usage | None:
        usage = self._monitor.usage if self._monitor else self._usage
        if usage and "web_search_options" in self._body.fields:
            return replace(usage, web_searches=fixed_searches(self._body))
        return usage

    def progress(self) -> tuple[int, int | None]:
        """As `Call.progress`. Only a stream shows any."""
        return (self._monitor.decoder.usage.prompt, self._tool_uses) if self._monitor else (0, None)

    @property
    def written(self) -> int:
        """An estimate of the tokens that the client has been given. An event holds about one."""
        return self._monitor.sent if self._monitor else self._whole_bytes // BYTES_PER_TOKEN

    async def attempt(self, deployment: Deployment) -> AsyncGenerator[ResponseHead | bytes]:
        provider, model = deployment
        target, streamed = self._quirk_learner.target(deployment), self._body.streamed
        self._tried, self._monitor, self._writer = self._outgoing(model, target), None, None
        headers: Mapping[str, str] = self._headers
        if target.quirks.binds_thinking:
            headers = claude.with_betas(headers, target.quirks)
        request = UpstreamRequest("chat", model, self._tried, streamed, headers)
        self._reply_repairs = None
        if self._client.repairs and not target.quirks.is_exact:
            self._reply_repairs = self._client.repairs(self._body, target, provider.habits(model))
        try:
            with await provider.exchange(request) as response:
                self._quirk_learner.accepted(deployment)
                if is_whole(response) == streamed:  # It did not answer in the form asked for.
                    answer = self._reshaped(provider.bursts(response, target), deployment)
                    async with aclosing(answer):
                        async for piece in answer:
                            yield piece
                elif not streamed:
                    body = self._whole(await read_whole(response), deployment, target)
                    yield ResponseHead(JSON, body, _returned_headers(response))
                else:
                    monitor = self._monitor = self._new_monitor(deployment, target)
                    take = self._take_if_routine if self.shortcut else None
                    reader = StreamReader(response, monitor.decoder, provider.config.timeout, take)
                    while not monitor.ended:
                        frames, failure = monitor.feed(await reader.read())
                        frames = frames and self._for_client(frames)
                        if monitor.assembly and monitor.complete:
                            self._reasoning_cache.remember(monitor.assembly.message())
                        if frames and not self._has_begun:
                            self._has_begun = True
                            yield ResponseHead(EVENT_STREAM, headers=_returned_headers(response))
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
        if self._monitor and self._monitor.sent:
            writer.resume(self._monitor.opening, self._monitor.sent)
        return writer.fail(error)

    def adjust_for_refusal(self, deployment: Deployment, refusal: GatewayError) -> bool:
        earlier = self._quirk_learner.target(deployment).quirks
        self._quirk_learner.refused(deployment, refusal)
        so_far = self._history_repairs
        self._history_repairs = HistoryRepairs(
            signatures=so_far.signatures or bool(BAD_SIGNATURE.search(refusal.message)),
            ids=so_far.ids or bool(BAD_ID.search(refusal.message)),
        )
        target = self._quirk_learner.target(deployment)
        if target.quirks.drops_stale_thinking != earlier.drops_stale_thinking:
            return True  # A header has changed.
        return self._outgoing(deployment.model, target) != self._tried

    def _outgoing(self, model: str, target: Target) -> bytes:
        body, quirks, repairs = self._body, target.quirks, self._history_repairs
        if self.token_limit:
            body = limited(body, self._client.name, self.token_limit)
        if self.tool_limit:
            body = with_tool_limit(body, self._client.name, self.tool_limit)
        if quirks.call_id != DEFAULT_CALL_ID_PATTERN:
            repairs = replace(repairs, ids=True)
        # Only here is the history decoded: it is known to hold what this provider will refuse.
        if (
            repairs.signatures
            or repairs.ids
            or quirks.replays_reasoning
            or not (quirks.late_system and quirks.user_after_tool)
            or body.holds(ENVELOPE_MARKER)
        ):
            repairs = replace(repairs, quirks=quirks, thinking_of=self._reasoning_cache.thinking_of)
            body = body.mended(lambda whole: self._client.mend(whole, repairs))
        return body.patched(model, self._client.patch(body, quirks))

    def _reshaped(
        self, bursts: AsyncGenerator[list[Event]], deployment: Deployment
    ) -> AsyncGenerator[ResponseHead | bytes]:
        provider, model = deployment
        repairs: EventRepairs | None = None
        try:
            asked = self._client.read(self._body.data)
        except GatewayError:
            self._writer = self._client.writer(model)
        else:
            self._writer = asked.writer(model)
            if provider.dialect.reply_repairs:
                repairs = provider.dialect.reply_repairs(asked.request, provider.habits(model))

        async def metered() -> AsyncGenerator[list[Event]]:
            async with aclosing(bursts):
                async for burst in bursts:
                    last = burst[-1]
                    if isinstance(last, Finish) and last.usage != NO_USAGE:
                        self._usage = last.usage
                    if mended := repairs(burst) if repairs else burst:
                        yield mended

        return translated(metered(), self._writer, self._body.streamed, self._reasoning_cache)

    def _take_if_routine(self, piece: bytes) -> bool:
        """Send a stream's piece by the shortcut, if it tells the gateway nothing."""
        shortcut, monitor = self.shortcut, self._monitor
        if not (self._has_begun and shortcut and monitor):
            return False
        if not (shortcut.can_write_now() and monitor.pass_if_routine(piece)):
            return False
        shortcut.write_now(self._for_client(piece))
        return True

    def _for_client(self, frames: bytes) -> bytes:
        if self._reply_repairs:
            frames = self._reply_repairs.frames(frames)
        if self.tool_limit:
            self._tool_uses += len(USE_IN_STREAM.findall(frames))
        return frames

    def _whole(self, body: bytes, deployment: Deployment, target: Target) -> bytes:
        """Read the usage of a reply that is not a stream, and give the body for the client."""
        body = with_sound_unicode(body)
        if EMPTY_BODY.fullmatch(body):
            raise GatewayError(Fault.BROKEN_STREAM, "the reply is empty")
        counts = counts_in(body, self._client.summary)
        self._usage = counts.usage() if counts else None
        if self._usage and self._client.name == "responses" and b'_search_call"' in body:
            self._usage = searches_in(body, self._usage)
        self._whole_bytes = len(body)
        if target.quirks.replays_reasoning:
            assembly = MessageBuilder()
            with suppress(GatewayError, msgspec.DecodeError):
                for event in deployment.provider.dialect.decode_whole(body, target):
                    assembly.add(event)
            self._reasoning_cache.remember(assembly.message())
        return self._reply_repairs.whole(body) if self._reply_repairs else body

    def _new_monitor(self, deployment: Deployment, target: Target) -> StreamMonitor:
        return StreamMonitor(
            deployment.provider.dialect.decoder(target),
            self._client.notable,
            self._client.unasked(self._body, target.quirks),
            MessageBuilder() if target.quirks.replays_reasoning else None,
        )


def forwarded_headers(headers: Mapping[str, str]) -> dict[str, str]:
    forwarded = {}
    for name in FORWARDED_HEADERS:
        if name in headers:
            forwarded[name] = headers[name]
    return forwarded


def _returned_headers(response: HttpResponse) -> tuple[tuple[str, str], ...]:
    headers = response.headers
    returned = []
    for name in RETURNED_HEADERS:
        if name in headers:
            returned.append((name, headers[name]))
    return tuple(returned)
