"""Fit a request to what its target takes, and the reply to what the request asked for."""

from msgspec.structs import replace

from crabllm.chat import (
    CallDelta,
    CallStart,
    Event,
    Finish,
    Media,
    Message,
    Reasoning,
    Request,
    ToolResult,
)
from crabllm.dialects import ProviderDialect, ReplyHabits, Target, claude
from crabllm.dialects.encoding import memoized_each
from crabllm.dialects.history import legal_name
from crabllm.dialects.prompt_cache import with_head_mark, with_legal_marks


class RequestAdapter:
    """Adapts one request to its target's quirks, and maps the reply's events back."""

    def __init__(
        self,
        request: Request,
        target: Target,
        dialect: ProviderDialect,
        habits: ReplyHabits | None = None,
    ) -> None:
        quirks = target.quirks
        names = {legal_name(tool.name): tool.name for tool in request.tools}
        self._aliases = {alias: name for alias, name in names.items() if alias != name}
        if self._aliases:
            tools = tuple(replace(tool, name=legal_name(tool.name)) for tool in request.tools)
            forced = legal_name(request.forced_tool) if request.forced_tool else ""
            request = replace(request, tools=tools, forced_tool=forced)
        if quirks.max_output and (request.max_tokens or 0) > quirks.max_output:
            request = replace(request, max_tokens=quirks.max_output)
        if not quirks.sampling:
            request = replace(request, temperature=None, top_p=None)
        reasoning = _reasoning(request, target)
        if reasoning is not request.reasoning:
            request = replace(request, reasoning=reasoning)
        if quirks.forces_calls == "never" and request.forces_call:
            asking = Message.of("user", claude.call_in_words(request.forced_tool))
            messages = (*request.messages, asking)
            request = replace(request, messages=messages, tool_choice="auto", forced_tool="")
        request = with_head_mark(request, quirks)
        self.request = with_legal_marks(request) if quirks.cache_marks else request
        self._most_calls: int | None = None
        if not dialect.limits_calls and request.tool_choice == "none" and not request.forced_tool:
            self._most_calls = 0
        elif not dialect.limits_calls and not request.parallel_calls:
            self._most_calls = 1
        make_repairs = dialect.reply_repairs
        self._repairs = make_repairs(request, habits or ReplyHabits()) if make_repairs else None

    def restore(self, events: list[Event]) -> list[Event]:
        """The events as the asker should see them, without the calls that were not allowed."""
        if self._repairs:
            events = self._repairs(events)
        if self._most_calls is None and not self._aliases:
            return events
        return [restored for event in events if (restored := self._restored(event))]

    def _restored(self, event: Event) -> Event | None:
        most = self._most_calls
        match event:
            case CallStart() | CallDelta() if most is not None and event.index >= most:
                return None
            case CallStart() if event.name in self._aliases:
                return replace(event, name=self._aliases[event.name])
            case Finish(stop="tool_calls") if most == 0:
                return replace(event, stop="end")
        return event


def fits_responses(request: Request) -> bool:
    """Whether it has nothing that only Chat Completions takes."""
    return not request.stop and not any(memoized_each(request.messages, _has_sound))


def _has_sound(message: Message) -> bool:
    for block in message.blocks:
        for part in block.content if isinstance(block, ToolResult) else (block,):
            if isinstance(part, Media) and part.media_type.startswith("audio/"):
                return True
    return False


def _reasoning(request: Request, target: Target) -> Reasoning | None:
    quirks, asked = target.quirks, request.reasoning
    if quirks.forces_calls == "without_thinking" and request.forces_call:
        return Reasoning("none")
    if not quirks.reasoning_effort or (asked and asked.optional and not quirks.thinks_unasked):
        return None
    if not asked and request.tools and target.dialect == "chat" and quirks.chat_refuses == "tools":
        return Reasoning("none")  # The one effort at which Chat Completions may still take tools.
    return asked
