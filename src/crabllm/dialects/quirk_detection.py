"""Infer a model's quirks from a provider's error, since no table keeps up with them all."""

import re
from typing import Any

from msgspec.structs import replace

from crabllm.dialects import Quirks
from crabllm.dialects.effort import EFFORTS

BAD_SIGNATURE = re.compile(
    r"signature|encrypted[_ ]content|redacted_thinking|of type 'reasoning'|item with id 'rs_"
    r"|reasoning[_ ]?(content|details)",
    re.IGNORECASE,
)
ABOUT_LIMIT = re.compile(r"max(imum)?[_ ]?(completion|output)?[_ ]?tokens", re.IGNORECASE)
LIMIT = re.compile(
    r"(?:supports at most|less than or equal to|model limit of|\[1,) `?(\d{3,7})\b"
    r"|> (\d{3,7}), which is the maximum|to (\d{3,7}) \(exclusive\)"
)
MIN_OUTPUT_TOKENS = 256
WINDOW = re.compile(r"(?:maximum context length (?:is|of)|must be <=) (\d{3,8})\b")
PROMPT_SIZE = re.compile(
    r"(?:your request has|Given:) (\d{1,8}) `?input"
    r"|\b(\d{1,8}) (?:in|tokens from) the (?:input )?messages"
)
MIN_ROOM_TOKENS = 1024
"""With less room than this for the reply, the window counts as full."""
ABOUT_EFFORT = re.compile(r"reasoning.?effort|reasoning is mandatory|think value", re.IGNORECASE)
REFUSED_EFFORT = re.compile(
    r"(?:effort' does not support|not support effort level|unsupported value:|thinking.level"
    r"|reasoning_effort(?=[= ]'?\w+'? is not supported))"
    rf"[ =]'?({'|'.join(EFFORTS)})\b",
    re.IGNORECASE,
)


def _refused(field: str) -> str:
    named = rf"['`\"]?{field}['`\"]?"
    return (
        rf"(unsupported parameter|unknown parameter|argument supplied|support parameter):? {named}"
        rf"|{named} is (not supported with this model|deprecated|unsupported)"
    )


ERROR_PATTERNS: tuple[tuple[str, dict[str, Any]], ...] = (
    (r"function tools .{0,100}not supported .{0,150}v1/responses", {"chat_refuses": "tools"}),
    (r"only supported in v1/responses", {"chat_refuses": "everything"}),
    (r'tool_choice: type "tool" and "any" are not supported', {"forces_calls": "never"}),
    (
        r"thinking mode does not support this tool_choice",
        {"forces_calls": "without_thinking", "thinking_switch": True},
    ),
    (r'turn thinking off.{0,60}"between_tools"', {"least_thinking": "between_tools"}),
    (r'thinking\.type\.(disabled|between_tools)" is not supported', {"least_thinking": "adaptive"}),
    (
        r"block_binding\W+extra inputs|unexpected value.{0,200}thinking-binding-controls",
        {"anthropic_betas": False},
    ),
    (
        r"reasoning_effort is not enabled for this model",
        {"reasoning_effort": False, "refused_efforts": EFFORTS},
    ),
    (r"use 'max_completion_tokens' instead", {"token_limit_field": "max_completion_tokens"}),
    (_refused("max_completion_tokens"), {"token_limit_field": "max_tokens"}),
    (_refused("stream_options"), {"stream_usage": False}),
    (_refused("(temperature|top_p)") + "|'temperature' does not support", {"sampling": False}),
    (_refused(r"reasoning[._]?effort") + "|does not support thinking", {"reasoning_effort": False}),
    (r"verified to generate reasoning summaries", {"reasoning_summary": False}),
    (r"encrypted content is not supported", {"encrypts_reasoning": False}),
    (r"reasoning_content.{0,60}(passed back|is missing)", {"replays_reasoning": True}),
    (
        _refused("cache_control") + r"|\[cachePoint\] is not permitted|not allow prompt caching"
        r"|cache_control\W+extra inputs",
        {"cache_marks": False, "automatic_cache": False},
    ),
    (r"missing a thought_signature", {"signs_calls": True}),
    (r"system message must be at the beginning", {"late_system": False}),
    (r"unexpected role 'user' after role 'tool'", {"user_after_tool": False}),
    (r"unexpected role 'system' after", {"late_system": False}),
    (
        r"roles must alternate|should alternate with|successive user or assistant messages",
        {"alternating_roles": True, "late_system": False, "user_after_tool": False},
    ),
    (r"conversation blocks and tool result blocks cannot", {"user_after_tool": False}),
)


def room_for_output(message: str) -> int | None:
    """How many tokens the window has left for the reply, if a refusal says so and it is of use."""
    window, prompt = WINDOW.search(message), PROMPT_SIZE.search(message)
    if not (window and prompt):
        return None
    room = int(window[1]) - int(prompt[1] or prompt[2])
    return room if room >= MIN_ROOM_TOKENS else None


def quirks_from_error(quirks: Quirks, message: str) -> Quirks:
    if ABOUT_LIMIT.search(message) and (found := LIMIT.search(message)):
        limit = int(found[1] or found[2] or int(found[3]) - 1)
        return replace(quirks, max_output=limit) if limit >= MIN_OUTPUT_TOKENS else quirks
    if found := REFUSED_EFFORT.search(message):
        return replace(quirks, refused_efforts=(*quirks.refused_efforts, found[1].lower()))
    for pattern, changes in ERROR_PATTERNS:
        if re.search(pattern, message, re.IGNORECASE):
            return replace(quirks, **changes)
    if ABOUT_EFFORT.search(message):  # These two are the ones that many services lack.
        return replace(quirks, refused_efforts=(*quirks.refused_efforts, "none", "minimal"))
    return quirks
