"""The file tools take what models really write."""

import json
import os
import unicodedata
from pathlib import Path

import pytest

from crabtalk.plugins.files import ripgrep
from crabtalk.plugins.files.change import Edit, Write, change
from crabtalk.plugins.files.read import Read, read
from crabtalk.plugins.files.search import Glob, Grep, glob, grep
from crabtalk.plugins.shell import Bash
from crabtalk.sdk import ToolError
from crabtalk.sdk.arguments import parse, schema_of
from tests.fakes.provider import use

CODE = "def f():\n    a = 1\n\n    return a\n"


def given(kind, **arguments):
    return parse(json.dumps(arguments), kind)


@pytest.mark.parametrize(
    ("old", "new", "after"),
    [
        ("2\t    a = 1", "2\t    a = 2", CODE.replace("1", "2")),
        ("2\t    a = 1\n", "    a = 2\n", CODE.replace("1", "2")),
        ("    a = 1", "2\t    a = 2", CODE.replace("1", "2")),
        ("2:     a = 1", "2:     a = 2", CODE.replace("1", "2")),
        ("     2\u2192    a = 1", "     2\u2192    a = 2", CODE.replace("1", "2")),
        (
            "a = 1\n3\t\n4\t    return a",
            "a = 1\n3\t    return 7",
            "def f():\n    a = 1\n    return 7\n",
        ),
        (
            "1\tdef f():",
            "1\tdef f():\n    pass\n2\t    b = 0",
            CODE.replace(":", ":\n    pass\n    b = 0"),
        ),
        ("2\t    a = 1\n3\n4\t    return a", "2\t    return 1", "def f():\n    return 1\n"),
    ],
)
async def test_line_numbers_that_were_copied_do_not_reach_the_file(turn, old, new, after):
    (turn.cwd / "f").write_text(CODE)
    await change(Edit("f", old, new), turn)
    assert (turn.cwd / "f").read_text() == after


async def test_a_files_own_numbers_stay(turn):
    (turn.cwd / "f").write_text("1\tAnn\n2\tBo\n")
    await change(Edit("f", "2\tBo", "2\tBob\n3\tCy"), turn)
    await change(Edit("f", "1\t1\tAnn", "1\t1\tAnna"), turn)
    assert (turn.cwd / "f").read_text() == "1\tAnna\n2\tBob\n3\tCy\n"
    (turn.cwd / "g").write_text("milk\n4 eggs\n")
    with pytest.raises(ToolError, match=r"nearest.*\n4 eggs"):
        await change(Edit("g", "2 eggs", "6 eggs"), turn)


async def test_a_write_with_copied_line_numbers_is_refused(turn):
    await change(Write("f", CODE), turn)
    shown = await read(Read("f"), turn)
    with pytest.raises(ToolError, match="without them"):
        await change(Write("f", f"{shown}f()\n"), turn)
    assert (turn.cwd / "f").read_text() == CODE
    assert "start with numbers" in (await change(Write("copy", shown), turn)).text


async def test_several_edits_are_made_all_or_none(turn):
    (turn.cwd / "f").write_text(CODE)
    edits = [{"old_string": "a = 1", "new_string": "b = 1"}, {"oldText": "n a", "newText": "n b"}]
    miss = {"old_string": "def g():\n\tb = 1", "new_string": ""}
    with pytest.raises(ToolError, match=r"Edit 3 of 3 failed.*\ndef f\(\):\n    b = 1$"):
        await change(given(Edit, path="f", edits=[*edits, miss]), turn)
    assert (turn.cwd / "f").read_text() == CODE
    for form in ({"edits": edits}, {**edits[0], "edits": edits[1:]}, {**edits[0], "edits": edits}):
        (turn.cwd / "f").write_text(CODE)
        await change(given(Edit, file_path="f", **form), turn)
        assert (turn.cwd / "f").read_text() == "def f():\n    b = 1\n\n    return b\n"


def test_an_edit_without_its_new_text_deletes_nothing():
    assert schema_of(Edit)["required"] == ["path", "old_string", "new_string"]
    for form in ({"old_string": "a"}, {"edits": [{"old_string": "a"}], "new_string": ""}):
        with pytest.raises(ValueError, match="new_string"):
            given(Edit, path="f", **form)


def test_arguments_from_other_agents_are_understood():
    assert given(Read, file_path="f") == Read("f")
    assert given(Write, file_path="f", content="") == Write("f", "")
    long = given(Bash, command="ls", description="List", timeout=120_000, run_in_background=True)
    assert long == Bash("ls", 120, True)
    flags = {"-i": True, "-n": True, "-A": 10, "-B": 2, "type": "rust"}
    assert given(Grep, pattern="x", **flags) == Grep("x", ".", "*.rs", True, 10)
    with pytest.raises(ValueError, match="twice"):
        given(Read, path="a", file_path="b")


@pytest.mark.parametrize(
    ("on_disk", "typed"),
    [
        ("Shot 9.41.07\u202fPM.png.txt", "Shot 9.41.07 PM.png.txt"),
        (unicodedata.normalize("NFD", "été/l\u2019été.txt"), "été/l'été.txt"),
        ("My Notes.txt", "My\\ Notes.txt"),
        ("README.md", "readme.md"),
        ("Menu \u2013 May.txt", "Menu - May.txt"),
    ],
)
async def test_a_name_is_found_as_it_looks(turn, on_disk, typed):
    (turn.cwd / on_disk).parent.mkdir(exist_ok=True)
    (turn.cwd / on_disk).write_text("one")
    assert Read(typed).access(turn).target == str(turn.cwd / on_disk)
    await change(Edit(typed, "one", "two"), turn)
    assert await read(Read(typed), turn) == "1\ttwo"


async def test_two_look_alikes_are_not_chosen_between(turn):
    for name in ("a\u202fb", "a\u00a0b"):
        (turn.cwd / name).write_text("one")
    with pytest.raises(ToolError, match="does not exist"):
        await read(Read("a b"), turn)
    assert len(glob(Glob("a b"), turn).split("\n")) == 2


async def test_a_deny_rule_holds_for_a_look_alike_and_for_a_search(rig, fake):
    (rig.work / "Private").mkdir()
    (rig.work / "Private" / "diary").write_text("needle one")
    (rig.work / "open").write_text("needle two")
    with rig.home.config.open("a") as config:
        config.write('\n[permissions]\ndeny = ["read(Private)"]\n')
    searches = [use("grep", pattern="needle", output_mode=mode) for mode in ("content", "count")]
    fake.script(use("read", file_path="private/diary"), *searches, "ok")
    await rig.send()
    refused, lines, counts = rig.results()
    assert refused.startswith("Denied")
    assert (lines, counts) == ("open:1:needle two", "open:1")


def test_grep_gives_context_counts_and_names(turn, engine):
    (turn.cwd / "a").write_text("1\n2\nhit\n4\nhit\n6\n7\n")
    (turn.cwd / "b").write_text("filler\n" * 20_000 + "hit\n")
    (turn.cwd / "c").write_text("none\n")
    around = "a-2-2 a:3:hit a-4-4 a:5:hit a-6-6 b-20000-filler b:20001:hit"
    assert grep(Grep("hit", context=1), turn).split() == around.split()
    assert grep(Grep("hit", output_mode="count"), turn) == "a:2\nb:1"
    assert grep(Grep("hit", output_mode="files_with_matches"), turn) == "a\nb"
    assert grep(Grep("(?<!\\s)hit(?!\\s)", output_mode="count"), turn) == "a:2\nb:1"
    assert grep(Grep("filler"), turn).endswith("go on with offset=500.]")
    assert grep(Grep("filler", offset=19_999), turn) == "b:20000:filler"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_grep_finds_text_however_it_is_stored(turn, engine, encoding, newline):
    (turn.cwd / "f").write_bytes(f"Müller in Köln{newline}end{newline}".encode(encoding))
    assert grep(Grep("^M.ller in KÖLN$", ignore_case=True), turn) == "f:1:Müller in Köln"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["word and so on to the end", "from the start to the word"])
def test_ripgrep_picks_a_wide_file_that_starts_or_ends_with_the_word(turn, engine, encoding, text):
    (turn.cwd / "f").write_bytes(text.encode(encoding))
    expected = [turn.cwd / "f"] if engine == "ripgrep" else None
    assert ripgrep.candidates(turn.cwd, "WORD", True, 20) == expected


@pytest.mark.parametrize("others", [1, 30])
def test_holding_the_word_is_not_enough_however_many_files_do(turn, engine, others):
    for number in range(others):
        (turn.cwd / f"{number}").write_text("a grand_total\n")
    (turn.cwd / "wanted").write_text("def grand_total\n")
    assert grep(Grep(r"def \w+_total"), turn) == "wanted:1:def grand_total"


def test_ripgrep_spares_opening_the_files_that_cannot_match(turn, engine):
    (turn.cwd / "a").write_text("--flag é")
    (turn.cwd / "b").write_text("other é 設定\r\n")
    expected = [turn.cwd / "a"] if engine == "ripgrep" else None
    assert ripgrep.candidates(turn.cwd, "--flag", False, 20) == expected


@pytest.mark.parametrize(
    ("pattern", "word"),
    [
        (r"def \w+_total\b", "_total"),
        (r"colou?r_names*", "r_name"),
        (r"^import\s+json\.$", "import"),
        (r"\bword", "word"),
        (r"\x41bcde", ""),
        (r"first|second", ""),
        (r"(maybe)?so", ""),
        (r"[abcdef]", ""),
        (r"abcd{0}", ""),
        ("Größe", ""),
    ],
)
def test_only_a_word_that_every_match_holds_narrows_a_search(pattern, word):
    assert ripgrep.required_word(pattern) == word


def test_a_word_spares_opening_files_of_other_encodings_that_lack_it(turn, engine):
    (turn.cwd / "-a").write_bytes("Straße total".encode("utf-16-be"))
    (turn.cwd / "b").write_bytes("Straße other".encode("cp1252"))
    expected = [turn.cwd / "-a"] if engine == "ripgrep" else None
    assert ripgrep.candidates(turn.cwd, "ß. total", False, 20) == expected


def test_glob_takes_a_folder(turn):
    (turn.cwd / "src" / "deep").mkdir(parents=True)
    for name in ("a.py", "src/b.py", "src/deep/c.py"):
        (turn.cwd / name).touch()
    assert glob(Glob("**/*.py", "src"), turn) == "src/b.py\nsrc/deep/c.py"
    assert glob(Glob("deep/*.py", "src"), turn) == "src/deep/c.py"


async def test_a_search_shows_nothing_of_the_hidden_home(rig, fake):
    (Path.home() / ".ssh").mkdir()
    (Path.home() / ".ssh" / "id").write_text("needle hidden")
    (rig.work / "file").symlink_to(Path.home() / ".ssh" / "id")
    (rig.work / "folder").symlink_to(Path.home() / ".ssh")
    (rig.work / "open").write_text("needle sk-fake-key-0123456789")
    above = os.path.commonpath([Path.home(), rig.work])
    fake.script(use("grep", pattern="needle"), use("grep", pattern="needle h", path=above), "ok")
    await rig.send()
    here, from_above = rig.results()
    assert here == "open:1:needle [redacted]"
    assert ".ssh" not in from_above
