import pytest

from crabtalk.sessions.terminal import Terminal

MANY = "".join(f"line {number}\n" for number in range(500))


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("a\r\nb\r\r\n\tc é", "a\nb\n\tc é"),
        ("10%\r100%\r\ndone\r", "100%\ndone"),
        ("working...\r\x1b[Kok\n", "ok\n"),
        ("wait é\bo\n_\bA_\bB", "wait o\nAB"),
        ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\nend", "a 2\nb 2\nend"),
        ("keep\none\ntwo\x1b[1A\x1b[G\x1b[Jnew", "keep\nnew"),
        (
            "\x1b[1;31mred\x1b[m\x1b[K \x1b]8;;http://a\x1b\\link\x1b]8;;\x07\x1b(B\x1b[?25h",
            "red link",
        ),
        ("first\n\x1b[2J\x1b[Hsecond", "first\nsecond"),
        ("a\0\r\0\n\0b\0", "a\0\r\0\n\0b\0"),
        (MANY + "x\ry", MANY + "y"),
    ],
)
@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_what_is_left_on_the_screen_however_it_arrives(written, shown, size):
    terminal, data = Terminal(), written.encode()
    scrolled = [terminal.feed(data[start : start + size]) for start in range(0, len(data), size)]
    assert b"".join([*scrolled, terminal.screen]).decode() == shown
