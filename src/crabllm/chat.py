"""The neutral form of a conversation, which every dialect translates to and from."""

from typing import Any, Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]
Stop = Literal["end", "tool_calls", "length", "stop_sequence", "filtered", "refusal"]
CacheMark = Literal["5m", "1h"]
ToolChoice = Literal["auto", "none", "required"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Phase = Literal["commentary", "final_answer"]


class Value(Struct, frozen=True, omit_defaults=True):
    """The base of the neutral types: immutable, and encoded without its defaults."""


class Signature(Value, frozen=True):
    """A provider's signature on its own reasoning, valid only unchanged and only there."""

    issuer: str
    value: str


class Text(Value, frozen=True, tag="text"):
    """A block of text."""

    text: str
    cache: CacheMark | None = None
    phase: Phase | None = None
    """What OpenAI's Responses called the model's text, which it wants to be told again."""


class Media(Value, frozen=True, tag="media"):
    """An image, a document or a sound, given as base64 `data` or as a `url`."""

    media_type: str
    data: str = ""
    url: str = ""
    name: str = ""
    cache: CacheMark | None = None


class Thinking(Value, frozen=True, tag="thinking"):
    """Reasoning. When `redacted`, all of it is inside the signature."""

    text: str
    signature: Signature | None = None
    redacted: bool = False


class ToolCall(Value, frozen=True, tag="tool_call"):
    """A model's call of a tool. `arguments` is as the model wrote it, and may be bad JSON."""

    id: str
    name: str
    arguments: str
    signature: Signature | None = None
    cache: CacheMark | None = None


class ToolResult(Value, frozen=True, tag="tool_result"):
    """What a tool returned for one call."""

    call_id: str
    content: tuple[Text | Media, ...]
    is_error: bool = False
    cache: CacheMark | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


class Opaque(Value, frozen=True, tag="opaque"):
    """A block that is not modelled here. It is replayed only to its own dialect."""

    dialect: str
    data: dict[str, Any]


Block = Text | Media | Thinking | ToolCall | ToolResult | Opaque


# `dict=True` lets a message carry its own encodings; see `dialects.encoding`.
class Message(Value, frozen=True, dict=True):
    """Ordered blocks from one speaker. Tool results, and only they, have the role `tool`."""

    role: Role
    blocks: tuple[Block, ...]

    @classmethod
    def of(cls, role: Role, text: str) -> "Message":
        return cls(role, (Text(text),))

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks if isinstance(block, Text))

    @property
    def thinking(self) -> str:
        return "".join(block.text for block in self.blocks if isinstance(block, Thinking))

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.blocks if isinstance(block, ToolCall)]


class Tool(Value, frozen=True):
    """A tool that the model may call, with the JSON Schema of its arguments."""

    name: str
    description: str
    parameters: dict[str, Any]
    cache: CacheMark | None = None
    strict: bool = False


class JsonOutput(Value, frozen=True):
    """The answer must be JSON: any object, or one that fits `schema`."""

    schema: dict[str, Any] | None = None
    name: str = "response"
    strict: bool = False


class Reasoning(Value, frozen=True):
    """How hard to think: an effort, a budget of tokens, or both."""

    effort: Effort = "medium"
    budget: int | None = None
    optional: bool = False
    """Whether it is sent only to the models that are known to think unasked."""


LEAST_THINKING = Reasoning("none", optional=True)


class Request(Value, frozen=True, kw_only=True):
    """A chat request, in a form that does not depend on the provider."""

    model: str
    messages: tuple[Message, ...]
    system: tuple[Text, ...] = ()
    tools: tuple[Tool, ...] = ()
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    """These three reach only Ollama."""
    stop: tuple[str, ...] = ()
    tool_choice: ToolChoice = "auto"
    forced_tool: str = ""
    """The one tool that must be called. It overrides `tool_choice`."""
    parallel_calls: bool = True
    output: JsonOutput | None = None
    reasoning: Reasoning | None = None
    fallback: tuple[str, ...] = ()
    """Other models, tried in order when `model` fails."""
    conversation: str = ""
    """Names a conversation whose requests extend each other, so that its prompt is cached."""
    stream: bool = True
    """Whether the provider is asked to stream. The events are the same either way."""

    @property
    def forces_call(self) -> bool:
        return bool(self.forced_tool) or self.tool_choice == "required"


class Usage(Value, frozen=True):
    """Token counts. The three kinds of input are disjoint; `reasoning` is part of `output`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    web_searches: int = 0
    file_searches: int = 0
    """These two count the uses of a provider's own tools, which have fees."""
    cache_write_1h: int = 0
    cache_write_12h: int = 0
    """These two are the parts of `cache_write` that are kept longer, at a higher price."""
    stated_usd: float | None = None
    """The charge for one call, where the provider stated it. A sum has none."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input=self.input + other.input,
            cache_read=self.cache_read + other.cache_read,
            cache_write=self.cache_write + other.cache_write,
            output=self.output + other.output,
            reasoning=self.reasoning + other.reasoning,
            web_searches=self.web_searches + other.web_searches,
            file_searches=self.file_searches + other.file_searches,
            cache_write_1h=self.cache_write_1h + other.cache_write_1h,
            cache_write_12h=self.cache_write_12h + other.cache_write_12h,
        )


NO_USAGE = Usage()


class Start(Value, frozen=True):
    """The first event of a stream: who is answering."""

    provider: str
    model: str


class TextDelta(Value, frozen=True):
    """The next piece of the reply's text."""

    text: str
    refusal: bool = False
    phase: Phase | None = None


class ThinkingDelta(Value, frozen=True):
    """The next piece of the model's reasoning."""

    text: str


class ThinkingEnd(Value, frozen=True):
    """Ends a signed block of thinking. Unsigned thinking needs no end."""

    signature: Signature
    redacted: bool = False


class CallStart(Value, frozen=True):
    """The start of a tool call. `index` counts the calls of one reply from 0."""

    index: int
    id: str
    name: str
    signature: Signature | None = None


class CallDelta(Value, frozen=True):
    """The next piece of a tool call's arguments."""

    index: int
    arguments: str


class Finish(Value, frozen=True):
    """The provider said that the reply is complete."""

    stop: Stop
    usage: Usage


Event = Start | TextDelta | ThinkingDelta | ThinkingEnd | CallStart | CallDelta | Opaque | Finish


class Reply(Value, frozen=True, kw_only=True):
    """A model's whole answer, with who gave it and what it cost."""

    message: Message
    stop: Stop
    usage: Usage
    provider: str
    model: str
    cost_usd: float | None = None
    """None when the model has no known price."""
    cut_by: str | None = None
    """The `Cap` whose lowered token limit ended this reply early. Empty for a key's budget."""
