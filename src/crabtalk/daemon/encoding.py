"""The runtime's values as protocol messages."""

from typing import Any

import msgspec
from msgspec.structs import asdict

from crabllm import TextDelta, ThinkingDelta, ToolCall, Usage
from crabtalk.agent import events
from crabtalk.agent.errors import Refused
from crabtalk.agent.events import Event
from crabtalk.protocol import pb
from crabtalk.runtime.feed import SessionEvent
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.sessions.records import now

UINT32 = 2**32 - 1
MAX_SETTINGS = 100_000


def stream_event(event: Event, queued: QueuedTurn, extended: bool) -> pb.StreamEvent | None:
    """Without `extended`, only the events that a CrabTalk 0.0.18 client knows."""
    match event:
        case TextDelta():
            return pb.StreamEvent(chunk=pb.StreamChunk(content=event.text))
        case ThinkingDelta():
            return pb.StreamEvent(thinking=pb.StreamThinking(content=event.text))
        case events.ToolsStarted():
            calls = list(map(call_info, event.calls))
            for call, overlaps in zip(calls, event.overlapping, strict=True):
                call.overlaps = overlaps
            return pb.StreamEvent(tool_start=pb.ToolStartEvent(calls=calls))
        case events.ToolFinished():
            return pb.StreamEvent(tool_result=_tool_result(event))
        case events.ToolsCompleted():
            return pb.StreamEvent(tools_complete=pb.ToolsCompleteEvent())
        case events.Asked():
            return pb.StreamEvent(ask_user=pb.AskUserEvent(**msgspec.to_builtins(event)))
        case events.TurnEnded():
            return pb.StreamEvent(end=_end(event, queued))
        case events.StepRestarted() if not extended:
            return pb.StreamEvent(
                chunk=pb.StreamChunk(content="\n\n[starting this reply again]\n\n")
            )
        case _ if not extended:
            return None
        case events.StepEnded():
            step = pb.StepEndEvent(
                model=event.model,
                context_tokens=event.context_tokens,
                context_window=event.window,
                session_cost_usd=event.session_cost_usd,
            )
            return pb.StreamEvent(step_end=step)
        case events.StepRestarted():
            return pb.StreamEvent(step_restart=pb.StepRestartEvent(reason=event.reason))
        case events.Notice():
            return pb.StreamEvent(notice=pb.NoticeEvent(text=event.text))
        case events.Steered():
            return pb.StreamEvent(steered=pb.SteeredEvent(content=event.text))
        case events.Answered():
            return pb.StreamEvent(answered=pb.AnsweredEvent(id=event.id))
        case events.CommandOutput():
            return pb.StreamEvent(command_output=pb.CommandOutputEvent(text=event.text))
        case events.TodosChanged():
            return pb.StreamEvent(todos=pb.TodosEvent(**msgspec.to_builtins(event)))
        case events.TaskChanged():
            return pb.StreamEvent(task=pb.TaskEvent(**asdict(event)))


def agent_event(happening: SessionEvent, extended: bool) -> pb.AgentEventMsg | None:
    match event := happening.event:
        case TextDelta():
            kind, content = pb.TEXT_DELTA, event.text
        case ThinkingDelta():
            kind, content = pb.THINKING_DELTA, event.text
        case events.ToolsStarted():
            kind, content = pb.TOOL_START, ", ".join(call.name for call in event.calls)
        case events.ToolFinished():
            kind, content = pb.TOOL_RESULT, event.output
        case events.ToolsCompleted():
            kind, content = pb.TOOLS_COMPLETE, ""
        case events.TurnEnded():
            kind, content = pb.DONE, event.message
        case events.TaskChanged() if extended:
            about = f"{event.number} {event.agent}: {event.state}"
            kind, content = pb.TASK, f"{about}: {event.detail}" if event.detail else about
        case _:
            return None
    return pb.AgentEventMsg(
        agent=happening.agent,
        session=happening.session,
        kind=kind,
        content=content,
        timestamp=now(),
    )


def call_info(call: ToolCall) -> pb.ToolCallInfo:
    return pb.ToolCallInfo(name=call.name, arguments=call.arguments, id=call.id)


def token_usage(usage: Usage) -> pb.TokenUsage:
    counts = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.output,
        "total_tokens": usage.prompt + usage.output,
        "cache_hit_tokens": usage.cache_read,
        "cache_miss_tokens": usage.prompt - usage.cache_read,
        "reasoning_tokens": usage.reasoning,
    }
    return pb.TokenUsage(**{name: min(max(count, 0), UINT32) for name, count in counts.items()})


def settings_in(config: str) -> dict[str, Any]:
    """The `config` field of a request."""
    if len(config) > MAX_SETTINGS:
        raise Refused(413, f"`config` has at most {MAX_SETTINGS:,} characters.")
    try:
        return msgspec.json.decode(config or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise Refused(400, f"`config` must be a JSON object: {error}.") from None


def _tool_result(event: events.ToolFinished) -> pb.ToolResultEvent:
    return pb.ToolResultEvent(
        call_id=event.call.id,
        output=event.output,
        duration_ms=event.duration_ms,
        name=event.call.name,
        is_error=event.is_error,
        diff=event.diff,
    )


def _end(event: events.TurnEnded, queued: QueuedTurn) -> pb.StreamEnd:
    return pb.StreamEnd(
        agent=queued.agent,
        error=event.message,
        provider=event.provider,
        model=event.model,
        usage=token_usage(event.usage),
        session=queued.session,
        stop=event.stop,
        content=event.content,
        steps=event.steps,
        files=event.files,
        cost_usd=event.cost_usd,
        denied=[asdict(denial) for denial in event.denied],
    )
