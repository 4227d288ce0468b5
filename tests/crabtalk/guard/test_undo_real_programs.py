"""Undo beside long commands, servers and build tools, whose calls all pass through the broker."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

import pytest

from tests.crabtalk.guard.test_sandbox import available, box  # noqa: F401
from tests.crabtalk.guard.test_undo import tree
from tests.crabtalk.guard.test_undo_sandboxed import files, turn, work  # noqa: F401
from tests.crabtalk.rig import until
from tests.fakes.provider import use

# ruff: noqa: F811
pytestmark = pytest.mark.outside
# It opens its file once, and writes into it each line that arrives.
SERVER = """
exec 3>> src/c; mkfifo $TMPDIR/requests $TMPDIR/replies; touch ready
while read line < $TMPDIR/requests; do echo $line >&3; echo > $TMPDIR/replies; done
"""


def request(text):
    return f"echo {text} > $TMPDIR/requests; cat $TMPDIR/replies"


def python(code):
    return f"{sys.executable} -c {shlex.quote(code)}"


def is_settled(rig, path):
    journal = rig.home.trash / "1-1" / "1.jsonl"
    lines = map(json.loads, journal.read_text().splitlines())
    return any(line.get("path") == str(path) and line.get("settled") for line in lines)


async def test_what_the_person_saves_during_a_long_command_is_theirs(rig, fake, work):
    fake.script(use("bash", command="echo agent > a; until [ -e go ]; do sleep .01; done"), "ok")
    stream = await rig.stream()
    until(lambda: (work / "a").read_text() == "agent\n" and is_settled(rig, work / "a"))
    (work / "a").write_text("the person's")
    (work / "go").touch()
    await stream.result()
    assert "edited since" in rig.cli("undo").stderr
    assert (work / "a").read_text() == "the person's"


async def test_what_a_server_writes_into_an_open_file_belongs_to_the_turn(rig, fake, work):
    fake.script(
        use("bash", command=SERVER, background=True),
        use("bash", command="until [ -e ready ]; do sleep .01; done"),
        use("bash", command=request("first")),
        "ok",
    )
    await rig.send()
    await turn(rig, request("second"))
    assert (work / "src/c").read_text() == "src/c\nfirst\nsecond\n"
    await rig.client().undo(1)
    assert (work / "src/c").read_text() == "src/c\nfirst\n"
    rig.cli("--stop")
    assert rig.cli("undo").stderr == ""
    assert (work / "src/c").read_text() == "src/c\n"


async def test_undo_leaves_a_new_environment_whole(rig, work):
    await turn(rig, f"{sys.executable} -m venv --without-pip venv; echo new > a")
    environment = tree(work / "venv")
    assert rig.cli("undo").stdout == "Undid turn 1.\nRestored: a\n"
    assert tree(work / "venv") == environment

    await turn(rig, "mkdir app; cp -a venv app/venv; echo new > app/main.py")
    before = files(work)
    await turn(rig, "mv app moved")
    await rig.client().undo(1)
    assert files(work) == before


async def test_a_program_that_closes_its_memory_can_write_files(rig, work):
    code = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); open('a', 'w').write('new')"
    await turn(rig, python(code))
    assert (work / "a").read_text() == "new"
    await rig.client().undo(1)
    assert (work / "a").read_text() == "a\n"


@pytest.mark.parametrize("work", ["bubblewrap"], indirect=True)
async def test_a_rename_or_a_mode_is_undone_without_a_copy(rig, work):
    """On another file system than the trash, where a copy would be another file."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        rig.work = work = Path(folder)
        (work / "videos").mkdir()
        paths = [work / "videos/first", work / "script"]
        for path in paths:
            path.write_text(path.name)
        before = tree(work), [path.stat().st_ino for path in paths]
        await turn(rig, "mv videos films; chmod +x script")
        await rig.client().undo(1)
        assert (tree(work), [path.stat().st_ino for path in paths]) == before


async def test_locked_files_and_folders_are_undone_and_ask_nothing(box):
    work, client = box.rig.work, box.rig.client()
    (work / "src").mkdir()
    for name in ("src/a", "b"):
        (work / name).write_text(name)
    box.start()
    before = tree(work)
    await box.run("echo new > src/a; chmod 644 src; chmod 0 b; rm -f src/a; echo new > b")
    for reverse in (client.undo, client.redo, client.undo):
        assert not (await reverse(1)).left
    assert tree(work) == before
