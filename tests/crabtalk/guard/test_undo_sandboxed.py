"""Undo under the default settings, in a repository inside the home, in each real sandbox."""

import fcntl
import json
import os
import random
import shlex
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from crabtalk import DaemonError
from crabtalk.guard.undo.versions import DRAFT_NAME
from crabtalk.protocol import pb
from tests.crabtalk.guard.test_undo import tree
from tests.crabtalk.rig import until
from tests.fakes.provider import Say, call, use

pytestmark = pytest.mark.outside
VIDEO = random.Random(1).randbytes(1000) * 20_000


def sh(script, cwd):
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(root):
    return {path: state for path, state in tree(root).items() if ".git" not in path.parts}


def without_objects(root):
    """Undo adds to git's store of objects, and never takes from it."""
    return {path: state for path, state in tree(root).items() if "objects" not in path.parts}


def repository(root):
    """All that git knows, once it has found the repository sound."""
    listing = "git for-each-ref; git stash list; git reflog; git ls-files -s; cat .git/HEAD"
    return sh(f"git fsck --no-dangling; {listing}", root)


@pytest.fixture(params=["bubblewrap", "landlock"])
def work(request, rig, sandbox):
    rig.backend = f'[sandbox]\nbackend = "{request.param}"\n'
    rig.configure(extra=rig.backend)
    rig.work = Path.home() / "project"
    rig.work.mkdir()
    setup = """
        git config --global user.name Ann; git config --global user.email ann@example.org
        git init -qb main; mkdir -p data/raw src; echo data/ > .gitignore
        for f in a b src/c data/raw/d; do echo "$f" > "$f"; done
        git add .; git commit -qm First
        git checkout -qb feature; echo unpushed > e; git add e; git commit -qm Unpushed
        git checkout -q main; echo stashed > a; git stash -q
    """
    sh(setup, rig.work)
    return rig.work


async def turn(rig, *commands):
    rig.fake.script(Say(calls=[call("bash", command=command) for command in commands]), "ok")
    end = await rig.send(resume=True)
    assert (end.stop, list(end.denied)) == ("done", [])
    return rig.results()[-len(commands) :]


@pytest.mark.parametrize(
    "command",
    [
        "mv VID_001.mp4 wedding.mp4",
        "mv VID_001.mp4 wedding.mp4; echo more >> wedding.mp4",
        "mv VID_001.mp4 a; rm a",
        "truncate -s 5 VID_001.mp4",
        "mv data datasets",
        "mv data datasets; mkdir data; echo new > data/raw; rm datasets/raw/d",
        "mv a t; mv b a; mv t b",
        "git clean -fdx",
        "mv data $TMPDIR/backup; echo spoilt > $TMPDIR/backup/raw/d",
        "mkdir node_modules; mv VID_001.mp4 node_modules; rm -r node_modules",
        "ln a second; echo changed > second",
        "ln -s src/c link; echo changed > link",
        "exec 3< a; echo changed > /dev/fd/3",
        "chmod -R a-w data; chmod +x a",
        "git branch -D feature; git stash clear; git reflog expire --expire=now --all; "
        "git gc -q --prune=now",
        "echo changed > a; git commit -qam Second; git checkout -q feature",
        "rm -rf .git",
        "rm -rf ./* .git .gitignore",
    ],
)
async def test_what_a_command_did_is_undone_and_redone(rig, work, command):
    (work / "VID_001.mp4").write_bytes(VIDEO)
    before = files(work), repository(work)
    await turn(rig, command)
    after = without_objects(work)
    await rig.client().undo(1)
    assert (files(work), repository(work)) == before
    await rig.client().redo(1)
    assert without_objects(work) == after
    await rig.client().undo(1)
    assert (files(work), repository(work)) == before


async def test_a_folder_of_several_gigabytes_is_covered_like_any_other(rig, work):
    sh("truncate -s 3G data/disk.img", work)
    await turn(rig, "rm -r data a")
    await rig.client().undo(1)
    assert ((work / "data/disk.img").stat().st_size, (work / "a").read_text()) == (3 << 30, "a\n")


async def test_undo_names_the_folders_of_a_turn_that_changed_no_file(rig, work):
    (work / "empty").mkdir()
    await turn(rig, "rmdir empty; mkdir -p new/inner; chmod 700 src")
    lines = ["Undid turn 1.", "Restored: empty", "Restored: src", "Removed: new/inner"]
    assert rig.cli("undo").stdout.splitlines() == lines


async def test_a_rename_puts_nothing_in_the_trash(rig, work):
    (work / "VID_001.mp4").write_bytes(VIDEO)
    await turn(rig, "mv VID_001.mp4 wedding.mp4")
    assert (rig.cli("trash").stdout, (work / "wedding.mp4").stat().st_nlink) == (
        "The trash is empty.\n",
        1,
    )
    assert rig.cli("undo").stdout == "Undid turn 1.\nRestored: VID_001.mp4\nRemoved: wedding.mp4\n"
    assert rig.cli("redo").stdout == "Redid turn 1.\nRestored: wedding.mp4\nRemoved: VID_001.mp4\n"
    assert "nothing to redo" in rig.cli("redo").stderr


@pytest.mark.parametrize("work", ["bubblewrap"], indirect=True)
async def test_tmp_lasts_as_long_as_the_session(rig, work):
    before, name = files(work), f"/tmp/backup-{os.urandom(4).hex()}"
    await turn(rig, f"mv data {name}")
    rig.cli("--stop")
    assert await turn(rig, f"cat {name}/raw/d") == ["data/raw/d\n"]
    assert not Path(name).exists()
    assert "changed no files" in rig.cli("undo").stderr
    rig.cli("undo")
    assert files(work) == before
    rig.cli("sessions", "kill", 1)
    assert not list(rig.home.session_tmp.iterdir())


async def test_undo_takes_back_the_last_turn_and_no_earlier_one(rig, work):
    await turn(rig, "echo good > good.py")
    await turn(rig, "rm -rf data")
    await turn(rig, "ls; git status; git diff; cat a > /dev/null; touch b")
    refused = rig.cli("undo")
    assert (refused.returncode, (work / "data").exists()) == (1, False)
    assert "changed no files" in refused.stderr
    assert "Undid turn 2" in rig.cli("undo").stdout
    assert (work / "data/raw/d").exists()
    assert (work / "good.py").exists()


async def test_the_work_of_the_person_and_of_another_session_stays(rig, fake, work):
    fake.script(use("bash", command="echo 1 > mine; until [ -e notes.md ]; do sleep .01; done"))
    stream = await rig.stream()
    until((work / "mine").exists)
    fake.script(use("bash", command="echo 2 > theirs"), "ok", "ok")
    await rig.send("other")
    (work / "notes.md").write_text("saved meanwhile")
    await stream.result()
    await rig.client().undo(1)
    assert [(work / name).exists() for name in ("mine", "theirs", "notes.md")] == [
        False,
        True,
        True,
    ]


async def test_an_edit_between_two_commands_is_as_far_as_undo_goes_back(rig, fake, work):
    fake.script(use("bash", command="echo 1 > a"), use("ask_user", questions=["Go on?"]))
    fake.script(use("bash", command="rm a"), "ok")
    stream = await rig.stream(attended=True)
    async for event in stream:
        if isinstance(event, pb.AskUserEvent):
            (work / "a").write_text("the person's")
            await rig.client().answer(stream.session, event.id, {"Go on?": "yes"})
    await rig.client().undo(1)
    assert (work / "a").read_text() == "the person's"


async def test_a_commit_by_the_person_keeps_the_repository_from_being_undone(rig, work):
    await turn(rig, "echo agent > a; git commit -qam Agent; echo new > f")
    sh("git status; touch b; git status", work)  # This rewrites the index, and is no edit.
    await rig.client().undo(1)
    await rig.client().redo(1)
    sh("echo person > b; git commit -qam Person", work)
    committed = repository(work)
    with pytest.raises(DaemonError, match=r"edited since: \S+/\.git\."):
        await rig.client().undo(1)
    assert list((await rig.client().undo(1, "keep")).left) == [str(work / ".git")]
    assert (repository(work), (work / "f").exists()) == (committed, False)


async def test_what_undo_removes_can_be_restored_from_the_trash(rig, work):
    await turn(rig, "echo agent > new; echo agent > a")
    (work / "a").write_text("the person's")
    rig.cli("undo", "--force")
    items = {Path(x["path"]).name: x for x in json.loads(rig.cli("trash", "list", "--json").stdout)}
    assert sorted(items) == ["a", "new"]
    assert items["new"]["id"] in rig.cli("trash", "list", "new").stdout
    assert rig.cli("trash", "restore", items["a"]["id"], items["new"]["id"]).returncode == 0
    assert [(work / name).read_text() for name in ("a", "new")] == ["the person's", "agent\n"]
    assert len(json.loads(rig.cli("trash", "--json").stdout)) == 3  # With the `a` that made way.
    assert "no '../x' in the trash" in rig.cli("trash", "restore", "../x").stderr
    rig.cli("trash", "empty")
    assert (rig.cli("trash").stdout, list(rig.home.trash.iterdir())) == (
        "The trash is empty.\n",
        [],
    )


async def test_a_file_too_large_for_the_trash_is_not_overwritten_unasked(rig, fake, work):
    rig.configure(extra=f"{rig.backend}[retention]\ntrash_gb = 0.01")
    (work / "video").write_bytes(VIDEO)
    result = await rig.bash("echo spoilt > video")
    assert "larger than the whole trash" in result
    assert ([d.target for d in rig.end.denied], (work / "video").read_bytes()) == (
        [str(work / "video")],
        VIDEO,
    )
    await turn(rig, "rm video")  # Keeping a deleted file takes no copy.
    await rig.client().undo(1)
    assert (work / "video").read_bytes() == VIDEO


async def test_what_a_background_command_changes_later_is_undone(rig, fake, work):
    command = "until [ -e go ]; do sleep .01; done; rm a; echo new > b; touch done"
    fake.script(use("bash", command=command, background=True), "ok")
    await rig.send()
    (work / "go").touch()
    until((work / "done").exists)
    await rig.client().undo(1)
    assert [(work / name).read_text() for name in "ab"] == ["a\n", "b\n"]


async def test_a_crash_during_a_command_loses_nothing(rig, fake, work):
    before = files(work)
    fake.script(use("bash", command="rm a; mv data datasets; echo new > b; touch ran; sleep 600"))
    stream = await rig.stream(key="k")
    until((work / "ran").exists)
    rig.kill_daemon()
    stream.close()
    fake.script("ok")
    await rig.send(key="k")
    assert "--force" in rig.cli("undo").stderr
    rig.cli("undo", "--force")
    assert files(work) == before


@contextmanager
def killed_at_first_write(pid, folder):
    """The kernel sends the signal within the write, so no load can make it come late."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETOWN, pid)
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(descriptor, fcntl.F_NOTIFY, fcntl.DN_MODIFY)
        yield
    finally:
        os.close(descriptor)


@pytest.mark.parametrize("work", ["bubblewrap"], indirect=True)
async def test_an_undo_that_is_killed_is_finished_by_the_next_and_leaves_no_draft(rig, work):
    """On another file system than the trash, where every file must be copied."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        rig.work = work = Path(folder)
        for number in range(12):
            (work / f"f{number}").write_bytes(VIDEO[number:8_000_000])
        before = tree(work)
        await turn(rig, "mv f0 moved; for f in f*; do echo new > $f; done")
        with killed_at_first_write(rig.pid(), work):
            rig.cli("undo")
        assert (work / DRAFT_NAME).exists()
        assert rig.cli("undo").returncode == 0
        assert tree(work) == before
        rig.cli("redo")
        assert {(work / f"f{n}").read_text() for n in range(1, 12)} == {"new\n"}
        assert (work / "moved").read_bytes() == VIDEO[:8_000_000]


def random_command(chance):
    def path():
        return chance.choice(["a", "b", "new", "src", "src/c", "src/n", "data", "data/raw", "x/y"])

    word = chance.randrange(1000)
    return chance.choice(
        [
            f"echo {word} > {path()}",
            f"echo {word} >> {path()}",
            f"sed -i s/^/{word}/ {path()}",
            f"rm -rf {path()}",
            f"mv {path()} {path()}",
            f"mv -T {path()} {path()}",
            f"cp -r {path()} {path()}",
            f"mkdir -p {path()}",
            f"ln -sfn {path()} {path()}",
            f"ln {path()} {path()}",
            f"chmod 750 {path()}",
            f"git add -A . ':!person*'; git commit -qm {word}",
            "git stash -q",
            "git stash pop -q",
            "git reset -q --hard",
            "git checkout -q feature",
            "git branch -D feature",
            f"git tag t{word}",
            "git clean -qfdx -e 'person*'",
            "git gc -q --prune=now",
        ]
    )


@pytest.mark.parametrize("seed", range(6))
async def test_random_commands_beside_random_edits_are_undone_and_redone(rig, fake, work, seed):
    chance, persons = random.Random(seed), {}

    def person_edits():
        path = work / f"person-{chance.randrange(4)}"
        if chance.random() < 0.2:
            path.unlink(missing_ok=True)
            persons.pop(path.name, None)
        else:
            persons[path.name] = str(chance.random())
            path.write_text(persons[path.name])

    def state():
        found = files(work)
        mine = {
            path.name: found.pop(path)[1].decode() for path in list(found) if "person" in path.name
        }
        assert mine == persons
        return found, repository(work)

    states = [state()]
    for number in range(3):
        commands = ["; ".join(random_command(chance) for _ in range(4)) for _ in range(3)]
        commands.append(f"echo > turn-{number}")
        fake.script(Say(calls=[call("bash", command=command) for command in commands]), "ok")
        async for _ in await rig.stream(resume=True):
            person_edits()
        states.append(state())
        print(shlex.join(commands))
    for expected in reversed(states[:-1]):
        person_edits()
        assert not (await rig.client().undo(1)).left
        assert state() == expected
    for expected in states[1:]:
        person_edits()
        assert not (await rig.client().redo(1)).left
        assert state() == expected
