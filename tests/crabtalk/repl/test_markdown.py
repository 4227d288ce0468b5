import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text

from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.markdown import Markdown, Thinking
from crabtalk.repl.screen import Screen

PARTS = [
    *("# Title", "word ", "**bold**", "`code`", "[a](http://b.example)", "日本語", "\x1b[2J", "\t"),
    *("\n", "\n", "\n\n", "\r\n", "- ", "1. ", "  ", "> ", "---", '"""'),
    *("\n```python\n", "\n```\n", "~~~", "\n| a | b |\n|---|--:|\n", "| 1 | 2 | 3 |\n"),
]
documents = st.lists(st.sampled_from(PARTS), max_size=40).map("".join)
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def printed(*pieces, kind=Markdown):
    screen, stream, rows = Screen(), kind(), []
    for piece in pieces:
        rows += screen.rows(*stream.feed(piece))
        screen.rows(*stream.tail())
    return rows + screen.rows(*stream.close())


def words(rows):
    return [Text.from_ansi(row).plain.rstrip() for row in rows]


@pytest.mark.parametrize("kind", [Markdown, Thinking])
@given(text=documents, cuts=st.sets(st.integers(0, 200), max_size=12))
def test_any_chunking_prints_the_same(kind, text, cuts):
    edges = [0, *sorted(cuts), None]
    pieces = [text[start:end] for start, end in pairwise(edges)]
    assert printed(*pieces, kind=kind) == printed(text, kind=kind)


@pytest.mark.parametrize("opening, line", [("```python\n", "x = {}\n"), ("", "- item {}\n")])
def test_long_code_and_lists_are_printed_as_they_come(opening, line):
    markdown = Markdown()
    markdown.feed(opening)
    for number in range(100):
        (row,) = words(Screen().rows(*markdown.feed(line.format(number))))
        assert row.endswith(f" {number}")
        assert not markdown.tail()


def test_code_is_kept_as_written():
    code = ["# no heading", "| no | table |", "```", "", "    **x** = " + "y" * 200]
    rows = words(printed("\n".join(["````md", *code, "````", "**after**"])))
    assert rows == ["╭─ md", *code, "╰─", "after"]


def test_a_line_within_a_string_is_coloured_as_one():
    rows = printed('```python\nx = """\nreturn\n"""\nreturn\n```')
    assert words(rows)[2] == words(rows)[4]
    assert rows[2] != rows[4]


def test_a_table_keeps_every_cell():
    rows = words(printed("| a | b |\n|---|--:|\n| x \\| y | 2 | extra |"))
    assert [rows[0].split(), rows[2].split()] == [["a", "b"], ["x", "|", "y", "2", "extra"]]


@pytest.mark.parametrize(
    "source, shown",
    [
        ("[bank.example](http://evil.example)", "bank.example (http://evil.example)"),
        ("[red]a[/red] :smile: <b>c</b>", "[red]a[/red] :smile: <b>c</b>"),
        ("open __init__.py", "open __init__.py"),
        ("a&#x202e;b", "a\\u202eb"),
    ],
)
def test_text_stays_text(source, shown):
    assert words(printed(source)) == [shown]


def test_no_escape_gets_through():
    evil = "\x1b]8;;http://evil.example\x07a\x1b[2J\x9b1m\rb\x01"
    call = pb.ToolCallInfo(name=evil, arguments=evil)
    results = [{"output": evil}, {"output": evil, "is_error": True}, {"diff": f"+{evil}"}]
    rows = [
        *printed(f"# {evil}\n- {evil}\n|{evil}|\n|-|\n|{evil}|\n```{evil}\n{evil}\n```\n&#27;"),
        *printed(evil, kind=Thinking),
        *Screen().rows(
            render.call_row(Text(), call, "", 80),
            *render.user_message(evil),
            *render.turn_end(pb.StreamEnd(stop="error", error=evil)),
            *(row for r in results for row in render.result_rows(pb.ToolResultEvent(**r))),
        ),
    ]
    assert "evil.example" in "".join(rows)
    assert COLOUR.sub("", "".join(rows)).isprintable()
