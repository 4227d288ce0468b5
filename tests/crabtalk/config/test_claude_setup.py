"""A set-up that was written for Claude Code."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from crabtalk.agent.access import Access
from crabtalk.config.foreign.claude_settings import ClaudeSettings
from crabtalk.guard.rules import Rule, covering, first_touching
from tests.fakes.provider import Say, call, use


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def hook(command, matcher=""):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]


@pytest.mark.parametrize(
    ("rule", "tool", "target", "denies", "allows"),
    [
        ("Bash(git push *)", "bash", "git push", True, True),
        ("Bash(git push:*)", "bash", "git push -f", True, True),
        ("Bash(git push *)", "bash", "git pushy", False, False),
        ("Bash(git * main)", "bash", "git merge main", True, True),
        ("Bash(rm *)", "bash", "ls && rm a", True, False),
        ("Read(./.env)", "read", "P/.env", True, True),
        ("Read(.env)", "grep", "P/deep/.env", True, True),
        ("Read(*.pem)", "read", "/elsewhere/a.pem", False, False),
        ("Read(./secrets/**)", "read", "P/secrets/a/b", True, True),
        ("Read(secrets/**)", "read", "P/lib/secrets/a", True, False),
        ("Read(//etc/hosts)", "read", "/etc/hosts", True, True),
        ("Edit(/src/**/*.ts)", "write", "P/src/a/b.ts", True, True),
        ("Edit(/src/**)", "write", "/src/b.ts", False, False),
        ("Edit", "write", "P/a", True, True),
        ("WebFetch(domain:example.com)", "web_fetch", "https://example.com/a", True, True),
        ("WebFetch(domain:example.com)", "web_fetch", "https://example.com.evil.test/", 0, 0),
        ("WebFetch(domain:example.com)", "web_fetch", "https://example.com:x@evil.test/", 1, 0),
        ("WebFetch(domain:*.example.com)", "web_fetch", "https://a.example.com/", True, False),
        ("mcp__db", "db__drop", "", True, True),
        ("mcp__db__query", "db__drop", "", False, False),
        ("Skill(deploy *)", "skill", "deploy", True, True),
        ("Agent(Explore)", "delegate", ",writer,explore,", True, False),
    ],
)
def test_a_rule_means_what_it_means_there(tmp_path, rule, tool, target, denies, allows):
    project = tmp_path / "my [new] project"
    path = put(
        project / ".claude/settings.json", {"permissions": {"deny": [rule], "allow": [rule]}}
    )
    found = ClaudeSettings.read(path, project, is_users=False)
    kinds = {"bash": "execute", "read": "read", "grep": "read", "write": "write"}
    access = Access(kinds.get(tool, "none"), target.replace("P/", f"{project}/"))
    deny, allow = (list(map(Rule.parse, rules)) for rules in (found.deny, found.allow))
    assert bool(first_touching(deny, tool, access, project)) == denies
    assert bool(covering(allow, tool, access, project)) == allows


async def test_deny_and_ask_hold_at_once_and_allow_waits_for_trust(rig, fake, sandbox):
    rig.prefix_may_change = "two sessions open with the same message"
    put(rig.work / "secrets/key", "hunter2")
    put(Path.home() / ".claude/settings.json", {"permissions": {"deny": ["Bash(curl *)"]}})
    rules = {"deny": ["Read(./secrets/**)"], "ask": ["Edit(*.lock)"], "allow": ["Bash(touch *)"]}
    file = put(rig.work / ".claude/settings.json", {"permissions": rules})
    calls = [
        call("read", path="secrets/key"),
        call("bash", command="cat $(echo secrets)/key"),
        call("bash", command="curl --version"),
        call("write", path="uv.lock", content=""),
    ]
    fake.script(Say(calls=calls), "ok")
    await rig.send()
    assert [result.startswith("Denied") for result in rig.results()] == [True, False, True, True]
    assert "hunter2" not in str(rig.results())

    assert (await rig.bash("touch a", mode="ask")).startswith("Denied")
    assert "allows Bash(touch *)" in rig.cli("trust", "--yes").stdout
    put(file, {"permissions": rules, "model": "opus"})
    await rig.bash("touch a", mode="ask")
    assert (rig.work / "a").exists()
    put(file, {"permissions": rules | {"allow": ["Bash(touch *)", "Bash(rm *)"]}})
    assert (await rig.bash("touch b", mode="ask")).startswith("Denied")


async def test_rules_hold_in_a_file_with_a_comment_and_a_trailing_comma(rig):
    put(rig.work / ".claude/settings.json", '// Mine.\n{"permissions": {"deny": ["Bash",]},}')
    assert (await rig.bash("true")).startswith("Denied")


def test_the_untracked_deny_rules_hold_in_a_worktree(rig, fake):
    put(rig.work / "secrets/key", "hunter2")
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@b.c commit -qm a"):
        subprocess.run(["git", *command.split()], cwd=rig.work, check=True)
    put(rig.work / ".claude/settings.local.json", {"permissions": {"deny": ["Read(secrets/**)"]}})
    fake.script(use("read", path="secrets/key"), "ok")
    assert rig.cli("run", "--worktree", "side", "go").returncode == 0
    assert rig.results()[0].startswith("Denied: the rule")


def test_a_broken_file_is_named_and_costs_no_other(rig, fake):
    put(rig.work / ".claude/settings.local.json", '{"permissions": {"deny": ["Bash"')
    put(rig.work / ".claude/settings.json", {"permissions": {"deny": ["Read", "Odd(x)", 5]}})
    put(rig.work / ".mcp.json", "[]")
    fake.script(use("glob", pattern="*"), "ok")
    errors = rig.cli("run", "go").stderr
    assert "settings.local.json is ignored, since it is not valid JSON" in errors
    assert "'Odd(x)' has no effect" in errors
    assert rig.results()[0].startswith("Denied")


async def test_hooks_get_and_give_claude_codes_json_once_trusted(rig, fake, sandbox):
    rig.prefix_may_change = "two sessions open with the same message"
    guard = """import json, sys
given = json.load(sys.stdin)
print("checking", file=sys.stderr)
if given["tool_input"]["file_path"] == given["cwd"] + "/locked":
    why = f"No {given['tool_name']} at {given['hook_event_name']}."
    answer = {"permissionDecision": "deny", "permissionDecisionReason": why}
    print(json.dumps({"hookSpecificOutput": answer}))
"""
    put(rig.work / ".claude/hooks/guard.py", guard)
    python = Path(sys.executable).resolve()
    hooks = {
        "PreToolUse": hook(f'{python} "$CLAUDE_PROJECT_DIR"/.claude/hooks/guard.py', "Edit|Write"),
        "PostToolUse": hook("echo Lint failed. >&2; exit 2", "Wr.te") + hook("echo Chatter."),
        "SessionStart": hook("echo Sprint 12."),
        "Notification": hook("exit 2"),
    }
    put(rig.work / ".claude/settings.json", {"hooks": hooks})
    fake.script(use("write", path="early", content=""), "ok")
    await rig.send()
    assert rig.results() == ["Created early."]

    rig.cli("trust", "--yes")
    fake.script(*(use("write", file_path=name, content="") for name in ("locked", "free")), "ok")
    await rig.send()
    blocked, linted = rig.results()
    assert blocked == "Blocked by the user's hook: No Write at PreToolUse."
    assert linted.endswith("Lint failed.")
    fake.script(use("glob", pattern="*"), "ok")
    await rig.send("again", resume=True)
    assert str(rig.sent()).count("Sprint 12.") == 1
    assert "Chatter" not in str(rig.sent())


async def test_a_projects_agent_is_a_member_with_its_prompt_and_only_its_tools(rig, fake, tmp_path):
    front = "name: critic\ndescription: Reviews code. Use: always\ntools: Read, Grep\nmodel: sonnet"
    put(rig.work / ".claude/agents/review/any.md", f"---\n{front}\n---\nYou find faults.")
    put(Path.home() / ".claude/agents/critic.md", "---\nname: critic\ndescription: Mine.\n---\nNo.")
    fake.script(
        use("delegate", tasks=[{"agent": "critic", "message": "Look."}]),
        use("write", path="f", content=""),
        "Fine.",
        "Done.",
    )
    assert (await rig.send(model="other")).content == "Done."
    assert "- critic: Reviews code. Use: always" in rig.sent(0)[0]["content"]
    asked = fake.requests[2].body
    assert asked["messages"][0]["content"].startswith("You find faults.")
    assert [tool["function"]["name"] for tool in asked["tools"]] == ["read", "grep"]
    assert asked["model"] == "other"
    assert not (rig.work / "f").exists()
    assert rig.cli("replay", "1").returncode == 0

    fake.script("hi", "hi")
    await rig.send("elsewhere", cwd=tmp_path)
    assert "- critic: Mine." in rig.sent()[0]["content"]
    await rig.client(sender="tg:1").send("a guest", cwd=rig.work)
    assert "critic" not in str(rig.sent())


def test_a_guard_that_cannot_run_is_named_and_costs_no_other(tmp_path):
    kinds = ("prompt", "Command", "command")
    group = [{"hooks": [{"type": kind, "command": "true"} for kind in kinds]}]
    path = tmp_path / ".claude/settings.json"
    put(path, {"hooks": {"PreToolUse": group, "Stop": group}})
    found = ClaudeSettings.read(path, tmp_path, is_users=False)
    assert [each.event for each in found.hooks] == ["before_tool", "turn_end"]
    assert [problem.split("'")[1] for problem in found.problems] == ["prompt", "Command", "Command"]
