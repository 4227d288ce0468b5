"""What hosted models refuse beyond the rules of their dialect, in the services' own words."""

import re

from tests.fakes.provider.script import require

BINDING_BETA = "thinking-binding-controls-2026-08-01"
STRICT_CLAUDE = re.compile(r"claude-(sonnet-5-5|opus-5-5|fable-5-[12])")


def check(route, headers, body):
    model = str(body.get("model"))
    if route.endswith("/chat/completions"):
        check_chat(model, body)
    elif route.endswith("/responses"):
        require("stop" not in body, "Unknown parameter: 'stop'.")
        require("audio" not in model, f"The model '{model}' is not supported with Responses.")
    elif route.endswith("/messages"):
        check_claude(model, headers, body)


def check_chat(model, body):
    effort = body.get("reasoning_effort")
    if re.match(r"gpt-(5\.6|6)", model) and body.get("tools"):
        require(
            effort == "none" and not re.match(r"gpt-6(\.|-astra)", model),
            f"Function tools with reasoning_effort are not supported for {model} in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'.",
        )
    require(
        not re.match(r"gpt-[\d.]+-pro", model),
        "This model is only supported in v1/responses and not in v1/chat/completions.",
    )
    if model.startswith("deepseek-v4") and body.get("tool_choice", "auto") not in ("auto", "none"):
        is_off = body.get("thinking") == {"type": "disabled"}
        require(is_off, "Thinking mode does not support this tool_choice")
    if re.match("mistral-(small|medium)", model):
        require(
            effort in (None, "none", "high"),
            f"reasoning_effort='{effort}' is not supported for this model.",
        )
    elif model.startswith("mistral-"):
        require(effort is None, "reasoning_effort is not enabled for this model")


def check_claude(model, headers, body):
    thinking = body.get("thinking", {})
    kind = thinking.get("type")
    if "block_binding" in thinking:
        is_known = BINDING_BETA in headers.get("anthropic-beta", "").split(",")
        require(is_known, "thinking.block_binding: Extra inputs are not permitted")
    if kind in ("between_tools", "disabled"):
        require(len(thinking) == 1, f"thinking.{kind}: Extra inputs are not permitted")
    unsupported = f'"thinking.type.{kind}" is not supported for this model.'
    require(kind != "between_tools" or "sonnet-5-5" in model, unsupported)
    if STRICT_CLAUDE.match(model):
        require(kind not in ("disabled", "enabled"), unsupported)
        require(
            body.get("tool_choice", {}).get("type") not in ("any", "tool"),
            'tool_choice: type "tool" and "any" are not supported for this model.',
        )
