"""From a call to an answer that has begun."""

import asyncio
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from msgspec import Struct

from crabllm.calls import Call, ConversationKey, Deployment
from crabllm.errors import Fault, GatewayError, Unsupported
from crabllm.routing.health import HealthTracker
from crabllm.routing.load_balancer import LoadBalancer

BASE_BACKOFF_S = 0.1
MAX_WAIT_S = 5.0
"""A provider that asks for more patience than this is passed over, not waited for."""
MAX_AMENDMENTS = 4

T = TypeVar("T")
BeforeAttempt = Callable[[Deployment], Awaitable[None]]
"""Passed before each deployment is asked."""


class StartedAnswer(Struct, Generic[T], frozen=True):
    """An answer that has given its first piece, and so can no longer be retried unseen."""

    first: T
    rest: AsyncGenerator[T]


class Router:
    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self.health = HealthTracker(clock)
        self._choice = LoadBalancer()
        self._sleep = sleep

    async def begin(
        self, call: Call[T], models: Sequence[list[Deployment]], gate: BeforeAttempt | None = None
    ) -> StartedAnswer[T]:
        """If all fail, the error is the first one's, with the earliest time to retry.

        A refusal at the `gate` ends the call, except that a fallback model is only passed over.
        """
        thread = call.thread() if max(map(len, models)) > 1 else None
        failures: dict[Deployment, GatewayError] = {}
        # A model that is cooling everywhere goes last, but is still tried.
        for model in sorted(models, key=self._cooling) if len(models) > 1 else models:
            try:
                begun = await self._any_of(self._ordered(model, thread), call, gate, failures)
            except GatewayError as refusal:
                if refusal.fault is not Fault.BUDGET or model is models[0]:
                    raise
                failures |= dict.fromkeys(model, refusal)
                continue
            if begun:
                if thread and call.deployment:
                    self._choice.served(thread, call.deployment)
                return begun
        errors = [failures[deployment] for model in models for deployment in model]
        error = next((e for e in errors if not isinstance(e, Unsupported)), errors[0])
        if error.fault.retryable:
            waits = [bar.retry_after for bar in map(self.health.bar, failures) if bar]
            error.retry_after = min(filter(None, waits), default=error.retry_after)
        raise error

    def _cooling(self, deployments: list[Deployment]) -> bool:
        return all(map(self.health.cooling, deployments))

    def _ordered(
        self, deployments: list[Deployment], thread: ConversationKey | None
    ) -> list[Deployment]:
        if len(deployments) == 1:
            return deployments
        well = [d for d in deployments if not (self.health.cooling(d) or self.health.bar(d))]
        first = self._choice.first(well or deployments, thread)
        return list(dict.fromkeys((first, *well, *deployments)))

    async def _any_of(
        self,
        deployments: list[Deployment],
        call: Call[T],
        gate: BeforeAttempt | None,
        failures: dict[Deployment, GatewayError],
    ) -> StartedAnswer[T] | None:
        """Try each in turn, then wait for those that asked for a short pause."""
        patience, rounds = MAX_WAIT_S, 0
        while True:
            waits = {}
            for deployment in deployments:
                if error := self.health.bar(deployment):
                    failures.setdefault(deployment, error)
                elif isinstance(
                    result := await self._with_retries(deployment, call, gate), StartedAnswer
                ):
                    return result
                else:
                    error = failures[deployment] = result
                hinted = error.retry_after if error.fault.retryable else None
                if hinted and rounds < deployment.provider.config.max_retries:
                    waits[deployment] = hinted
            if not waits or (wait := min(waits.values())) > patience:
                return None
            await self._sleep(wait + 0.002)  # An event loop's timer may fire a millisecond early.
            deployments, patience, rounds = list(waits), patience - wait, rounds + 1

    async def _with_retries(
        self, deployment: Deployment, call: Call[T], gate: BeforeAttempt | None
    ) -> StartedAnswer[T] | GatewayError:
        """Raises when the request is at fault, since nobody else would take it either."""
        if gate:
            await gate(deployment)
        self.health.trying(deployment)
        retries = amendments = 0
        while True:
            try:
                begun = await _attempt(deployment, call)
            except GatewayError as failure:
                error, call.at_work = deployment.provider.attribute_error(failure), False
            else:
                self.health.succeeded(deployment)
                return begun
            if isinstance(error, Unsupported):
                return error
            if error.fault.in_request:
                if amendments == MAX_AMENDMENTS or not call.amend(deployment, error):
                    raise error
                amendments += 1
                continue
            spent = retries == deployment.provider.config.max_retries
            if spent or error.retry_after or not error.fault.retryable:
                self.health.failed(deployment, error)
                return error
            backoff = min(BASE_BACKOFF_S * 2**retries, MAX_WAIT_S)
            await self._sleep(random.uniform(backoff / 2, backoff))
            retries += 1


async def _attempt(deployment: Deployment, call: Call[T]) -> StartedAnswer[T]:
    call.deployment, call.at_work = deployment, True
    call.attempts += 1
    answer = call.attempt(deployment)
    limit = deployment.provider.config.timeout
    if limit is None or deployment.provider.local:  # A local model may first have to load.
        return StartedAnswer(await anext(answer), answer)
    try:
        async with asyncio.timeout(limit):
            return StartedAnswer(await anext(answer), answer)
    except TimeoutError:
        raise GatewayError(Fault.TIMEOUT, f"no answer within its timeout of {limit:g} s") from None
