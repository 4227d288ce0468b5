import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crabtalk.agent.principal import Principal
from crabtalk.guard.boundary import Boundary, Level
from crabtalk.guard.policy import Policy
from crabtalk.guard.rules import Rule, rules_for
from crabtalk.sdk import Access

LEVELS = {Path("/"): Level.READ, Path("/work"): Level.WRITE}


def verdict(tool, access, mode="auto", gap="", owner=True, **rules):
    policy = Policy(
        principal=Principal(owner=owner),
        mode=mode,
        cwd=Path("/work"),
        draw_boundary=lambda: Boundary(
            cwd=Path("/work"), scratch=Path("/s"), levels=LEVELS, repository=None
        ),
        **{name: [Rule.parse(rule) for rule in texts] for name, texts in rules.items()},
    )
    return policy.decide(tool, access, gap).verdict


def test_a_rule_with_no_pattern_does_not_take_the_sandbox_away():
    assert verdict("bash", Access("escape", "git push"), allow=["bash"]) == "ask"
    assert verdict("bash", Access("escape", "git push"), allow=["bash(git push:*)"]) == "allow"


def test_a_gap_in_the_sandbox_asks():
    assert verdict("bash", Access("execute", "ls"), gap="there is none") == "ask"
    assert verdict("bash", Access("execute", "ls"), gap="there is none", allow=["bash"]) == "allow"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("env git status", "allow"),
        ("sh -c 'git status'", "allow"),
        ("env rm f", "ask"),
        ("sh -c 'git status; rm f'", "ask"),
        ("git status | xargs rm", "ask"),
        ("git status | sh", "ask"),
        ("env -S 'rm f'", "ask"),
        ("sudo git status", "ask"),
    ],
)
def test_what_a_wrapper_runs_is_judged_too(command, expected):
    rules = ["bash(git status)", "bash(env:*)", "bash(sh:*)", "bash(xargs:*)"]
    assert verdict("bash", Access("execute", command), "ask", allow=rules) == expected


words = st.sampled_from(["ls", "ls -l", "ls 'a; b'"])
joins = st.sampled_from([" ; ", " && ", " || ", " | ", " & ", "\n"])
disguises = st.sampled_from(
    ["{}", "({})", "ls $({})", "ls <({})", "env A=1 {}", "xargs {}", "if ls; then {}; fi"]
)


@given(
    st.lists(st.tuples(words, joins), max_size=3), st.lists(disguises, max_size=3), st.booleans()
)
def test_a_command_is_found_however_it_is_joined_and_wrapped(before, layers, quoted):
    hidden = "rm f"
    for layer in layers:
        simple = hidden.startswith(("rm", "env", "xargs", "sh"))
        wraps = layer.startswith(("env", "xargs"))
        hidden = layer.format(
            f"sh -c {shlex.quote(hidden)}" if wraps and not simple else f" {hidden} "
        )
        hidden = hidden.strip()
    hidden = f"bash -c {shlex.quote(hidden)}" if quoted else hidden
    access = Access("execute", "".join(map("".join, before)) + hidden)
    assert verdict("bash", access, deny=["bash(rm:*)"]) == "deny"
    assert verdict("bash", access, "ask", allow=["bash(ls:*)", "bash(bash:*)"]) == "ask"


def test_ask_beats_allow():
    assert verdict("bash", Access("execute", "ls"), ask=["bash"], allow=["bash"]) == "ask"


@pytest.mark.parametrize(
    "command", ["git push", "git push 'a b' && git status 2>&1", "git  status | git push"]
)
def test_an_allow_rule_covers_a_script_made_only_of_what_it_names(command):
    rules = ["bash(git push:*)", "bash(git status)"]
    assert verdict("bash", Access("execute", command), "ask", allow=rules) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        "git pushy",
        "git push; rm f",
        "git push\nrm f",
        "git push $(rm f)",
        'git push "`rm f`"',
        "git push > ~/.profile",
        "git push >/dev/nu ll",
        "GIT_SSH=evil git push",
        "git push 'unclosed",
        "git() { rm f; }; git push",
        "# nothing",
    ],
)
def test_an_allow_rule_covers_nothing_more(command):
    assert verdict("bash", Access("execute", command), "ask", allow=["bash(git push:*)"]) == "ask"


@pytest.mark.parametrize(
    "command", ["ls; rm f", "/bin/rm f", "r''m f", "echo $(rm f)", "sudo -u x rm f", "sh -c 'rm f'"]
)
def test_a_deny_rule_finds_its_command_anywhere(command):
    assert verdict("bash", Access("execute", command), "bypass", deny=["bash(rm:*)"]) == "deny"
    assert verdict("bash", Access("execute", "echo rm"), "bypass", deny=["bash(rm:*)"]) == "allow"


def test_no_rule_lets_a_guest_out_of_the_sandbox():
    guest = {"owner": False, "granted": ["bash(ls:*)"]}
    assert verdict("bash", Access("execute", "ls"), **guest) == "allow"
    assert verdict("bash", Access("escape", "ls"), **guest) == "deny"
    assert verdict("bash", Access("execute", "ls"), gap="there is none", **guest) == "deny"


@pytest.mark.parametrize(
    ("command", "patterns"),
    [
        ("git push -u origin main", ["git push:*"]),
        ("git commit -m 'a b' && git push && git push --tags", ["git commit:*", "git push:*"]),
        ("npm test -- --watch", ["npm test:*"]),
        ("npm run build --silent", ["npm run build:*"]),
        ("uv run pytest -k 'a or b'", ["uv run pytest:*"]),
        # With other arguments, each of these could do anything.
        ("uv run script.py", ["uv run script.py"]),
        ("python -m pip config list", ["python -m pip config list"]),
        ("git -C sub push", ["git -C sub push"]),
        ("git config user.name Ann", ["git config user.name Ann"]),
        ("docker run app", ["docker run app"]),
        ("rm -rf build", ["rm -rf build"]),
        ("cat notes", ["cat notes"]),
        ("make '*'", []),
        ("rm 'a b'", []),
    ],
)
def test_always_offers_a_commands_task_or_else_exactly_the_command(command, patterns):
    rules = rules_for("bash", Access("escape", command))
    assert sorted(rules) == [f"bash({pattern})" for pattern in patterns]
    if rules:
        assert verdict("bash", Access("escape", command), allow=rules) == "allow"


def test_a_deny_rule_sees_what_a_wildcard_names(tmp_path):
    (tmp_path / ".env").touch()

    def denied(command):
        access = Access("execute", f"cd .; {command}".replace("@", f"{tmp_path}/"))
        return verdict("bash", access, deny=["read(**/.env)"]) == "deny"

    assert all(map(denied, ["cat @.e*", "cat @.en?", "wc < @.[a-z]nv"]))
    assert not any(map(denied, ["cat @*", "grep '@.*' f", 'grep "@.*" f', "ls @.x*"]))


def test_a_deny_rule_follows_links_in_its_path_and_an_allow_rule_does_not(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    access, rules = Access("write", f"{tmp_path}/real/f"), [f"write({tmp_path}/link/**)"]
    assert verdict("write", access, deny=rules) == "deny"
    assert verdict("write", access, allow=rules) == "ask"
    assert verdict("read", Access("read", "/other/f"), deny=["read(../other)"]) == "deny"
