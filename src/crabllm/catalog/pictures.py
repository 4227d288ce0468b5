"""The most tokens that one picture can count as, whatever its size."""

import re
from functools import lru_cache

MOST_TOKENS = (
    (r"claude", 6400),
    (r"gpt-4o-mini", 50_000),
    (r"gpt-[45]|\bo[134]\b|gemini", 25_000),
)
"""These services scale a picture down, or cut it into a limited number of tiles."""
FOR_ANY_OTHER_MODEL = 100_000


@lru_cache(maxsize=256)
def picture_tokens(model: str) -> int:
    known = (tokens for pattern, tokens in MOST_TOKENS if re.search(pattern, model))
    return next(known, FOR_ANY_OTHER_MODEL)
