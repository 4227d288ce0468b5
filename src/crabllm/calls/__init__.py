"""What a caller wants of a model, in a form that can be tried on one deployment after another."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Generic, Literal, NamedTuple, Protocol, TypeVar
from urllib.parse import urlsplit

from msgspec import Raw, Struct
from msgspec.structs import replace

from crabllm.caller import Attribution
from crabllm.chat import Event, Usage
from crabllm.dialects import Target
from crabllm.dialects.encoding import digest
from crabllm.dialects.quirk_detection import quirks_from_error, room_for_output
from crabllm.errors import Fault, GatewayError
from crabllm.providers.base import Endpoint, Provider
from crabllm.storage.entries import FailedAttempt
from crabllm.transport import is_loopback

T = TypeVar("T")
ReplyFilter = Callable[[AsyncGenerator[list[Event]]], AsyncGenerator[list[Event]]]
CACHEABLE_CHARACTERS = 4096
OLLAMA_CLOUD = re.compile(r":(.*-)?cloud$", re.IGNORECASE)
SELF_HOSTED = ("ollama", "llamacpp", "mlx", "custom", "openai")


class Deployment(NamedTuple):
    """One model at one provider, under the name that it has there."""

    provider: Provider
    model: str

    @property
    def name(self) -> tuple[str, str]:
        return self.provider.name, self.model

    @property
    def weight(self) -> int:
        return self.provider.config.weight

    @property
    def order(self) -> int:
        """Those of a lower order are asked first. Only the members of a group differ in it."""
        return 1

    def through_responses(self) -> "Deployment":
        """The same model at the service's Responses API, where the settings allow that."""
        return Deployment(self.provider.through_responses or self.provider, self.model)

    @property
    def free(self) -> bool:
        """Whether it runs on the user's own hardware, on this machine or another."""
        return self.provider.local and not self._in_ollamas_cloud

    @property
    def on_this_machine(self) -> bool:
        provider = self.provider
        if (provider.config.kind or provider.preset.kind) not in SELF_HOSTED:
            return False
        if provider.config.proxy or self._in_ollamas_cloud:
            return False
        # A managed server has no address until it starts. OLLAMA_HOST is often a wildcard.
        host = self._host
        if not host:
            return provider.local
        return host in ("0.0.0.0", "::") or is_loopback(host)

    @property
    def is_at_loopback(self) -> bool:
        return is_loopback(self._host)

    @property
    def _host(self) -> str:
        return urlsplit(getattr(self.provider, "root", "")).hostname or ""

    @property
    def _in_ollamas_cloud(self) -> bool:
        return bool(OLLAMA_CLOUD.search(self.model)) or f".{self._host}".endswith(".ollama.com")


class HiddenInput(Struct, frozen=True):
    """The input of a request whose size in tokens its bytes do not show."""

    pictures: int = 0
    unsized: bool = False
    """It has a file, a PDF or a stored conversation, any of which may fill the window."""

    def __add__(self, other: "HiddenInput") -> "HiddenInput":
        return HiddenInput(self.pictures + other.pictures, self.unsized or other.unsized)


class TokenDemand(Struct, frozen=True):
    """How many tokens a call may use."""

    prompt: int
    """An estimate."""
    output: int | None = 0
    """The limit on each choice. None leaves it to the model."""
    choices: int = 1
    adjustable: bool = False
    """Whether the call obeys a `token_limit`."""
    hidden: HiddenInput = HiddenInput()
    tool_uses: tuple[int, ...] = ()
    """How often the provider may run each hosted tool. A `tool_limit` lowers each of them."""
    fixed_searches: int = 0
    """Web searches that are made whatever the limit."""
    search_units: int = 0
    """What a reranker may charge for. Each is priced as a file search."""
    unbounded: str = ""
    """The part of the request, if any, whose cost has no limit or is never reported."""
    window: int = 0
    """A context window that the request asks for, beyond the model's usual one."""
    long_cache: Literal["1h", "12h"] | None = None
    """Set if it may have its prompt cached for that long, which costs more."""

    @property
    def exceeds_its_bytes(self) -> bool:
        """Whether the model may read more tokens than the request has bytes."""
        hidden = self.hidden
        return bool(self.tool_uses or self.fixed_searches or hidden.unsized or hidden.pictures)


class ConversationKey(Struct, frozen=True):
    """Identifies a conversation, so that its requests go to the provider that has cached it."""

    opening: str
    """The same from its first request on, but perhaps shared with other conversations."""
    name: str
    """Its own from its second request on."""
    settled: bool = True
    """False for a first request too short to be cached, which may go anywhere."""

    @classmethod
    def of(cls, name: str, turns: Iterable[tuple[bool, str]]) -> "ConversationKey":
        """`turns` gives each message's text, after whether the model said it."""
        if name:
            return cls(digest(name), digest(name))
        asked: list[str] = []
        for by_model, text in turns:
            if by_model:
                return cls(digest(asked), digest(asked, text))
            asked.append(text)
        return cls(digest(asked), digest(asked), sum(map(len, asked)) >= CACHEABLE_CHARACTERS)


class ResponseHead(Struct, frozen=True):
    """The first piece of an answer to an HTTP client. Bytes follow, unless it has a `body`."""

    content_type: str
    body: bytes | None = None
    headers: tuple[tuple[str, str], ...] = ()


class Shortcut(Protocol):
    """The way to an HTTP client for the pieces of a stream that need no change.

    Such a piece is written as it arrives. Waking the call's task would cost more than the piece.
    """

    def can_write_now(self) -> bool: ...

    def write_now(self, data: bytes) -> None: ...


class Call(ABC, Generic[T]):
    """One request for a model, which the router may try on several deployments."""

    endpoint: Endpoint = "chat"
    model: str
    id = ""
    """That of its row in the ledger."""
    fields: Mapping[str, Raw] = MappingProxyType({})
    """The top level of an HTTP client's JSON body."""
    attribution: Attribution | None = None
    reply_filters: tuple[ReplyFilter, ...] = ()
    """Set by guardrails. A chat reply must pass through them, and so be translated."""
    trace_parent = ""
    """The client's `traceparent` header."""
    cost_usd: float | None = None
    """Known before the reply is sent only if that is whole, and its price needs no look-up."""
    fallback: tuple[str, ...] = ()
    larger_models: Sequence[list[Deployment]] = ()
    """The deployments of each model to try if the prompt does not fit the window."""
    deployment: Deployment | None = None
    """Who was asked last."""
    attempts = 0
    failures: tuple[FailedAttempt, ...] = ()
    billable = False
    """True from when a provider is asked until it refuses, since it may charge for the call."""
    token_limit: int | None = None
    """Set by a budget that cannot afford the output that was asked for."""
    limited_by: str | None = None
    """The name of the cap that set it. Empty for the budget of a key."""
    tool_limit: int | None = None
    """Set by a budget: the most uses of each hosted tool."""
    streamed = False
    takes_keep_alives = False
    """Whether its client skips comments in a stream."""
    cacheable = False
    """Whether a stored JSON body could stand for its answer."""
    is_cached = False
    """Whether it was answered with a stored body."""
    shortcut: Shortcut | None = None
    """Whoever must see every piece of the answer sets this back to None."""

    @property
    def usage(self) -> Usage | None:
        """As the provider stated it."""
        return None

    def note_failure(self, deployment: Deployment, error: str) -> None:
        self.failures += (FailedAttempt(deployment.provider.name, deployment.model, error),)

    def progress(self) -> tuple[int, int | None]:
        """The prompt's tokens if stated yet, else 0; and the hosted tools' uses, if known."""
        return 0, None

    @abstractmethod
    def attempt(self, deployment: Deployment) -> AsyncGenerator[T]:
        """The answer's pieces. It yields nothing while a failure could still be retried."""

    @abstractmethod
    def estimate(self) -> Usage:
        """The usage so far, for when the provider did not state it."""

    def demand(self, deployment: Deployment) -> TokenDemand | None:
        """None for a call that is never charged for."""
        return None

    def failure(self, error: GatewayError) -> bytes | None:
        """How a stream that has begun ends when `error` befalls it. Audio has no way to say."""
        return None

    def fingerprint(self) -> bytes | None:
        """All that decides the answer, if that may be cached."""
        return None

    def text(self) -> bytes:
        """The request, as JSON."""
        return b""

    def rewrite(self, text: bytes) -> None:
        """Send this in place of `text()`, with the same model. Only before the first attempt."""
        raise GatewayError(Fault.BAD_REQUEST, "A guardrail cannot change this kind of request.")

    def adjust_for_refusal(self, deployment: Deployment, refusal: GatewayError) -> bool:
        """Adapt the request to a refusal. Returns whether a retry would send something else."""
        return False

    def conversation_key(self) -> ConversationKey | None:
        return None


class Outcome(Struct, frozen=True, kw_only=True):
    """How a call ended. There is exactly one for each call that enters the gateway."""

    key: str
    endpoint: Endpoint
    model: str
    provider: str
    """Empty if none was asked."""
    usage: Usage
    estimated: bool
    seconds: float
    error: GatewayError | None
    aborted: bool
    """The caller left before the end."""
    cost_usd: float | None = None
    """None when the price is not known, or not yet."""
    attempts: int = 0
    cached: bool = False


class QuirkLearner:
    """Learns a model's quirks from the errors that one call gets.

    Other calls use them only once a retry has worked, because an error may quote the request.
    """

    def __init__(self) -> None:
        self._targets: dict[Deployment, Target] = {}
        self._unconfirmed: set[Deployment] = set()
        self._is_for_this_call_only = False

    def target(self, deployment: Deployment) -> Target:
        target = self._targets.get(deployment)
        if target is None:
            target = self._targets[deployment] = deployment.provider.target(deployment.model)
        return target

    def refused(self, deployment: Deployment, refusal: GatewayError) -> None:
        target = self.target(deployment)
        room = room_for_output(refusal.message)
        if room:
            quirks = replace(target.quirks, max_output=room)
            self._is_for_this_call_only = True  # The next prompt will leave other room.
        else:
            quirks = quirks_from_error(target.quirks, refusal.message)
        self._targets[deployment] = replace(target, quirks=quirks)
        self._unconfirmed.add(deployment)

    def accepted(self, deployment: Deployment) -> None:
        if not self._unconfirmed:
            return
        # By name, since the retry may have gone through the service's other API.
        for learned in [d for d in self._unconfirmed if d.name == deployment.name]:
            self._unconfirmed.remove(learned)
            if not self._is_for_this_call_only:
                learned.provider.adopt(learned.model, self._targets[learned])
