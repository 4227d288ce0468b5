"""Notice a results page that is about something else, as engines give to what looks like a bot."""

import math
import re
import unicodedata
from collections.abc import Sequence
from urllib.parse import unquote

from crabtalk.index.words import all_words, terms
from crabtalk.plugins.web.ranking import Hit

OPERATOR = re.compile(r"(?<!\S)(?:-|site:|filetype:|ext:)\S+", re.I)
"""A part of a query whose words a good result need not hold."""
STEM_LETTERS = 5
"""Words count as the same if they begin alike, so that plurals and spellings do not matter."""
SHARE_OF_HITS = 0.2


def are_related(query: str, hits: Sequence[Hit]) -> bool:
    """Whether a fifth of the hits each hold several of the query's words.

    One word is not enough, because a page for only the first word is a common wrong answer.
    """
    wanted = {_stem(word) for word in terms(OPERATOR.sub(" ", query), any_word=False)}
    needed = 3 if len(wanted) > 6 else min(len(wanted), 2)
    matching = [hit for hit in hits if _count_in(hit, wanted) >= needed]
    return len(matching) >= math.ceil(len(hits) * SHARE_OF_HITS)


def _count_in(hit: Hit, stems: set[str]) -> int:
    found = {_stem(word) for word in all_words(f"{hit.title} {hit.snippet} {unquote(hit.url)}")}
    return sum(any(word.startswith(stem) for word in found) for stem in stems)


def _stem(word: str) -> str:
    letters = (
        char for char in unicodedata.normalize("NFD", word) if not unicodedata.combining(char)
    )
    singular = "".join(letters).removesuffix("s") or word
    return singular[:STEM_LETTERS]
