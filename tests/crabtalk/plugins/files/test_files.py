import os
import re
import subprocess

import docx
import pytest

from crabtalk.plugins.files import search
from crabtalk.plugins.files.change import Edit, Write, change
from crabtalk.plugins.files.read import Read, read
from crabtalk.plugins.files.search import Glob, Grep, glob, grep
from crabtalk.sdk import ToolError
from tests.crabtalk.media.test_attachments import pdf, picture, shown
from tests.fakes.provider import Say, call

BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (BOM + b"one\r\ntwo\r\n", "one\ntwo", "1\n2\n3", BOM + b"1\r\n2\r\n3\r\n"),
        (BOM + b"one\r\n", "\ufeffone", "1", BOM + b"1\r\n"),
        (b"a\nb\r\nc\nd", "b\nc", "B\nC", b"a\nB\r\nC\nd"),
        (b"a\r\nb", "\nb", "\nB\nC", b"a\r\nB\r\nC"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"caf\xe9 one", "one", "\\1 two", b"caf\xe9 \\1 two"),
        ("\ufeffé\r\n".encode("utf-16-le"), "é", "e\nf", "\ufeffe\r\nf\r\n".encode("utf-16-le")),
    ],
)
async def test_an_edit_changes_no_byte_outside_it(turn, before, old, new, after):
    path = turn.cwd / "f"
    path.write_bytes(before)
    path.chmod(0o751)
    await change(Edit("f", old, new), turn)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (after, 0o751)


async def test_replace_all_ignores_line_endings_too(turn):
    (turn.cwd / "f").write_bytes(b"a\r\nb\r\na\nb\n")
    await change(Edit("f", "a\nb", "x\ny", replace_all=True), turn)
    assert (turn.cwd / "f").read_bytes() == b"x\r\ny\r\nx\ny\n"


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("a", "b", "matches 3 places"),
        ("aa", "b", "matches 2 places"),
        ("z", "b", "is not in f"),
        ("aaa\n\n", "b", "is not in f"),
        ("aaa", "aaa", "nothing would change"),
        ("", "b", "is empty"),
    ],
)
async def test_a_doubtful_edit_is_refused(turn, old, new, complaint):
    (turn.cwd / "f").write_bytes(b"aaa\r\n")
    with pytest.raises(ToolError, match=complaint):
        await change(Edit("f", old, new), turn)
    assert (turn.cwd / "f").read_bytes() == b"aaa\r\n"


async def test_links_survive_a_write(turn):
    await change(Write("real", "old"), turn)
    (turn.cwd / "soft").symlink_to("real")
    (turn.cwd / "hard").hardlink_to(turn.cwd / "real")
    await change(Write("soft", "new"), turn)
    assert (turn.cwd / "soft").is_symlink()
    assert (turn.cwd / "hard").read_text() == "new"


async def test_a_diff_has_the_files_own_line_numbers(turn):
    await change(Write("deep/er/f", "".join(f"line {n}\n" for n in range(1, 101))), turn)
    diff = (await change(Edit("deep/er/f", "line 50\n", "fifty\n"), turn)).diff
    assert diff.split("\n")[2] == "@@ -47,7 +47,7 @@"
    assert "\n-line 50\n+fifty\n" in diff


async def test_a_long_file_is_read_whole_in_parts(turn):
    text = "".join(f"line {n}\n" for n in range(20_000))
    (turn.cwd / "f").write_text(text)
    parts, offset = [], 1
    while offset:
        page = await read(Read("f", offset), turn)
        assert len(page) <= turn.result_limit
        note = re.search(r"\[Lines .*offset=(\d+)\.\]$", page)
        parts.append(page[: note.start()] if note else page)
        offset = note and int(note[1])
    assert "".join(parts) == "".join(f"{n + 1}\tline {n}\n" for n in range(20_000))
    assert (await read(Read("f", 3, 1), turn)).startswith("3\tline 2\n[Lines 3-3.")


async def test_all_of_a_huge_line_can_be_reached(turn):
    line = ",".join(map(str, range(14_000)))
    (turn.cwd / "f").write_text(f"{line}\nnext\n")
    parts, place = [], {}
    while "column" in (page := await read(Read("f", **place), turn)):
        assert len(page) <= turn.result_limit
        parts.append(page.removeprefix("1\t").partition("\n")[0])
        place = {name: int(value) for name, value in re.findall(r"(offset|column)=(\d+)", page)}
    rest, footer = page.removeprefix("1\t").split("\n")
    assert "".join([*parts, rest]) == line
    assert footer == "[Lines 1-1. Go on with offset=2.]"
    assert await read(Read("f", 2), turn) == "2\tnext\n"


async def test_a_long_document_is_opened_once_and_again_when_it_changes(turn):
    pdf(turn.cwd / "a", "One", "", "Three")
    assert (
        await read(Read("a", limit=2), turn) == "[Page 1]\nOne\n[Lines 1-2. Go on with offset=3.]"
    )
    (kept,) = turn.output_dir.iterdir()
    inode = kept.stat().st_ino
    assert (await read(Read("a", 3), turn)).endswith("Three\n\n[3 pages, 1 without text]")
    assert kept.stat().st_ino == inode
    pdf(turn.cwd / "a", "New")
    assert "New" in await read(Read("a"), turn)


async def test_read_shows_a_picture_and_the_text_of_a_word_file(rig, fake):
    picture(rig.work / "shot.bmp")
    (rig.work / "cut.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    document = docx.Document()
    document.add_paragraph("Dear Zoë, the key is sk-fake-key-0123456789")
    document.save(rig.work / "letter.docx")
    names = ("shot.bmp", "letter.docx", "cut.png")
    fake.script(Say(calls=[call("read", path=name) for name in names]), "ok")
    await rig.send()
    shot, letter, cut = rig.results()
    assert "40x20" in shot
    assert [seen.size for seen in shown(rig)[1]] == [(40, 20)]
    assert letter.startswith("Dear Zoë")
    assert "0123456789" not in letter
    assert "cut.png seems to be damaged" in cut


async def test_what_cannot_be_read_says_why(turn):
    (turn.cwd / "config.ini").write_bytes(b"\0\1")
    os.mkfifo(turn.cwd / "pipe")
    for name, why in [("config.ini", "binary"), ("pipe", "regular"), ("confg.ini", "config.ini")]:
        with pytest.raises(ToolError, match=why):
            await read(Read(name), turn)


@pytest.fixture
async def repository(turn):
    files = {
        ".gitignore": "*.log\nbuild/\n!keep.log\n/top.txt\n",
        "src/.gitignore": "secret.py\n!debug.log\n",
    }
    names = "a.log keep.log top.txt build/o.py src/top.txt src/m.py src/secret.py src/debug.log"
    for name, text in {**dict.fromkeys(names.split(), "needle\n"), **files}.items():
        await change(Write(name, text), turn)
    subprocess.run(["git", "init", "-q"], cwd=turn.cwd, check=True)


def test_glob_and_grep_see_what_git_sees(turn, repository, engine):
    command = ["git", "ls-files", "--others", "--exclude-standard"]
    visible = subprocess.check_output(command, cwd=turn.cwd, text=True).split()
    assert sorted(glob(Glob("**/*"), turn).split()) == visible
    hits = [f"{name}:1:needle" for name in visible if "gitignore" not in name]
    assert sorted(grep(Grep("need.e"), turn).split()) == hits


def test_a_search_below_the_root_still_honours_the_roots_ignores(turn, repository, engine):
    (turn.cwd / "src" / "x.log").write_text("needle")
    assert glob(Glob("src/*.{log,py}"), turn) == "src/debug.log\nsrc/m.py"
    assert grep(Grep("NEEDLE", "src", "*.py", ignore_case=True), turn) == "src/m.py:1:needle"
    assert grep(Grep("needle", "build"), turn) == "build/o.py:1:needle"


def test_a_pattern_that_never_finishes_is_stopped(turn, monkeypatch):
    monkeypatch.setattr(search, "SEARCH_TIMEOUT_S", 0.2)
    (turn.cwd / "f").write_text("a" * 5000 + "!")
    assert "simplify the pattern" in grep(Grep("^(a|aa)+$", "f"), turn)
    with pytest.raises(ToolError, match="Not a regular expression"):
        grep(Grep("("), turn)


async def test_a_small_file_comes_whole(turn):
    (turn.cwd / "list").write_text("lentils\ntahini\n")
    assert await read(Read("list", limit=1), turn) == "1\tlentils\n2\ttahini\n"


async def test_a_glob_that_misses_says_what_the_folder_holds(turn):
    (turn.cwd / "notes").mkdir()
    (turn.cwd / "a.txt").touch()
    assert glob(Glob(".*"), turn) == "No file matches. The folder holds: a.txt, notes/"
    assert glob(Glob("docs/*"), turn) == "No file matches: there is no folder docs."


async def test_an_edit_that_misses_widely_is_shown_a_small_file(turn):
    (turn.cwd / "week").write_text("Dentist: 10:30\n")
    with pytest.raises(ToolError, match="which is:\nDentist: 10:30"):
        await change(Edit("week", "Wednesday", "Thursday"), turn)
