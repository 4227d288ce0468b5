"""Cut styled text into messages that are each whole, valid and within the limit."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import regex

from crabtalk.channels.text.formats import TextFormat
from crabtalk.channels.text.markdown import Run, Styles, read

TARGETS = {"link": ("", " ({})")}


@dataclass(frozen=True)
class Piece:
    """A part of a text that fits in one message."""

    text: str
    plain: str
    """The same without markup, for when the platform refuses `text`."""


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def split(markdown: str, text_format: TextFormat) -> list[Piece]:
    """No piece is blank, so blank text has none."""
    pieces = list(_pieces(read(markdown, text_format.marks), text_format))
    if not pieces:  # It was nothing but markup.
        return list(_pieces([Run(markdown)], text_format))
    return pieces


def _pieces(runs: list[Run], text_format: TextFormat) -> Iterator[Piece]:
    text = "".join(run.text for run in runs)
    styles = [run.styles for run in runs for _ in run.text]
    start = 0
    while start < len(text):
        window = slice(start, start + text_format.limit + 1)
        size, piece = _first(text[window], styles[window], text_format)
        if piece.plain.strip():
            yield piece
        start += size


def _first(text: str, styles: list[Styles], text_format: TextFormat) -> tuple[int, Piece]:
    """The longest start of `text` that fits and ends in a good place."""

    def runs(size: int) -> list[Run]:
        found = []
        at = 0
        for style, characters in groupby(styles[:size]):
            end = at + len(list(characters))
            found.append(Run(text[at:end], style))
            at = end
        return found

    def piece(size: int) -> Piece:
        return Piece(_write(runs(size), text_format), _write(runs(size), TextFormat(0, TARGETS)))

    def overflows(size: int) -> bool:
        written = piece(size)
        marks = sum(len(run.styles) for run in runs(size))
        longest = max(utf16_length(written.text), utf16_length(written.plain), size)
        return longest > text_format.limit or marks > text_format.max_styles

    size = len(text)
    if overflows(size):
        size = bisect_left(range(size), True, key=overflows)
        while size > 1:  # Escaping can make a shorter text the longer one, so look again.
            size = _boundary(text, size - 1)
            if not overflows(size):
                break
    return size, piece(size)


def _boundary(text: str, most: int) -> int:
    for gap in ("\n\n", "\n", " "):
        found = text.rfind(gap, most // 2, most)
        if found >= 0:
            return found + len(gap)
    ends = (match.end() for match in regex.finditer(r"\X", text[: most + 1]))
    return max((end for end in ends if end <= most), default=most)


def _write(runs: list[Run], text_format: TextFormat) -> str:
    """White space is kept outside the marks, which most platforms require."""
    written: list[str] = []
    opened: list[tuple[str, str]] = []
    space = ""

    def mark(side: int, style: str, detail: str) -> str:
        form = text_format.marks.get(style, ("", ""))[side]
        return form.format(text_format.escape_code(detail))

    def close_all_but(styles: Styles) -> None:
        while tuple(opened) != styles[: len(opened)]:
            written.append(mark(1, *opened.pop()))

    for text, styles in runs:
        close_all_but(styles)
        kinds = dict(styles)
        if not text.strip():
            space += text
            continue
        core = text.rstrip().lstrip("\n") if "pre" in kinds else text.strip()
        before, _, after = text.partition(core)
        space += before
        if "pre" in kinds:
            space = "\n\n" if "\n\n" in space else "\n"
        written.append(space if written else "")
        written += [mark(0, *style) for style in styles[len(opened) :]]
        opened[:] = styles
        is_code = "pre" in kinds or "code" in kinds
        written.append(text_format.escape_code(core) if is_code else text_format.escape(core))
        space = after
    close_all_but(())
    return "".join(written)
