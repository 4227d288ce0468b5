import re
from dataclasses import replace
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabtalk.channels.text import formats
from crabtalk.channels.text.formats import DISCORD, SLACK, TELEGRAM, WECHAT, WHATSAPP, TextFormat
from crabtalk.channels.text.markdown import fenced, is_structured, literal
from crabtalk.channels.text.splitting import split
from tests.fakes.channels.telegram import visible

FORMATS = {name: f for name, f in vars(formats).items() if isinstance(f, TextFormat)}
MARKUP = [
    *("*", "**", "_", "~~", "`", "```", "\n```\n", "\n~~~ ", "[", "]", "](", ")", "![", "]: ", '"'),
    *(
        "\n",
        "\n\n",
        " ",
        "    ",
        "\n# ",
        "\n> ",
        "\n- ",
        "\n- [x] ",
        "\n7. ",
        "\n---\n",
        "\\",
        "\r",
    ),
    *(
        "|",
        "\n|-|-|\n",
        "<",
        ">",
        "&",
        "&amp;",
        "<b>",
        "<a@example.org>",
        "https://example.org/?a&b",
    ),
    *("](https://example.org/x_y)", "🦀", "👩‍👩‍👧", "e\u0301", "\t", "{}", "> " * 45),
]
WORD = re.compile("[βδλπ机场]")
words = st.text(st.sampled_from("βδλπ机场"), min_size=1, max_size=8)
long_words = st.builds(lambda word, times: word * times, words, st.integers(1, 60))
markdown = st.lists(st.sampled_from(MARKUP) | words | long_words, max_size=60).map("".join)


def size(text):
    return len(text.encode("utf-16-le")) // 2


def texts(source, text_format=TELEGRAM):
    return [piece.text for piece in split(source, text_format)]


@pytest.mark.parametrize("name", FORMATS)
@given(source=markdown, limit=st.integers(120, 400))
def test_any_markdown_splits_into_valid_pieces_and_loses_no_word(name, source, limit):
    pieces = split(source, replace(FORMATS[name], limit=limit))
    for piece in pieces:
        assert piece.plain.strip()
        assert max(size(piece.text), size(piece.plain)) <= limit
        if name == "TELEGRAM":
            assert visible(piece.text).strip()
        elif name == "SLACK":
            assert not re.search("[<>]", re.sub(r"<https?://[^<>|]+\|[^<>]+>", "", piece.text))
        elif name in ("DISCORD", "TRELLO"):
            assert len(re.findall("^```", piece.text, re.MULTILINE)) % 2 == 0
    assert bool(pieces) == bool(source.strip())
    # A link's target may be repeated, or may move, so no word that could be in one is compared.
    if not re.search(r"\]\(|https:", source):
        for form in ("text", "plain"):
            written = "".join(getattr(piece, form) for piece in pieces)
            assert WORD.findall(written) == WORD.findall(source)
    assert set(WORD.findall(source)) <= set("".join(piece.plain for piece in pieces))


@given(st.text(st.characters(min_codepoint=33, max_codepoint=126), min_size=1))
def test_literal_and_fenced_text_is_shown_as_it_is(text):
    assert unescape(texts(literal(f"x {text}"))[0]) == f"x {text}"
    assert visible(texts(fenced(text))[0]) == text


def test_emoji_and_escapes_count_and_are_never_cut():
    assert [len(text) for text in texts("🦀" * 3000)] == [2048, 952]
    assert all(re.fullmatch("(👩‍👩‍👧)+", text) for text in texts("👩‍👩‍👧" * 900, WECHAT))
    assert "".join(map(visible, texts("<" * 5000))) == "<" * 5000


def test_a_code_block_is_closed_and_reopened():
    lines = [f"    line({n})" for n in range(400)]
    pieces = texts("```python\n" + "\n".join(lines) + "\n```", DISCORD)
    assert len(pieces) > 1
    assert all(text.startswith("```python\n") and text.endswith("\n```") for text in pieces)
    assert [line for text in pieces for line in text.split("\n")[1:-1]] == lines


def test_telegram_gets_no_more_links_than_it_shows():
    pieces = texts("[a](http://a.b) " * 150)
    assert [text.count("<a ") for text in pieces] == [100, 50]


@pytest.mark.parametrize(
    ("text_format", "expected"),
    [
        (
            TELEGRAM,
            '<b>a <a href="https://e.org/?x&amp;y">b</a></b> <i>c</i> 1&lt;2 <code>d_e</code>',
        ),
        (DISCORD, "**a [b](https://e.org/?x&y)** *c* 1\\<2 `d_e`"),
        (SLACK, "*a <https://e.org/?x&amp;y|b>* _c_ 1&lt;2 `d_e`"),
        (WHATSAPP, "*a b (https://e.org/?x&y)* _c_ 1<2 `d_e`"),
        (WECHAT, "a b (https://e.org/?x&y) c 1\uff1c2 `d_e`"),
    ],
)
def test_each_format(text_format, expected):
    [piece] = split("**a [b](https://e.org/?x&y)** *c* 1<2 `d_e`", text_format)
    assert piece.text == expected
    assert piece.plain == "a b (https://e.org/?x&y) c 1<2 d_e"


def test_tables_are_grids_and_tasks_are_boxes():
    [table] = texts("| a | b |\n|---|---|\n| 机场 | 2 |")
    assert table.startswith("<pre>")
    assert visible(table) == "a     b\n────  ─\n机场  2"
    assert texts("- [ ] one\n- [x] two\n  - three") == ["☐ one\n☑ two\n  • three"]
    assert texts("Write to <a@example.org>") == ["Write to a@example.org"]


def test_only_harmless_structure_is_left_to_the_platform():
    assert is_structured("# Title\n\n`List<int>`")
    assert not is_structured("Two * three, and #4.")
    assert not is_structured("# Title\n\n![](https://example.org/?secret)")
    assert not is_structured('# Title\n\n<img src="https://example.org/?secret">')


@pytest.mark.parametrize(
    "text",
    [
        "2*3*4",
        "2**3**4",
        "(a+b)*(c+d)*e",
        "5*x + y*2",
        "__init__.py",
        "a/__main__.py and __all__",
        "_vendor_.py",
        "*.py,*.txt",
        "src/**/a/**/b",
        "**/*.py or **/*.js",
        "a***b***c",
        "snake_case_name",
    ],
)
def test_marks_in_formulas_and_names_stay(text):
    assert texts(f"See {text} here") == [f"See {text} here"]


def test_real_emphasis_stays_and_platforms_do_not_get_to_read_literal_marks():
    assert texts("**Note**: (*a*) __b c__ 这是**重点**吧 ***d***") == [
        "<b>Note</b>: (<i>a</i>) <b>b c</b> 这是<b>重点</b>吧 <i><b>d</b></i>"
    ]
    assert not is_structured("- 2*3*4")
    assert not is_structured("- a || b || c")
    assert texts("__init__.py", DISCORD) == [r"\_\_init\_\_.py"]
    for no_escapes in (SLACK, WHATSAPP):
        assert texts("2*3*4 a_b_c __init__.py", no_escapes) == ["2*3*4 a_b_c `__init__.py`"]
