"""Read Markdown into runs of styled text, which can be cut anywhere."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token
from markdown_it.tree import SyntaxTreeNode as Node
from rich.cells import cell_len

from crabtalk.channels.text.formats import Marks

MAX_NESTING = 40
EMPHASIS = {"strong": "bold", "em": "italic", "s": "strike"}
LINKABLE = re.compile(r"https?://[\w-]+\.[^\s<>|()\"\\`]{1,400}")
LANGUAGE = re.compile(r"[\w+#.-]{0,30}", re.ASCII)
OPERAND_END = re.compile(r"[A-Za-z0-9)\]/\\]")
"""ASCII only: Chinese and Japanese put real emphasis inside a run of letters."""
EXTENSION = re.compile(r"\.\w")
PLATFORM_MARKUP = re.compile(r"<\S|!\[|\|\||==")
"""Plain text to CommonMark, but a tag, a picture, a spoiler or a highlight to Telegram."""
BOXES = {"[ ] ": "☐ ", "[x] ": "☑ ", "[X] ": "☑ "}
STRUCTURE = {"table_open", "heading_open", "bullet_list_open", "ordered_list_open", "fence"}

Styles = tuple[tuple[str, str], ...]
"""Outermost first, each with its link target or language."""


class Run(NamedTuple):
    """A stretch of text that has the same styles throughout."""

    text: str
    styles: Styles = ()


class Parser(MarkdownIt):
    """A CommonMark parser, with tables, that leaves links as they were written."""

    def __init__(self) -> None:
        super().__init__("commonmark", {"html": False, "maxNesting": MAX_NESTING})
        # A definition that nothing refers to would vanish.
        self.enable(["table", "strikethrough"]).disable("reference")
        self.core.ruler.after("inline", "literal_marks", _restore_literal_marks)

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


def _restore_literal_marks(state: StateCore) -> None:
    """Turn back into text the emphasis that CommonMark finds in `2*3*4` or `__init__.py`."""
    for block in state.tokens:
        tokens = block.children or []
        opened: list[int] = []
        for place, token in enumerate(tokens):
            if token.type in ("em_open", "strong_open"):
                opened.append(place)
            elif token.type in ("em_close", "strong_close"):
                start = opened.pop()
                if _is_literal(tokens, start, place):
                    for mark in (tokens[start], token):
                        mark.type, mark.nesting, mark.content = "text", 0, mark.markup
                    block.meta["has_literal_marks"] = True


def _is_literal(tokens: list[Token], start: int, end: int) -> bool:
    """Whether a pair of marks belongs to a formula, a name in code or a pattern of files."""
    mark = tokens[start].markup
    before = "".join(token.content for token in tokens[max(start - 3, 0) : start])
    if start and tokens[start - 1].type not in ("text", "text_special", "em_open", "strong_open"):
        before = ""
    inside = "".join(token.content for token in tokens[start + 1 : min(end, start + 9)])
    after = tokens[end + 1].content if end + 1 < len(tokens) else ""
    if OPERAND_END.search(before[-1:]):
        return True
    if mark == "*":
        return inside.startswith((".", "/")) or after[:1].isdecimal()
    if mark == "__":
        return inside.isascii() and inside.isidentifier()
    return mark == "_" and bool(EXTENSION.match(after))


def read(markdown: str, marks: Marks) -> list[Run]:
    """With only the styles that `marks` can show."""
    tokens = Parser().parse(markdown)
    if any(token.level >= MAX_NESTING - 1 for token in tokens):  # The parser drops what is deeper.
        return [Run(markdown)]
    try:
        return list(Reader(markdown, marks).blocks(Node(tokens).children, (), ""))
    except RecursionError:
        return [Run(markdown)]


def is_structured(markdown: str) -> bool:
    """Whether a platform's own Markdown would show it better, and would neither hide nor fetch."""
    tokens = Parser().parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    if any(
        t.type == "image" or (t.type == "text" and PLATFORM_MARKUP.search(t.content))
        for t in inline
    ):
        return False
    if any(token.meta.get("has_literal_marks") for token in tokens):
        return False
    return any(token.type in STRUCTURE for token in tokens) or markdown.count("$$") >= 2


def fenced(text: str, language: str = "") -> str:
    """Markdown that shows `text` exactly."""
    longest_run = max(map(len, re.findall("`+", text)), default=0)
    fence = "`" * max(longest_run + 1, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def literal(text: str) -> str:
    """Markdown that shows a line as it is."""
    return re.sub(r"([\\`*_~\[\]<>#|&])", r"\\\1", text)


class Reader:
    """Turns a parsed Markdown tree into runs, with only the styles that a platform can show."""

    def __init__(self, markdown: str, marks: Marks) -> None:
        self._lines = re.split(r"\r\n?|\n", markdown)
        self._marks = marks

    def blocks(
        self, nodes: Sequence[Node], styles: Styles, margin: str, gap: str = "\n\n"
    ) -> Iterator[Run]:
        for index, node in enumerate(nodes):
            if index:
                yield Run(gap + margin, styles)
            yield from self._block(node, styles, margin)

    def _block(self, node: Node, styles: Styles, margin: str) -> Iterator[Run]:
        match node.type:
            case "paragraph":
                yield from self._inline(node, styles, margin)
            case "heading":
                yield from self._inline(node, self._with(styles, "bold"), margin)
            case "blockquote" if "quote" in self._marks:
                yield from self.blocks(node.children, self._with(styles, "quote"), margin)
            case "blockquote":
                yield Run("> ", styles)
                yield from self.blocks(node.children, styles, f"{margin}> ")
            case "bullet_list" | "ordered_list":
                yield from self.blocks(node.children, styles, margin, "\n")
            case "list_item":
                yield from self._item(node, styles, margin)
            case "hr":
                yield Run("───", styles)
            case "table":
                yield from self._pre(node, self._table(node))
            case _:
                info = node.info.strip()
                code = node.content.rstrip("\n")
                if LANGUAGE.fullmatch(info):
                    yield from self._pre(node, code, info)
                else:
                    yield from self._pre(node, f"{info}\n{code}")

    def _item(self, node: Node, styles: Styles, margin: str) -> Iterator[Run]:
        runs = list(self.blocks(node.children, styles, f"{margin}  ", "\n"))
        bullet = f"{node.info}. " if node.info else "• "
        if runs and runs[0].styles == styles and runs[0].text[:4] in BOXES:
            box = BOXES[runs[0].text[:4]]
            bullet = bullet + box if node.info else box
            runs[0] = Run(runs[0].text[4:], styles)
        yield Run(bullet, styles)
        yield from runs

    def _pre(self, node: Node, code: str, language: str = "") -> Iterator[Run]:
        if node.level:  # A fence opens only at the start of a line.
            yield Run("\n")
        yield Run(code, self._with((), "pre", language or "text"))

    def _table(self, node: Node) -> str:
        rows = [
            ["".join(run.text for run in Reader("", {})._inline(cell, (), "")) for cell in row]
            for section in node.children
            for row in (line.children for line in section.children)
        ]
        source = self._lines[slice(*node.map or (0, 0))]
        if any(len(re.split(r"(?<!\\)\|", line.strip(" |"))) > len(rows[0]) for line in source):
            return "\n".join(source)  # The parser drops the cells that have no heading.
        widths = [min(max(map(cell_len, column)), 40) for column in zip(*rows, strict=True)]
        rows.insert(1, ["─" * width for width in widths])
        padded = (
            (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
            for row in rows
        )
        return "\n".join("  ".join(row).rstrip() for row in padded)

    def _inline(self, parent: Node, styles: Styles, margin: str) -> Iterator[Run]:
        # Telegram allows no emphasis round code, and the others none across lines.
        quoted = tuple(style for style in styles if style[0] == "quote")
        for node in parent.children:
            match node.type:
                case "softbreak" | "hardbreak":
                    yield Run(f"\n{margin}", quoted)
                case "code_inline" if "`" not in node.content and "link" not in dict(styles):
                    yield Run(node.content, self._with(quoted, "code"))
                case "link" | "image":
                    yield from self._link(node, styles, margin)
                case "inline" | "strong" | "em" | "s":
                    inner = self._with(styles, EMPHASIS.get(node.type, ""))
                    yield from self._inline(node, inner, margin)
                case _:
                    yield Run(node.content, styles)

    def _link(self, node: Node, styles: Styles, margin: str) -> Iterator[Run]:
        target = str(node.attrs.get("href") or node.attrs.get("src") or "")
        linked = self._with(styles, "link", target) if LINKABLE.fullmatch(target) else styles
        runs = list(self._inline(node, linked, margin))
        label = "".join(run.text for run in runs).strip()
        if label in ("", target, target.removeprefix("mailto:")):
            yield Run(label or target, styles)
        else:
            yield from runs
            if target and not any(
                ("link", target) in run.styles for run in runs if run.text.strip()
            ):
                yield Run(f" ({target})", styles)
        if title := node.attrs.get("title"):
            yield Run(f" ({title})", styles)

    def _with(self, styles: Styles, style: str, detail: str = "") -> Styles:
        shown = style in self._marks and style not in dict(styles)
        return (*styles, (style, detail)) if shown else styles
