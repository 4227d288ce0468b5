"""Which deployments are failing, and which have asked to be left alone."""

from collections.abc import Callable
from dataclasses import dataclass

from crabllm.calls import Deployment
from crabllm.errors import Fault, GatewayError
from crabllm.lru import LRUCache

FIRST_COOLDOWN_S = 5.0
MAX_COOLDOWN_S = 120.0
MAX_RETRY_AFTER_S = 3600.0


@dataclass
class FailureState:
    cooldown: float = 0
    cool_until: float = 0
    barred_until: float = 0
    fault: Fault = Fault.RATE_LIMIT


class HealthTracker:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._troubles: LRUCache[tuple[str, str], FailureState] = LRUCache(4096)

    def cooling(self, deployment: Deployment) -> bool:
        """Whether others should be tried first."""
        trouble = self._troubles.get(deployment.name)
        return trouble is not None and self._clock() < trouble.cool_until

    def bar(self, deployment: Deployment) -> GatewayError | None:
        """The error to give in its place, until the time that it asked for."""
        trouble = self._troubles.get(deployment.name) if self._troubles else None
        if trouble is None or (wait := trouble.barred_until - self._clock()) <= 0:
            return None
        problem = f"it asked for a pause, of which {wait:.0f} s remain"
        return deployment.provider.attribute_error(
            GatewayError(trouble.fault, problem, retry_after=wait)
        )

    def trying(self, deployment: Deployment) -> None:
        """After a cooldown one call is the probe, and the others stay away until it succeeds."""
        if self._troubles and (trouble := self._troubles.get(deployment.name)):
            trouble.cool_until = self._clock() + trouble.cooldown

    def succeeded(self, deployment: Deployment) -> None:
        deployment.provider.last_fault = ""
        # A call that began before the bar says nothing about it.
        if self._troubles and not self.bar(deployment):
            self._troubles.forget(deployment.name)

    def failed(self, deployment: Deployment, error: GatewayError) -> None:
        deployment.provider.last_fault = error.message
        trouble = self._troubles.get(deployment.name) or FailureState()
        if error.retry_after and error.fault.retryable:
            trouble.barred_until = self._clock() + min(error.retry_after, MAX_RETRY_AFTER_S)
            trouble.fault = error.fault
        else:
            trouble.cooldown = min(trouble.cooldown * 2 or FIRST_COOLDOWN_S, MAX_COOLDOWN_S)
            trouble.cool_until = self._clock() + trouble.cooldown
        self._troubles.put(deployment.name, trouble)
