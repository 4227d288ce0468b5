"""What a provider's reason for stopping means.

The dialects share one table, since a compatible server often answers in another dialect's words.
"""

from crabllm.chat import Stop
from crabllm.dialects.provider_errors import stream_error

REASONS: dict[Stop, tuple[str, ...]] = {
    "end": (
        *("stop", "end", "end_turn", "eos", "eos_token", "complete", "finished", "normal"),
        *("pause_turn", "compaction"),  # Claude goes on when it is sent its reply again.
    ),
    "stop_sequence": ("stop_sequence",),
    "tool_calls": ("tool_calls", "tool_call", "tool_use", "function_call"),
    "length": ("length", "model_length", "max_tokens", "model_context_window_exceeded"),
    "filtered": (
        *("content_filter", "content_filtered", "guardrail_intervened"),
        *("sensitive", "safety", "recitation"),
    ),
    "refusal": ("refusal",),
}
STOPS = {reason: stop for stop, reasons in REASONS.items() for reason in reasons}


def stop_for(reason: str) -> Stop:
    """Raises for any other reason, such as `abort`: the reply cannot be taken for complete."""
    stop = STOPS.get(reason.lower())
    if stop is None:
        raise stream_error(f"it stopped with {reason!r}")
    return stop
