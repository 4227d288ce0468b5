"""Retries and fallback: try a call on one deployment after another until one answers."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Generic, TypeVar

from msgspec import Struct

from crabllm.calls import Call, ConversationKey, Deployment
from crabllm.errors import Fault, GatewayError, Unsupported, drop_tracebacks
from crabllm.routing.groups import Member, MemberLimits
from crabllm.routing.health import HealthTracker
from crabllm.routing.load_balancer import LoadBalancer

BASE_BACKOFF_S = 0.1
MAX_WAIT_S = 5.0
"""A provider whose `Retry-After` is longer than this is skipped, not waited for."""
MAX_AMENDMENTS = 4
COOLING_DOWN = "It was passed over, since it failed a moment ago."

T = TypeVar("T")
BeforeAttempt = Callable[[Deployment], Awaitable[None]]
"""Awaited before each deployment is asked. The gateway reserves budget in it."""


class StartedAnswer(Struct, Generic[T], frozen=True):
    """An answer that has given its first piece, and so can no longer be retried unseen."""

    first: T
    rest: AsyncGenerator[T]


class Router:
    """Tries a call on its deployments, with retries and fallback, until one starts to answer."""

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self.health = HealthTracker(clock)
        self._balancer = LoadBalancer()
        self._sleep = sleep

    async def begin(
        self,
        call: Call[T],
        models: Sequence[list[Deployment]],
        before_attempt: BeforeAttempt | None = None,
    ) -> StartedAnswer[T]:
        """If all fail, the error is the first one's, with the earliest time to retry.

        If `before_attempt` refuses, the call ends, but a fallback model is only skipped.
        """
        conversation_key = None
        for deployments in models:
            if len(deployments) > 1:
                conversation_key = call.conversation_key()
                break
        failures: dict[Deployment, GatewayError] = {}
        # A model that is cooling everywhere goes last, but is still tried.
        for model in sorted(models, key=self._all_cooling_down) if len(models) > 1 else models:
            try:
                ordered = self._ordered(model, conversation_key) if len(model) > 1 else model
                started = await self._any_of(ordered, call, before_attempt, failures)
            except GatewayError as refusal:
                if refusal.fault is Fault.OVERFLOW:
                    call.larger_models = [other for other in call.larger_models if other != model]
                    if call.larger_models:
                        return await self.begin(call, call.larger_models, before_attempt)
                if refusal.fault is not Fault.BUDGET or model is models[0]:
                    raise
                drop_tracebacks(refusal)
                failures |= dict.fromkeys(model, refusal)
                call.note_failure(model[0], refusal.message)
                continue
            if started:
                if model is not models[0] and models[0][0] not in failures:
                    call.note_failure(models[0][0], COOLING_DOWN)
                if conversation_key and call.deployment:
                    self._balancer.served(conversation_key, call.deployment)
                return started
        errors = [failures[deployment] for model in models for deployment in model]
        error = next((e for e in errors if not isinstance(e, Unsupported)), errors[0])
        if error.fault.retryable:
            waits = [
                pause_error.retry_after
                for pause_error in map(self.health.pause_error, failures)
                if pause_error
            ]
            waits += [e.retry_after for e in errors if e.provider is None]  # Members that are full.
            error.retry_after = min(filter(None, waits), default=error.retry_after)
        raise error

    def _all_cooling_down(self, deployments: list[Deployment]) -> bool:
        return all(map(self.health.is_cooling_down, deployments))

    def _ordered(
        self, deployments: list[Deployment], conversation_key: ConversationKey | None
    ) -> list[Deployment]:
        healthy = [
            d
            for d in deployments
            if not (self.health.is_cooling_down(d) or self.health.pause_error(d))
        ]
        first = self._balancer.choose(healthy or deployments, conversation_key)
        return list(dict.fromkeys((first, *healthy, *deployments)))

    async def _any_of(
        self,
        deployments: list[Deployment],
        call: Call[T],
        before_attempt: BeforeAttempt | None,
        failures: dict[Deployment, GatewayError],
    ) -> StartedAnswer[T] | None:
        """Try each in turn, then wait for those that asked for a short pause."""
        wait_left_s, rounds = MAX_WAIT_S, 0
        while True:
            waits = {}
            for deployment in deployments:
                if error := self.health.pause_error(deployment):
                    failures.setdefault(deployment, error)
                    call.note_failure(deployment, error.message)
                else:
                    if type(deployment) is Member and deployment.limits:
                        result = await self._within_limits(
                            deployment, deployment.limits, call, before_attempt
                        )
                    else:
                        result = await self._with_retries(deployment, call, before_attempt)
                    if isinstance(result, StartedAnswer):
                        return result
                    error = failures[deployment] = result
                hinted = error.retry_after if error.fault.retryable else None
                if hinted and rounds < deployment.provider.config.max_retries:
                    waits[deployment] = hinted
            if not waits or (wait := min(waits.values())) > wait_left_s:
                return None
            await self._sleep(wait + 0.002)  # An event loop's timer may fire a millisecond early.
            deployments, wait_left_s, rounds = list(waits), wait_left_s - wait, rounds + 1

    async def _within_limits(
        self,
        member: Member,
        limits: MemberLimits,
        call: Call[T],
        before_attempt: BeforeAttempt | None,
    ) -> StartedAnswer[T] | GatewayError:
        """A member that is full is passed over. That says nothing about its health."""
        slot = await limits.admit()
        if isinstance(slot, GatewayError):
            call.note_failure(member, slot.message)
            return slot
        try:
            result = await self._with_retries(member, call, before_attempt)
        except BaseException:
            limits.release(slot)
            raise
        if isinstance(result, GatewayError):
            limits.release(slot)
            return result

        async def counted() -> AsyncGenerator[T]:
            try:
                async with aclosing(result.rest):
                    yield result.first
                    async for piece in result.rest:
                        yield piece
            finally:
                limits.release(slot)
                limits.count_tokens(call)

        answer = counted()
        return StartedAnswer(await anext(answer), answer)

    async def _with_retries(
        self, deployment: Deployment, call: Call[T], before_attempt: BeforeAttempt | None
    ) -> StartedAnswer[T] | GatewayError:
        """Raises when the request is at fault, since nobody else would take it either."""
        if before_attempt:
            await before_attempt(deployment)
        self.health.mark_attempt(deployment)
        # A local model may first have to load.
        limit = None if deployment.provider.local else deployment.provider.config.timeout
        retries = amendments = 0
        while True:
            call.deployment, call.billable = deployment, True
            call.attempts += 1
            try:
                answer = call.attempt(deployment)
                first = await (anext(answer) if limit is None else _first_within(limit, answer))
            except GatewayError as failure:
                drop_tracebacks(failure)
                error, call.billable = deployment.provider.attribute_error(failure), False
                call.note_failure(deployment, error.message)
            else:
                self.health.succeeded(deployment)
                return StartedAnswer(first, answer)
            if isinstance(error, Unsupported):
                return error
            if error.fault.in_request:
                if amendments == MAX_AMENDMENTS or not call.adjust_for_refusal(deployment, error):
                    raise error
                amendments += 1
                continue
            out_of_retries = retries == deployment.provider.config.max_retries
            if out_of_retries or error.retry_after or not error.fault.retryable:
                self.health.failed(deployment, error)
                return error
            backoff = min(BASE_BACKOFF_S * 2**retries, MAX_WAIT_S)
            await self._sleep(random.uniform(backoff / 2, backoff))
            retries += 1


async def _first_within(limit: float, answer: AsyncGenerator[T]) -> T:
    try:
        async with asyncio.timeout(limit):
            return await anext(answer)
    except TimeoutError:
        raise GatewayError(Fault.TIMEOUT, f"no answer within its timeout of {limit:g} s") from None
