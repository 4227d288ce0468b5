"""The most tokens that one picture can count as, whatever its size."""

import re
from functools import lru_cache

MOST_TOKENS = (
    (r"claude", 6400),
    (r"gpt-4o-mini", 50_000),
    (r"gpt-[45]|\bo[134]\b|gemini", 25_000),
)
"""These services scale a picture down, or cut it into a limited number of tiles."""
OTHERS_AT_MOST, OTHERS_LIKELY = 100_000, 50_000
"""For any other model: twice the most that is known, and that most itself."""


@lru_cache(maxsize=256)
def picture_tokens(model: str, *, sure: bool) -> int:
    known = (tokens for pattern, tokens in MOST_TOKENS if re.search(pattern, model))
    return next(known, OTHERS_AT_MOST if sure else OTHERS_LIKELY)
