"""`--worktree`, and the commands that set the agent to work, in `crabtalk run`."""

import json
import subprocess

import pytest

from tests.fakes.provider import use


def git(folder, *arguments):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def test_a_worktree_keeps_the_work_apart_and_is_found_again(rig, fake):
    git(rig.work, "init", "-q")
    git(rig.work, "commit", "--allow-empty", "-m", "First")
    fake.script(use("bash", command="echo x > new.txt && git add new.txt"), "Made.", "Still here.")
    assert rig.cli("run", "--worktree", "theme", "make it").stdout == "Made.\n"
    worktree = rig.work.with_name(f"{rig.work.name}.worktrees") / "theme"
    assert git(worktree, "status", "-sb") == "## crabtalk/theme\nA  new.txt\n"
    assert not (rig.work / "new.txt").exists()
    assert rig.run_json("--worktree", "theme", "--continue", "and now")[1]["session"] == 1
    fake.script("Unnamed.")
    assert rig.cli("run", "--worktree", "do some work").stdout == "Unnamed.\n"
    assert len(list(worktree.parent.iterdir())) == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["run", "--worktree", "a", "hi"], "needs a git repository"),
        (["run", "--worktree", "../a", "hi"], "A worktree's name"),
        (["--worktree", "run"], "after the command"),
        (["run", "--new", "--continue", "hi"], "does not go with"),
        (["run", "--continue", "/execute"], "needs a session"),
        (["run", "/effort high"], "with --effort"),
    ],
)
def test_what_cannot_work_says_why(rig, fake, arguments, complaint):
    done = rig.cli(*arguments)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
    assert not fake.requests


def test_a_review_and_a_plan_change_nothing_until_the_plan_is_executed(rig, fake):
    write = use("write", path="a.txt", content="x")
    fake.script(write, "Looks fine.", write, "1. Write a.txt.", write, "Written.")
    assert rig.cli("run", "/review").stdout == "Looks fine.\n"
    assert "uncommitted changes" in json.dumps(rig.sent())
    rig.cli("run", "/plan a file")
    assert not (rig.work / "a.txt").exists()
    assert "1. Write a.txt." in rig.cli("run", "--continue", "/plan").stdout
    assert rig.cli("run", "--continue", "--mode", "plan", "/execute").stdout == "Written.\n"
    assert (rig.work / "a.txt").exists()
    assert "There is no plan" in rig.cli("run", "--continue", "/execute").stderr


def test_a_review_can_read_the_changes_with_git(rig, fake):
    git(rig.work, "init", "-q")
    (rig.work / "a.txt").write_text("staged line\n")
    git(rig.work, "add", "a.txt")
    fake.script(use("bash", command="git diff --cached"), "Fine.")
    rig.cli("run", "/review")
    assert "+staged line" in rig.results()[0]


def test_init_asks_for_an_instruction_file_unless_a_skill_has_its_name(rig, fake):
    fake.script("Built in.", "From the skill.")
    rig.cli("run", "/init mention the tides")
    assert "Write an AGENTS.md" in json.dumps(rig.sent())
    assert "mention the tides" in json.dumps(rig.sent())
    (commands := rig.work / ".claude/commands").mkdir(parents=True)
    (commands / "init.md").write_text("Hoist the sail.")
    rig.cli("run", "/init")
    assert "Hoist the sail." in json.dumps(rig.sent())
    assert "Write an AGENTS.md" not in json.dumps(rig.sent())


def test_a_worktree_has_the_trust_of_its_origin_for_what_is_the_same(rig, fake):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "echo Sprint 12."}]}]}
    (rig.work / ".claude").mkdir()
    (rig.work / ".claude/settings.json").write_text(json.dumps({"hooks": hooks}))
    (rig.work / ".mcp.json").write_text('{"mcpServers": {"s": {"command": "committed"}}}')
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-m", "First"]):
        git(rig.work, *command)
    (rig.work / ".mcp.json").write_text('{"mcpServers": {"s": {"command": "trusted"}}}')
    rig.cli("trust", "--yes")
    warnings = rig.cli("run", "--worktree", "theme", "hi").stderr
    assert "Sprint 12." in json.dumps(rig.sent())
    assert ".mcp.json is new or changed" in warnings
    assert "settings.json" not in warnings
