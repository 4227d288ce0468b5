import os
import pty
import subprocess
import time

import pytest

from crabtalk import DaemonError
from crabtalk.config.home import Home
from crabtalk.guard.undo import snapshot
from crabtalk.guard.undo.history import UndoHistory
from crabtalk.protocol import pb
from tests.crabtalk.rig import until
from tests.fakes.provider import Say, call, use


def tree(root):
    return {
        path.relative_to(root): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
    }


@pytest.fixture
def work(rig):
    setup = """
        git init -q; mkdir -p src/deep empty build; (echo build/; echo .env) > .gitignore
        for f in a b .env src/deep/c build/out $'odd\\xff name'; do echo "$f" > "$f"; done
        chmod +x b; ln -s a link
    """
    subprocess.run(["bash", "-ec", setup], cwd=rig.work, check=True)
    return rig.work


async def test_undo_restores_what_tools_and_shell_changed_turn_by_turn(rig, fake, work, tmp_path):
    (tmp_path / "far").write_text("far")
    first = tree(work)
    await rig.bash("echo new >> a", "bypass")
    second = tree(work)
    havoc = f"""
        rm -r src empty .env odd*; chmod -x b; ln -sf b link; ln -s {tmp_path} src
        mkdir -p made/up; touch made/up/f; rm a; mkdir a; : > .gitignore
    """
    calls = [
        call("write", path="build/out", content="ignored, but written by a tool"),
        call("write", path=str(tmp_path / "far"), content="changed"),
        call("bash", command=havoc),
    ]
    fake.script(Say(calls=calls), "ok", "only talk")
    await rig.send(mode="bypass", resume=True)
    await rig.send(resume=True)
    rig.kill_daemon()

    done = rig.cli("undo")
    assert "Restored: .env" in done.stdout
    assert "Removed: made/up/f" in done.stdout
    assert tree(work) == second
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("far", "far")]
    rig.cli("undo", "--session", 1)
    assert tree(work) == first
    assert (rig.cli("undo").returncode, tree(work)) == (1, first)
    fake.script("ok")
    await rig.send(resume=True)
    assert b"The user undid your changes" in fake.requests[-1].raw


def test_with_nothing_to_undo_the_folders_session_that_has_something_is_named(
    rig, fake, work, tmp_path
):
    for folder, name in ((work, "first"), (work, "second"), (tmp_path, "elsewhere")):
        fake.script(use("write", path=name, content="new"), "ok")
        rig.cli("run", "write it", cwd=folder)
    fake.script("I wrote two files.")
    rig.cli("run", "What did you do?")

    refused = rig.cli("undo")
    assert (refused.returncode, (work / "second").exists()) == (1, True)
    assert refused.stderr.endswith("crabtalk undo --session 2\n")
    rig.cli("undo", "--session", 2)
    assert rig.cli("undo").stderr.endswith("crabtalk undo --session 1\n")
    assert rig.cli("redo", "--session", 4).stderr.endswith("crabtalk redo --session 2\n")
    rig.cli("undo", "--session", 1)
    assert "--session" not in rig.cli("undo").stderr


async def test_later_edits_are_not_overwritten(rig, work):
    await rig.bash("echo agent > a; echo agent > b", "bypass")
    (work / "a").write_text("mine")
    (work / "unrelated").write_text("mine")
    done = rig.cli("undo")
    assert (done.returncode, (work / "b").read_text()) == (1, "agent\n")
    assert str(work / "a") in done.stderr
    assert "Left as it is: a" in rig.cli("undo", "--keep-edited").stdout
    assert [(work / name).read_text() for name in ("a", "b", "unrelated")] == [
        "mine",
        "b\n",
        "mine",
    ]


async def test_a_turn_cut_short_by_a_crash_is_undone_only_by_force(rig, fake, work):
    before = tree(work)
    fake.script(use("bash", command="rm a; sleep 600"))
    stream = await rig.stream(mode="bypass", key="k")
    until(lambda: not (work / "a").exists())
    with pytest.raises(DaemonError, match="A turn is running"):
        await rig.client().undo(1)
    rig.kill_daemon()
    stream.close()
    fake.script(use("write", path="after-the-crash", content="x"), "ok")
    assert (await rig.send(key="k")).stop == "done"
    assert "--force" in rig.cli("undo").stderr
    rig.cli("undo", "--force")
    assert tree(work) == before


def compared(home, root, turn, change):
    """A turn whose changes are found by a snapshot. Returns the history, and the snapshot."""
    history = UndoHistory(home)
    journal = history.journal(1, turn)
    taken = history.snapshots.take(journal, [root], [])
    change()
    history.snapshots.compare(journal, taken)
    return history, taken


@pytest.fixture
def home(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(snapshot, "clone_file", lambda *_: False)
    return Home(tmp_path_factory.mktemp("crab"))


def test_a_file_too_large_to_copy_is_kept_if_moved_and_named_if_overwritten(
    tmp_path, home, monkeypatch
):
    monkeypatch.setattr(snapshot, "MAX_FILE_COPY_BYTES", 10)
    for name in ("large", "moved", "deleted"):
        (tmp_path / name).write_text(name * 11)
    (tmp_path / "grows").write_text("x")

    def change():
        (tmp_path / "large").write_text("y")
        (tmp_path / "grows").write_text("y" * 11)
        (tmp_path / "moved").rename(tmp_path / "elsewhere")
        (tmp_path / "deleted").unlink()

    history, taken = compared(home, tmp_path, 1, change)
    assert taken.unprotected
    assert history.undo(1, "refuse").left == [str(tmp_path / "large")]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "large": "y",
        "grows": "x",
        "moved": "moved" * 11,
        "deleted": "deleted" * 11,
    }


def test_unchanged_files_are_not_read_again(tmp_path, home, monkeypatch):
    for name in "abc":
        (tmp_path / name).write_text(name)
    compared(home, tmp_path, 1, lambda: None)
    opened, real = [], snapshot.copy_file
    monkeypatch.setattr(snapshot, "copy_file", lambda *a: opened.append(a[0].name) or real(*a))
    (tmp_path / "b").write_text("changed")
    os.utime(tmp_path / "b", (0, 0))
    compared(home, tmp_path, 2, lambda: None)
    assert opened == ["b"]


async def test_outside_the_sandbox_ignored_folders_and_git_come_back_too(rig, work):
    before = tree(work)
    await rig.bash("mv build built; rm -rf .git", "bypass")
    after = tree(work)
    await rig.client().undo(1)
    assert tree(work) == before
    await rig.client().redo(1)
    assert tree(work) == after


def test_the_trash_drops_old_turns_and_then_the_oldest_that_do_not_fit(tmp_path, home):
    now = time.time()
    for turn, age in enumerate((100_000, 30_000, 20_000, 10_000, 60, 30), 1):
        (tmp_path / "f").write_bytes(bytes(100_000))
        history, _ = compared(home, tmp_path, turn, (tmp_path / "f").unlink)
        os.utime(home.trash / f"1-{turn}", (now - age, now - age))
    assert history.prune(now - 50_000, 10**9) == 1
    assert history.prune(None, 350_000) == 2
    assert [item.turn for item in history.items()] == [6, 5, 4]
    history.prune(None, 1)  # The last hour is never dropped for its size.
    assert [item.turn for item in history.items()] == [6, 5]


async def test_damaged_checkpoints_of_the_release_hold_up_no_new_turn(rig, work):
    (rig.home.root / "checkpoints.db").write_bytes(b"junk" * 2000)
    await rig.bash("rm a", "bypass")
    assert "Restored: a" in rig.cli("undo").stdout
    assert "checkpoints.db is damaged" in rig.cli("undo").stderr


async def test_a_damaged_journal_is_named_by_undo_and_by_doctor(rig, work):
    await rig.bash("rm a", "bypass")
    (journal,) = rig.home.trash.glob("*/1.jsonl")
    journal.write_bytes(b"junk" * 100)
    assert f"{journal} is damaged" in rig.cli("undo").stderr
    doctor = rig.cli("doctor")
    assert (doctor.returncode, f"{journal} is damaged" in doctor.stdout) == (1, True)


async def test_deleting_a_session_at_a_terminal_asks_about_its_trash(rig, work):
    await rig.bash("rm a", "bypass")

    def delete(answer):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        running = rig.spawn("sessions", "delete", "1", stdin=theirs)
        errors = running.communicate(timeout=30)[1]
        os.close(ours)
        os.close(theirs)
        assert str(rig.work / "a") in errors
        return running.returncode, str(rig.work / "a") in rig.cli("trash", "list").stdout

    assert delete(b"n\n") == (1, True)
    assert delete(b"y\n") == (0, False)


async def test_a_turn_that_ran_no_command_undoes_only_what_it_wrote(rig, fake, work):
    fake.script(use("read", path="b"))
    fake.script(use("write", path="new/f", content="x"), use("write", path="b", content=""), "ok")
    stream = await rig.stream(mode="ask", attended=True)
    async for event in stream:
        if isinstance(event, pb.AskUserEvent):
            (work / "a").write_text(f"mine, before {event.approval.target[-1]}")
            await rig.client().approve(stream.session, event.id, "once")
    await rig.client().undo(1)
    assert [(work / name).read_text() for name in "ab"] == ["mine, before b", "b\n"]
    assert not (work / "new").exists()


def test_a_folder_that_the_person_has_filled_is_a_later_edit(tmp_path, home):
    (tmp_path / "a").write_text("a file")
    history, _ = compared(
        home, tmp_path, 1, lambda: ((tmp_path / "a").unlink(), (tmp_path / "a").mkdir())
    )
    (tmp_path / "a" / "mine").touch()
    assert history.undo(1, "keep").left == [str(tmp_path / "a")]


async def test_a_cancel_while_a_file_is_being_kept_leaves_nothing_to_undo(rig, fake, work):
    """Reading the turn's journal blocks for as long as that is a pipe which is held open."""
    journal = rig.home.trash / "1-1" / "1.jsonl"
    journal.parent.mkdir(parents=True)
    rig.cli("--start")
    os.mkfifo(journal)
    fake.script(use("write", path="new", content=""))
    stream = await rig.stream()
    with rig.wire() as wire:
        with journal.open("wb"):
            journal.unlink()
            wire.tell(cancel=pb.CancelMsg(session=1))
            rig.pid()
        assert (await stream.result()).stop == "cancelled"
    with pytest.raises(DaemonError, match="nothing to undo"):
        await rig.client().undo(1)
