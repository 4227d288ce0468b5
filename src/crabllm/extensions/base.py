"""The hooks that an extension may fill, and what they are told."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct, field

from crabllm.caller import Caller
from crabllm.calls import Call, Outcome
from crabllm.config import KeyConfig, SpendingCap
from crabllm.keys import Team
from crabllm.providers.base import Provider
from crabllm.redaction import Redactor
from crabllm.spending.budget import Budget


class RegistryView(Protocol):
    """What the built-in extensions read of the registry in force."""

    documents: Mapping[str, bytes]
    teams: dict[str, Team]
    caps: dict[str, SpendingCap]
    providers: dict[str, Provider]
    redact: Redactor


class Visit(Struct):
    """One call on its way through the extensions."""

    call: Call[Any]
    rights: KeyConfig
    caller: Caller
    budgets: Sequence[Budget] = ()
    notes: dict[str, Any] = field(default_factory=dict)
    """For an extension to keep what it needs from one hook to the next, under its own name."""
    reply: bytes | None = None
    """The body of an answer that was not streamed, once there is one."""

    @property
    def key(self) -> str:
        """The key's name. Empty where the gateway has no keys, and for callers in process."""
        return self.rights.name

    @property
    def model(self) -> str:
        """As it was asked for."""
        return self.call.model

    @property
    def labels(self) -> Mapping[str, str]:
        return self.caller.labels

    @property
    def body(self) -> bytes:
        """The request, as JSON."""
        return self.call.text()


class Extension:
    """Hooks that run around each call, which ends in one of `on_response` and `on_error`.

    Those two and `on_chunk` do not await, so that cancelling a call cannot skip them.
    """

    async def on_request(self, visit: Visit) -> None:
        """Raise `GatewayError` to refuse the call."""

    async def on_cache_lookup(self, visit: Visit) -> bytes | None:
        """A JSON body to answer with. Asked only for an HTTP chat call that is not streamed."""
        return None

    def on_chunk(self, visit: Visit, chunk: Any) -> None:
        """Bytes on their way to an HTTP client, or an event on its way to a caller in process."""

    def on_response(self, visit: Visit, outcome: Outcome) -> None:
        """The answer is complete, whether it was streamed, whole or cached."""

    def on_error(self, visit: Visit, outcome: Outcome) -> None:
        """The call was refused, failed or was abandoned."""
