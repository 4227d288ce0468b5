"""Takes secrets out of text that is bound for a log or an error."""

import re
from collections.abc import Iterable

MIN_SECRET_CHARS = 8
"""Anything shorter would match ordinary words."""
GENERATED_KEY = r"\bsk-[0-9a-f]{48}\b"
URL_PASSWORD = r"(?<=://)[^/@\s:]{0,200}:[^/\s]{1,500}(?=@)"


class Redactor:
    """Replaces known secrets, and text that looks like one, with `[redacted]`."""

    def __init__(self, secrets: Iterable[str]) -> None:
        known = sorted({s for s in secrets if len(s) >= MIN_SECRET_CHARS}, key=len, reverse=True)
        self._pattern = re.compile("|".join((*map(re.escape, known), GENERATED_KEY, URL_PASSWORD)))

    def __call__(self, text: str) -> str:
        return self._pattern.sub("[redacted]", text)
