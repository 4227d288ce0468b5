"""How single models differ from their service. `dialects.quirk_detection` finds the rest."""

import re
from typing import Any

from msgspec.structs import replace

from crabllm.dialects import Quirks
from crabllm.providers.presets import Preset

OPENAI_REASONING = {
    "token_limit_field": "max_completion_tokens",
    "encrypts_reasoning": True,
    "sampling": False,
}
CACHING = {"cache_marks": True, "automatic_cache": True}
# Each pattern is tried on `service:model`, and all that match apply, in order.
MODELS: tuple[tuple[str, dict[str, Any]], ...] = (
    (r"[^:]*:(gpt-[5-9]|o\d|codex)", OPENAI_REASONING),
    (r"[^:]*:gpt-(5\.[2-9]|[6-9])", {"top_effort": "xhigh"}),
    (r"[^:]*:(gpt-[34]|chatgpt)", {"reasoning_effort": False}),
    (r"azure:gpt-[34]", {"token_limit_field": "max_tokens"}),
    (r"(?!openrouter).*gemini-([3-9]|.*latest)", {"signs_calls": True}),
    (r".*(gemini-(1|2\.0)|gemma-[23]|claude-3-(5|haiku|opus))", {"reasoning_effort": False}),
    (r"openrouter:~?(anthropic/|qwen/|google/gemini)|qwen:qwen", CACHING),
    (r"openrouter:~?google/gemini", {"mark_stride": 10}),
    (r"bedrock:.*(claude-(?!3-5-sonnet|3-haiku|3-opus|3-sonnet|v2|instant)|nova)", CACHING),
    (r"bedrock:.*nova", {"marks_results": False}),
    (r"bedrock:.*(llama|mistral)", {"user_after_tool": False, "late_system": False}),
    (r"groq:(?!.*(gpt-oss|qwen))|xai:(?!grok-3-mini|grok-4\.[3-9])", {"reasoning_effort": False}),
    (r"mistral:(?!mistral-(small|medium)-latest)", {"reasoning_effort": False}),
)


def quirks_of(preset: Preset, model: str) -> Quirks:
    quirks = preset.quirks
    for pattern, changes in MODELS:
        if re.match(pattern, f"{preset.name}:{model}"):
            quirks = replace(quirks, **changes)
    return quirks
