"""The most tokens that a reply or a picture can take. The price data does not say."""

import re
from functools import lru_cache

MAX_OUTPUT_TOKENS = (
    (r"gpt-3\.5|gpt-4-turbo|gpt-4o-2024-05", 4096),
    (r"gpt-4o|gpt-5[.\d]*-chat", 16_384),
    (r"gpt-4\.1", 32_768),
    (r"gpt-5", 128_000),
    (r"o[134]($|-pro|-20)|o[34]-mini", 100_000),
    (r"gemini-(1\.5|2\.0)", 8192),
    (r"gemini-(2\.5|3)", 65_536),
)
MAX_PICTURE_TOKENS = (
    (r"claude", 6400),
    (r"gpt-4o-mini", 50_000),
    (r"gpt-[4-6]|\bo[134]\b|gemini", 25_000),
)
"""These services scale a picture down, or cut it into a limited number of tiles."""
UNKNOWN_PICTURE_MAX_TOKENS, UNKNOWN_PICTURE_LIKELY_TOKENS = 100_000, 50_000
"""For any other model: twice the most that is known, and that most itself."""


@lru_cache(maxsize=256)
def max_output_tokens(model: str) -> int | None:
    name = model.rpartition("/")[2]
    return next((tokens for pattern, tokens in MAX_OUTPUT_TOKENS if re.match(pattern, name)), None)


@lru_cache(maxsize=256)
def picture_tokens(model: str, *, worst_case: bool) -> int:
    known = (tokens for pattern, tokens in MAX_PICTURE_TOKENS if re.search(pattern, model))
    return next(known, UNKNOWN_PICTURE_MAX_TOKENS if worst_case else UNKNOWN_PICTURE_LIKELY_TOKENS)
