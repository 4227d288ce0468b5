"""How each platform marks text up, and how much it takes in one message."""

import html
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

Marks = Mapping[str, tuple[str, str]]
URL_OR_SPECIAL = re.compile(r"(https?://[^\s`*]+)|([\\*_~|`\[<])")
MARKED_WORD = re.compile(r"(?<![^\W_])([*_~]).+\1(?![^\W_])")


@dataclass(frozen=True)
class TextFormat:
    """A platform's markup, and the size limit of one message."""

    limit: int
    """In UTF-16 units, markup included."""
    marks: Marks = field(default_factory=dict)
    """What opens and closes bold, italic, strike, code, pre, link and quote. `{}` stands for a
    link's target or a block's language. What is left out is written as plain text."""
    escape: Callable[[str], str] = str
    escape_code: Callable[[str], str] = str
    max_styles: int = 10_000


def _escape_html(text: str) -> str:
    return html.escape(text, quote=False)


def _escape_markdown(text: str) -> str:
    return URL_OR_SPECIAL.sub(lambda match: match[1] or f"\\{match[2]}", text)


def _marked_words_as_code(text: str) -> str:
    """Slack and WhatsApp have no escape, and would show part of `__init__.py` in italics."""

    def protect(word: re.Match[str]) -> str:
        is_at_risk = MARKED_WORD.search(word[0][:200]) and not re.search("`|://", word[0])
        return f"`{word[0]}`" if is_at_risk else word[0]

    return re.sub(r"\S+", protect, text)


def _break_fences(code: str) -> str:
    """None of these platforms can escape a fence, so it is broken with zero-width spaces."""
    return re.sub(r"`(?=``)", "`\u200b", code)


def _symmetric(**marks: str) -> dict[str, tuple[str, str]]:
    return {style: (mark, mark) for style, mark in marks.items()}


FENCED = {"pre": ("```\n", "\n```"), "code": ("`", "`")}
CHAT = {**FENCED, **_symmetric(bold="*", italic="_", strike="~")}
MARKDOWN = {
    **_symmetric(bold="**", italic="*", strike="~~", code="`"),
    "pre": ("```{}\n", "\n```"),
    "link": ("[", "]({})"),
}
HTML = {
    "bold": ("<b>", "</b>"),
    "italic": ("<i>", "</i>"),
    "strike": ("<s>", "</s>"),
    "code": ("<code>", "</code>"),
    "pre": ('<pre><code class="language-{}">', "</code></pre>"),
    "link": ('<a href="{}">', "</a>"),
    "quote": ("<blockquote>", "</blockquote>"),
}

# Telegram ignores a message's marks after the hundredth, and with them the links' targets.
TELEGRAM = TextFormat(4096, HTML, _escape_html, _escape_html, max_styles=100)
DISCORD = TextFormat(2000, MARKDOWN, _escape_markdown, _break_fences)
# The text above buttons can have no more than this.
SLACK = TextFormat(
    3000,
    {**CHAT, "link": ("<{}|", ">")},
    lambda text: _marked_words_as_code(_escape_html(text)),
    lambda code: _break_fences(_escape_html(code)),
)
WHATSAPP = TextFormat(4096, CHAT, _marked_words_as_code, _break_fences)
# In WeChat a bare < can hide the text after it.
WECHAT = TextFormat(1800, FENCED, lambda text: text.replace("<", "\uff1c"), _break_fences)
TRELLO = TextFormat(16_384, MARKDOWN, _escape_markdown, _break_fences)
