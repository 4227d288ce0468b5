"""What a command leaves in a repository, with no mount in its way."""

import os
import subprocess

import pytest

from crabtalk.config.home import Home
from crabtalk.guard.boundary import draw
from crabtalk.guard.sandbox import gitconfig
from crabtalk.guard.sandbox.gitwatch import GitWatch
from tests.outside import program

pytestmark = pytest.mark.outside
PRELUDE = """
export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=a
repo() { git init -q $1; git -C $1 commit -qm x --allow-empty; }
plant() { git config --file "$1/config" core.pager planted; }
"""


def sh(script, cwd):
    command = ["bash", "-ec", PRELUDE + script]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def top(tmp_path):
    program("git")
    sh("repo .; mkdir sub", tmp_path)
    return tmp_path


def watch(cwd, pinned=()):
    return GitWatch(draw(Home(), 1, cwd, [], {}), set(pinned), Home().quarantine)


POINT = 'repo m; git add m; mv m/.git "$G"; plant "$G"; echo "gitdir: $TO" > m/.git'


@pytest.mark.parametrize(
    ("cwd", "script"),
    [
        ("sub", "repo .; plant .git"),
        (".", "git clone -q --bare . .git/modules/not/yet; plant .git/modules/not/yet"),
        (".", f"G='m/ ../.git/x' TO=' ../.git/x'; mkdir -p 'm/ ../.git'; {POINT}"),
        (
            ".",
            f"G=.git/x TO=../.git/x/worktrees/w; {POINT}; mkdir -p $G/worktrees/w; "
            "cp $G/HEAD $G/worktrees/w; echo ../.. > $G/worktrees/w/commondir",
        ),
        (".", "repo a; repo m; git add a m; rm -rf a; ln -s a a; plant m/.git"),
        (".", "echo planted > .git/hooks/pre-commit; chmod 111 .git/hooks"),
        (".", "mkdir .git/rebase-merge; echo x/planted > .git/rebase-merge/strategy"),
    ],
)
def test_what_is_planted_is_taken_out(top, cwd, script):
    watching = watch(top / cwd)
    assert watching.is_untouched()
    sh(script, top / cwd)
    assert not watching.is_untouched()
    assert watching.check()
    assert (top / ".git" / "hooks").stat().st_mode & 0o500 == 0o500
    if (top / "m").exists():
        assert not sh("git config core.pager || true", top / "m")
    else:
        assert not sh("grep -rlw planted . || true", top)
    assert not watching.check()


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ("true", "plant .git"),
        ("true", "cp .git/config .git/config.worktree; plant .git"),
        ("true", "echo /elsewhere > .git/commondir"),
        ("true", "mkfifo .git/commondir"),
        ("true", "cp -r .git/* .; plant ."),
        ("true", "mv .git moved; git init -q"),
        ("echo mine > .git/hooks/pre-push", "echo planted >> .git/hooks/pre-push"),
        ("rmdir sub; rm -r .git/hooks", "ln -s ../sub .git/hooks"),
        ("mkdir .git/sequencer; touch .git/sequencer/opts", "echo a/b > .git/sequencer/opts"),
        ("repo m; git add m", "plant m/.git"),
        ("git worktree add -q w", "echo /elsewhere > .git/worktrees/w/commondir"),
        ("mv .git .real; echo gitdir: .real > .git", "plant .real"),
        ("mv .git .real; ln -s .real .git", "plant .real"),
    ],
)
def test_the_quick_look_misses_nothing_that_the_check_mends(top, before, change):
    sh(before, top)
    watching = watch(top)
    sh(change, top)
    assert not watching.is_untouched()
    assert watching.check()


def test_work_outside_gits_folder_needs_no_check(top):
    watching = watch(top)
    sh("echo text > sub/file; git log", top)
    assert watching.is_untouched()
    sh("git add sub", top)
    assert not watching.check()
    watching.renew()
    assert watching.is_untouched()


def test_a_file_named_head_does_not_make_the_project_a_repository(top):
    watching = watch(top)
    sh("mkdir hooks config; touch HEAD hooks/useThing.js config/a", top)
    assert not watching.check()


def test_mending_keeps_harmless_settings_and_the_users_hook(top):
    hook = top / ".git" / "hooks" / "pre-commit"
    sh(f"git config alias.co checkout; echo mine > {hook}; chmod 777 {hook}", top)
    watching = watch(top)
    sh(f"git config branch.b.remote origin; plant .git; echo planted > {hook}", top)
    assert (len(watching.check()), watching.check()) == (2, [])
    listed = sh("git config --local --get-regexp 'alias|branch|pager'", top)
    assert listed == "alias.co checkout\nbranch.b.remote origin\n"
    assert (hook.read_text(), os.access(hook, os.X_OK)) == ("mine\n", True)


def test_a_config_that_cannot_be_read_is_not_trusted(top, monkeypatch):
    monkeypatch.setattr(gitconfig, "system_program", lambda name: None)
    watching = watch(top)
    sh("plant .git", top)
    assert watching.check()


def test_a_change_deep_under_a_mount_is_the_users(top):
    (top / ".git" / "modules").mkdir()
    watching = watch(top, [top / ".git" / "modules"])
    sh("git clone -q --bare . .git/modules/m; plant .git/modules/m", top)
    assert not watching.check()
