"""What Claude's models ask of a request, whether it goes to Anthropic or through Bedrock."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from crabllm.chat import Message, Request, Text, Thinking
from crabllm.dialects import Quirks, Target
from crabllm.dialects.effort import BUDGETS, budget_of, nearest

log = logging.getLogger(__name__)
# The API demands a token limit. Each of these is within what the models it matches can write.
DEFAULT_LIMITS = ((r"claude-3-(5|7)", 8192), (r"claude-3", 4096), (r"claude", 32_000), (r"", 8192))
# Later models choose their own budget, and refuse to be given one.
FIXED_BUDGET = re.compile(r"claude-(3|\w+-4(-[015])?(-\d{8}|-v\d|@|$))|^(?!.*claude)")
ANY_JSON = Text("Answer with one JSON object and nothing else: no prose, no code fence.")
BINDING_BETA = "thinking-binding-controls-2026-08-01"
DROP_STALE_THINKING = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


def with_betas(headers: Mapping[str, str], quirks: Quirks) -> Mapping[str, str]:
    """The headers, with the beta that `DROP_STALE_THINKING` needs where that is sent."""
    if not quirks.drops_stale_thinking:
        return headers
    return {**headers, "anthropic-beta": joined_betas(headers.get("anthropic-beta"), BINDING_BETA)}


def joined_betas(*lists: str | None) -> str:
    names = (name.strip() for listed in lists if listed for name in listed.split(","))
    return ",".join(dict.fromkeys(names))


def call_in_words(tool: str) -> str:
    """Asks for the call that a request would force, of a model that cannot be forced."""
    which = f"the tool `{tool}`" if tool else "one of the tools"
    return f"Answer by calling {which}, and not in text."


def token_limit(request: Request, target: Target) -> int:
    model = target.base_model or request.model
    limit = request.max_tokens or next(n for p, n in DEFAULT_LIMITS if re.search(p, model))
    return min(limit, target.quirks.max_output or limit)


def sampling(request: Request) -> tuple[float | None, float | None]:
    """Temperature stops at 1 here, and may not be given together with `top_p`."""
    if request.temperature is None:
        return None, request.top_p
    return min(request.temperature, 1), None


def system(request: Request) -> list[Text]:
    """There is no switch for JSON without a schema, so that is asked for in words."""
    texts = [text for text in request.system if text.text.strip()]
    return [*texts, ANY_JSON] if request.output and not request.output.schema else texts


def thinking(
    request: Request, target: Target, history: list[Message], limit: int
) -> dict[str, Any]:
    """The request's fields that say how to think."""
    reasoning, quirks = request.reasoning, target.quirks
    if reasoning is None:
        if quirks.drops_stale_thinking:  # Such a model thinks adaptively in any case.
            return {"thinking": {"type": "adaptive", **DROP_STALE_THINKING}}
        return {}
    if reasoning.effort == "none":
        return least_thinking(quirks)
    if request.forces_call and not quirks.thinks_unasked:
        return _off(request, "a call is forced")
    if not FIXED_BUDGET.search(target.base_model or request.model):
        return _adaptive(nearest(reasoning.effort, quirks, "low", "max"), quirks)
    least, budget = BUDGETS["minimal"], budget_of(reasoning)
    if limit <= least:
        return _off(request, "the token limit leaves no room for it")
    if _loop_began_without_thinking(history):
        return _off(request, "the thinking that began this tool loop is not in the history")
    budget = max(budget if budget < limit else limit // 2, least)
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def least_thinking(quirks: Quirks) -> dict[str, Any]:
    if quirks.least_thinking == "unset":
        return {}
    if quirks.least_thinking == "adaptive":
        return _adaptive("low", quirks)
    return {"thinking": {"type": quirks.least_thinking}}


def _adaptive(effort: str, quirks: Quirks) -> dict[str, Any]:
    # With no `display`, the thinking and the notes between tool calls come without their text.
    settings: dict[str, Any] = {"type": "adaptive", "display": "summarized"}
    if quirks.drops_stale_thinking:
        settings |= DROP_STALE_THINKING
    return {"thinking": settings, "output_config": {"effort": effort}}


def _off(request: Request, reason: str) -> dict[str, Any]:
    log.info("thinking is off for this request to %s: %s", request.model, reason)
    return {}


def _loop_began_without_thinking(history: list[Message]) -> bool:
    """Thinking cannot be turned on in the middle of a tool loop."""
    opening = None
    for message in reversed(history):
        if message.role == "assistant":
            if not message.calls:
                break
            opening = message
    return opening is not None and not isinstance(opening.blocks[0], Thinking)
