"""Text as the keyword index sees it."""

import re
import unicodedata

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, where spaces do not tell words apart.
# It is left to `re` to compile and keep, since that is slow and every daemon loads this module.
UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\U00020000-\U0003134f]+"
)
# `\w` lacks the vowel signs of Indic scripts, Hebrew and Arabic.
WORD = re.compile(
    r"(?:[^\W_]|[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff])+"
)
CLITIC = re.compile(r"(?<=\w)['\u2019](?:s|d|m|ll|re|ve)\b|\b\w+n['\u2019]t\b")
MAX_QUERY_CHARACTERS = 20_000
MAX_QUERY_WORDS = 500
STOP_WORDS = frozenset(
    """a about after again all also am an and any anything are as at be because been before being
    both but by can could did do does doing each else ever for from get got had has have having he
    hello her here hers hey hi him his how i if in into is it its just know let like many me might
    mine more most much must my myself need no not now of off ok okay on once one only or other our
    ours out over own please really remind same shall she should so some something such tell than
    thank thanks that the their theirs them then there these they thing things this those through
    to too up us very want was we were what when where whether which while who whom whose why will
    with would yes you your yours""".split()  # noqa: SIM905
)
# Worth searching for, but so frequent in talk that having one in common proves little.
EVERYDAY_WORDS = frozenset(
    """actually add ago almost already always another answer anyway around ask away back bad best
    better big bit call came case change check clear come coming day days different done down early
    easy end enough even every far feel few find fine first found full give go goes going gone good
    great half hard help high idea keep kind last late later least leave left less list little long
    look lot made main make maybe mean minute minutes morning move name never new next night nothing
    number often old open part people place point pretty problem put question quick quite rather
    read reply right run said say second see seem send set short show side since small soon sorry
    start still stop sure take think though thought three time times today together tomorrow took
    try turn two under until use used using usual way week well went whole without word work working
    write wrong year years yesterday yet""".split()  # noqa: SIM905
)
JSON_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-fA-F]{4}))")
SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n+")


def indexed(text: str) -> str:
    """A run without spaces becomes its characters and their pairs, so that any part is found."""
    spaced = re.sub(
        UNSPACED, lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", _folded(text)
    )
    return " ".join(WORD.findall(spaced) if spaced.isascii() else _words(spaced))


def terms(query: str, *, any_word: bool = True) -> list[str]:
    """The words that say what `query` is about. If none does and `any_word`, all of them."""
    text = _folded(head_and_tail(query, MAX_QUERY_CHARACTERS))
    text = re.sub(UNSPACED, lambda run: f" {' '.join(_pairs(run[0]) or [run[0]])} ", text)
    keywords = [word for word in _words(CLITIC.sub("", text)) if word not in STOP_WORDS]
    if not keywords and any_word:
        keywords = _words(text)
    found = list(dict.fromkeys(keywords))
    half = MAX_QUERY_WORDS // 2
    return found if len(found) <= MAX_QUERY_WORDS else found[:half] + found[-half:]


def all_words(text: str) -> set[str]:
    """Every word of a text, also of one in JSON, where an escape may stand before a word."""
    return set(indexed(f"{text} {JSON_ESCAPE.sub(_unescaped, text)}").split())


def distinctive(found: set[str]) -> set[str]:
    """The words that could give away what a text says."""
    long_enough = {word for word in found if len(word) >= (3 if word.isascii() else 2)}
    return long_enough - STOP_WORDS - EVERYDAY_WORDS


def head_and_tail(text: str, limit: int) -> str:
    """Cut the middle out of a long text: people ask before or after what they paste."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-limit // 2 :]}"


def sentences(text: str) -> list[str]:
    """Those that are about something."""
    return [s.strip() for s in SENTENCE_END.split(text) if terms(s, any_word=False)]


def main_question(message: str) -> str:
    """A message's last question, or failing that its last sentence."""
    found = sentences(message)
    questions = [sentence for sentence in found if sentence.endswith(("?", "\uff1f"))]
    return (questions or found or [message])[-1]


def chunks(text: str, size: int) -> list[str]:
    """`text` cut into parts of at most `size` characters, at the best break near each end."""
    found = []
    start = 0
    while len(text) - start > size:
        breaks = (text.rfind(b, start + size // 2, start + size) for b in ("\n\n", "\n", ". ", " "))
        end = next((at + 1 for at in breaks if at > 0), start + size)
        found.append(text[start:end])
        start = end
    return [piece.strip() for piece in (*found, text[start:]) if piece.strip()] or [""]


def best_chunk(parts: list[str], query: str) -> str:
    """The part with the most of the query's words. Their ends are cut in place of stemming."""
    stems = {term[: max(len(term) - 3, 4)] for term in terms(query)}
    folded = {part: _folded(part) for part in parts}
    counts = {stem: sum(stem in text for text in folded.values()) for stem in stems}
    return max(parts, key=lambda part: sum(1 / counts[s] for s in stems if s in folded[part]))


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else " "


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _words(text: str) -> list[str]:
    return [
        word
        for part in text.split()
        for word in ([part] if re.fullmatch(UNSPACED, part) else WORD.findall(part))
    ]


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]
