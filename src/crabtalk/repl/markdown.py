"""Markdown as it streams.

Only whole lines are ever finished, so how the text was cut into pieces cannot change what is
printed. Every line is final when it ends, except a table's, whose columns depend on all its rows.
"""

import re
from abc import ABC, abstractmethod

from markdown_it import MarkdownIt
from rich import box
from rich.console import RenderableType
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from crabtalk.client.describe import printable
from crabtalk.repl.screen import HangingIndent, Verbatim, plain

FENCE = re.compile(r"( *)((?:[-*+]|\d{1,9}[.)]) +)?(`{3,}(?=[^`]*$)|~{3,}) *(\S*).*")
HEADING = re.compile(r" {0,3}(#{1,6}) +(.*)")
RULE = re.compile(r" {0,3}([-*_=])(?: *\1){2,} *")
ITEM = re.compile(r"( *)([-*+]|\d{1,9}[.)]) +(.*)")
QUOTE = re.compile(r" {0,3}((?:> ?)+)(.*)")
CELL_BORDER = re.compile(r"(?<!\\)\|")
ALIGNMENT = re.compile(r":?-+:?")
LIVE_CHARACTERS = 4000
LIVE_TABLE_ROWS = 30
HIGHLIGHT_CONTEXT_LINES = 20
MAX_HIGHLIGHTED_CHARS = 1000
THEME = Syntax.get_theme("ansi_dark")
MAX_INLINE_CHARS = 20_000
INLINE_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("image")


class LineRenderer(ABC):
    """Turns streamed text into finished lines, which can be printed, and an unfinished tail."""

    def __init__(self) -> None:
        self._open = ""

    def feed(self, piece: str) -> list[RenderableType]:
        self._open += piece
        if "\n" not in piece:
            return []
        *whole, self._open = self._open.split("\n")
        return [shown for line in whole for shown in self._take(line.removesuffix("\r"))]

    def close(self) -> list[RenderableType]:
        return self.feed("\n") if self._open else []

    def tail(self) -> list[RenderableType]:
        return [self._show(self._open[-LIVE_CHARACTERS:].removesuffix("\r"))] if self._open else []

    def _take(self, line: str) -> list[RenderableType]:
        return [self._show(line)]

    @abstractmethod
    def _show(self, line: str) -> RenderableType: ...


class Thinking(LineRenderer):
    """Renders the model's reasoning, dimmed and with a mark in the margin."""

    def _show(self, line: str) -> RenderableType:
        margin = Text("┊ ", "dim")
        return HangingIndent(margin, plain(line, "dim italic"), margin)


class Markdown(LineRenderer):
    """Renders the model's reply as Markdown, a line at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._code: CodeBlock | None = None
        self._table: list[str] = []
        self._in_list = False

    def close(self) -> list[RenderableType]:
        return [*super().close(), *self._end_table(), *self._end_code()]

    def tail(self) -> list[RenderableType]:
        if not self._table:
            return super().tail()
        return _table([*self._table[:2], *self._table[2:][-LIVE_TABLE_ROWS:]])

    def _take(self, line: str) -> list[RenderableType]:
        if self._code:
            return self._end_code() if self._code.ends_at(line) else [self._code.add(line)]
        if line.lstrip().startswith("|"):
            self._table.append(line)
            return []
        before = self._end_table()
        if fence := FENCE.fullmatch(line):
            indent, marker, ticks, language = fence.groups("")
            self._code = CodeBlock(ticks, len(indent + marker), language)
            return [*before, plain(f"{marker}╭─ {language}".rstrip(), "dim")]
        if line.strip():
            self._in_list = bool(ITEM.fullmatch(line)) or (self._in_list and line[0].isspace())
        return [*before, self._show(line)]

    def _show(self, line: str) -> RenderableType:
        if self._code:
            return plain(self._code.dedented(line))
        line = line.expandtabs(4).rstrip()
        if not line:
            return ""
        if heading := HEADING.fullmatch(line):
            return inline(heading[2], "bold underline" if len(heading[1]) < 3 else "bold")
        if RULE.fullmatch(line):
            return Text("─" * 40, "dim")
        if item := ITEM.fullmatch(line):
            marker = "•" if item[2] in "-*+" else item[2]
            return HangingIndent(Text(f"{item[1][:24]}{marker} "), inline(item[3]))
        if quote := QUOTE.fullmatch(line):
            margin = Text("▎ " * min(quote[1].count(">"), 8), "dim")
            return HangingIndent(margin, inline(quote[2], "italic"), margin)
        indent = len(line) - len(line.lstrip(" "))
        if indent >= 4 and not self._in_list:
            return plain(line)
        return HangingIndent(Text(" " * min(indent, 24)), inline(line[indent:]))

    def _end_table(self) -> list[RenderableType]:
        lines = self._table
        self._table = []
        return _table(lines)

    def _end_code(self) -> list[RenderableType]:
        code, self._code = self._code, None
        return [Text("╰─", "dim")] if code else []


class CodeBlock:
    """A fenced block, coloured a line at a time."""

    def __init__(self, ticks: str, indent: int, language: str) -> None:
        self._ticks = ticks
        self._indent = indent
        self._lexer = Syntax("", language or "text").lexer
        self._in_string = False
        self._context: list[str] = []

    def ends_at(self, line: str) -> bool:
        mark = self.dedented(line).rstrip()
        return mark.lstrip().startswith(self._ticks) and bool(re.fullmatch(r" {0,3}(`+|~+)", mark))

    def dedented(self, line: str) -> str:
        return line[: self._indent].lstrip(" ") + line[self._indent :]

    def add(self, line: str) -> Text:
        line = printable(self.dedented(line)).expandtabs(4)
        if not line or len(line) > MAX_HIGHLIGHTED_CHARS:
            return Verbatim(line)
        # Earlier lines say whether this one is inside a string. Lexing them again costs time, so
        # they are forgotten at a line that starts something new, and in any case now and then.
        if self._in_string:
            room = HIGHLIGHT_CONTEXT_LINES * 8
        elif line[0].isspace():
            room = HIGHLIGHT_CONTEXT_LINES
        else:
            room = 0
        self._context = [*self._context, line] if len(self._context) < room else [line]
        source = "\n".join(self._context)
        coloured = Verbatim(line)
        start = len(line) - len(source)
        for kind, token in self._lexer.get_tokens(source) if self._lexer else ():
            if start + len(token) > 0 and kind[:1] != ("Error",):
                coloured.stylize(THEME.get_style_for_token(kind), max(start, 0), start + len(token))
            start += len(token)
            self._in_string = not {"String", "Multiline"}.isdisjoint(kind)
        return coloured


def render_markdown(text: str) -> list[RenderableType]:
    """For a text that is already complete."""
    markdown = Markdown()
    return [*markdown.feed(text), *markdown.close()]


def _table(lines: list[str]) -> list[RenderableType]:
    rows = [_cells(line) for line in lines]
    if len(rows) < 2 or not all(map(ALIGNMENT.fullmatch, rows[1])):
        return [plain(line) for line in lines]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
    for number in range(max(map(len, rows))):
        head, alignment = ("".join(row[number : number + 1]) for row in rows[:2])
        right = alignment.endswith(":") and not alignment.startswith(":")
        table.add_column(inline(head), justify="right" if right else "left", overflow="fold")
    for row in rows[2:]:
        table.add_row(*map(inline, row))
    return [table]


def _cells(line: str) -> list[str]:
    inner = line.strip().removeprefix("|").removesuffix("|")
    return [cell.strip().replace("\\|", "|") for cell in CELL_BORDER.split(inner)]


def inline(source: str, style: str = "") -> Text:
    """A link is never clickable under another name: its address is written out beside it."""
    if len(source) > MAX_INLINE_CHARS:
        return Text(printable(source), style)
    text = Text(style=style)
    styles = []
    address = ""
    for token in PARSER.parseInline(source)[0].children or []:
        kind = token.type.rpartition("_")[0]
        if token.markup == "__":
            text.append("__")  # Far more often `__init__` than bold.
        elif token.nesting > 0:
            styles.append(INLINE_STYLES.get(kind, ""))
            address = str(token.attrs.get("href", address))
        elif token.nesting < 0:
            styles.pop()
            if kind == "link" and token.markup != "autolink":
                last_word = text.plain.rpartition(" ")[2]
                if last_word != address:
                    text.append(f" ({printable(address)})", "dim")
        else:
            code = ["cyan"] if token.type == "code_inline" else []
            text.append(printable(token.content), " ".join([*styles, *code]))
    return text
