"""Providers' wire formats, as pure functions and small state machines with no I/O."""

from collections.abc import Callable, Iterator
from typing import Literal, Protocol

from msgspec import Struct

from crabllm.chat import Effort, Event, Request, Stop, Usage

Dialect = Literal["chat", "responses", "messages", "gemini", "converse", "ollama"]
EventRepairs = Callable[[list[Event]], list[Event]]


class Quirks(Struct, frozen=True, kw_only=True, cache_hash=True):
    """How one service departs from its dialect, as data that the codecs read."""

    call_id: str = r"[a-zA-Z0-9_-]{1,40}"
    """The tool-call ids it accepts. Every service accepts nine letters and digits."""
    token_limit_field: str = ""
    """The one name that it knows the token limit by, if it minds."""
    max_output: int | None = None
    """The highest token limit that it accepts."""
    sampling: bool = True
    """Whether it takes `temperature` and `top_p`."""
    stream_usage: bool = True
    """Whether a stream reports usage only when asked."""
    replays_reasoning: bool = False
    """Whether it wants its unsigned reasoning sent back."""
    reasoning_effort: bool = True
    top_effort: Effort = "high"
    refused_efforts: tuple[str, ...] = ()
    thinking_switch: bool = False
    """Whether thinking is turned off by a field of its own, and not by an effort."""
    thinks_unasked: bool = False
    """Whether it is known to think when a request says nothing about that."""
    least_thinking: Literal["unset", "disabled", "between_tools", "adaptive"] = "unset"
    """The `thinking.type` with which a Claude model thinks least."""
    binds_thinking: bool = False
    """Whether a thinking block is valid only while all that came before it is unchanged."""
    anthropic_betas: bool = False
    """Whether it knows Anthropic's beta features."""
    forces_calls: Literal["always", "without_thinking", "never"] = "always"
    """When a request may demand a tool call."""
    prefers_responses: bool = False
    """Whether it is asked through Responses wherever the API is ours to choose."""
    chat_refuses: Literal["nothing", "tools", "everything"] = "nothing"
    """What the model takes only through Responses, and not through Chat Completions."""
    is_exact: bool = False
    """Whether the service defines its dialect, so that a reply passes through with no repair."""
    reasoning_summary: bool = True
    encrypts_reasoning: bool = False
    """Whether it hands over its reasoning, encrypted, when asked to."""
    signs_calls: bool = False
    """Whether it refuses a batch of calls whose first has no signature."""
    cache_marks: bool = False
    """Whether it takes marks on the blocks to cache."""
    automatic_cache: bool = False
    """Whether a conversation's prompt is cached only if we ask for that."""
    cache_switch: bool = False
    """Whether one field asks for that, in place of marks that we move."""
    marks_results: bool = True
    """Whether a message that holds tool results may have a mark."""
    mark_stride: int = 0
    """How many messages our mark rests for, where each move pays for the whole prompt again."""
    cache_key: bool = False
    """Whether it takes a conversation's name as `prompt_cache_key`."""
    billing_header: bool = True
    """Whether it knows to ignore the ever-changing first line of Claude Code's prompt."""
    late_system: bool = True
    """Whether a system message may come after the conversation has begun."""
    user_after_tool: bool = True
    """Whether a user message may directly follow a tool result."""
    alternating_roles: bool = False
    """Whether its chat template insists that the user and the assistant take turns."""

    @property
    def drops_stale_thinking(self) -> bool:
        """Whether it can be told to drop the thinking that an edit of the history made invalid."""
        return self.binds_thinking and self.anthropic_betas

    def needs_responses(self, *, with_tools: bool) -> bool:
        return self.chat_refuses == "everything" or (with_tools and self.chat_refuses == "tools")


class Target(Struct, frozen=True, cache_hash=True):
    """Where a request is going."""

    issuer: str
    quirks: Quirks
    dialect: Dialect = "chat"
    base_model: str = ""
    """The model behind the name in the request, where the settings say so."""
    window: int | None = None
    """The context window to ask for, in a dialect whose requests can."""


class ReplyHabits(Struct):
    """What a model's earlier replies have shown. Each reply may change it."""

    starts_in_reasoning: bool = False
    """Whether its template puts `<think>` in the prompt, so that a reply has only `</think>`."""


class Decoder(Protocol):
    """Turns one streamed reply into events. Raises `GatewayError` for a failed one."""

    usage: Usage
    stop: Stop | None
    """Set once the provider has said that the reply is complete."""

    def feed(self, data: bytes) -> Iterator[Event]:
        """Lazy, so that the events before a failure are seen however the bytes were chunked."""

    def close(self) -> Iterator[Event]:
        """The body has ended. Gives the `Finish`, or raises if the reply was not complete."""


class ProviderDialect(Struct, frozen=True):
    """A dialect as a provider speaks it."""

    name: Dialect
    encode: Callable[[Request, Target], bytes]
    decoder: Callable[[Target], Decoder]
    decode_whole: Callable[[bytes, Target], list[Event]]
    limits_calls: bool = True
    """Whether a request can ask for one call at most, or for none."""
    reply_repairs: Callable[[Request, ReplyHabits], EventRepairs] | None = None
    """Makes a filter that mends the events of one reply, for a dialect that servers bend."""
