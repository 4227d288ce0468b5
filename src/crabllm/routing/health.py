"""Which deployments are failing, and which have asked to be left alone."""

from collections.abc import Callable

from msgspec import Struct

from crabllm.calls import Deployment
from crabllm.errors import Fault, GatewayError
from crabllm.lru import LRUCache

FIRST_COOLDOWN_S = 5.0
MAX_COOLDOWN_S = 120.0
MAX_RETRY_AFTER_S = 3600.0


class FailureState(Struct):
    """How long a deployment that has failed is avoided."""

    cooldown: float = 0
    cool_until: float = 0
    paused_until: float = 0
    fault: Fault = Fault.RATE_LIMIT


class HealthTracker:
    """Tracks the cooldown of failing deployments, and the pauses that they asked for."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._states: LRUCache[tuple[str, str], FailureState] = LRUCache(4096)
        self._has_failures = False
        """Whether there are any states. There seldom are, and then a call looks nothing up."""

    def is_cooling_down(self, deployment: Deployment) -> bool:
        """Whether others should be tried first."""
        state = self._states.get(deployment.name)
        return state is not None and self._clock() < state.cool_until

    def pause_error(self, deployment: Deployment) -> GatewayError | None:
        """The error to give instead of calling it, while its `Retry-After` has not passed."""
        state = self._states.get(deployment.name) if self._has_failures else None
        if state is None or (wait := state.paused_until - self._clock()) <= 0:
            return None
        problem = f"it asked for a pause, of which {wait:.0f} s remain"
        return deployment.provider.attribute_error(
            GatewayError(state.fault, problem, retry_after=wait)
        )

    def mark_attempt(self, deployment: Deployment) -> None:
        """After a cooldown one call is the probe, and the others stay away until it succeeds."""
        if self._has_failures and (state := self._states.get(deployment.name)):
            state.cool_until = self._clock() + state.cooldown

    def succeeded(self, deployment: Deployment) -> None:
        deployment.provider.last_fault = ""
        # A call that began before the pause says nothing about it.
        if self._has_failures and not self.pause_error(deployment):
            self._states.forget(deployment.name)
            self._has_failures = bool(self._states)

    def failed(self, deployment: Deployment, error: GatewayError) -> None:
        deployment.provider.last_fault = error.message
        deployment.provider.last_error = error
        state = self._states.get(deployment.name) or FailureState()
        if error.retry_after and error.fault.retryable:
            state.paused_until = self._clock() + min(error.retry_after, MAX_RETRY_AFTER_S)
            state.fault = error.fault
        else:
            state.cooldown = min(state.cooldown * 2 or FIRST_COOLDOWN_S, MAX_COOLDOWN_S)
            state.cool_until = self._clock() + state.cooldown
        self._states.put(deployment.name, state)
        self._has_failures = True
