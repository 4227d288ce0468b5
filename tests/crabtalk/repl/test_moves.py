"""The moves that a programmer makes every hour, in a real terminal."""

import json
import subprocess

import pytest

from tests.crabtalk.rig import until
from tests.fakes.provider import Gate, Say, use

pytestmark = pytest.mark.outside


def request(rig, index=-1):
    return json.dumps(rig.sent(index), ensure_ascii=False)


def finish(terminal, text, answer):
    terminal.send(text)
    terminal.wait(answer)
    return terminal.wait("Esc cancels", gone=True)


def todos(*statuses):
    items = [{"text": f"Step {n}", "status": status} for n, status in enumerate(statuses, 1)]
    return use("call_tool", name="todo", arguments={"items": items})


def test_escape_cancels_the_turn_and_keeps_the_draft(rig, fake, terminal):
    fake.script(Say("Going on and on", gate=(gate := Gate())))
    terminal.open()
    terminal.send("begin")
    until(gate.reached.is_set)
    terminal.type("no, wait")
    terminal.press("Escape")
    terminal.wait("! Cancelled. > no, wait m ·")


def test_rewinding_from_the_list_takes_back_the_message_and_its_files(rig, fake, terminal):
    rig.prefix_may_change = "the conversation is rewound"
    fake.script(
        *(use("write", path="a.txt", content="one\n"), "First done."),
        *(use("write", path="a.txt", content="two\n"), "Second done."),
        *("Third done.", "Again done."),
    )
    terminal.open()
    finish(terminal, "first", "First done.")
    finish(terminal, "second", "Second done.")
    finish(terminal, "third", "Third done.")
    terminal.send("/diff")
    terminal.wait("Turn 2 changed 1 file. --- a/a.txt +++ b/a.txt @@ -1 +1 @@ -one +two")
    terminal.press("Escape", "Escape")
    terminal.wait("1 first 2 second ▸ 3 third")
    terminal.press("Up", "Enter")
    terminal.wait("What goes back to before turn 2?")
    terminal.press("Enter")
    terminal.wait("before turn 2. · Restored: a.txt > second m ·")
    assert (rig.work / "a.txt").read_text() == "one\n"
    finish(terminal, " try", "Again done.")
    assert "second try" in request(rig)
    assert "First done." in request(rig)
    assert "Second done." not in request(rig)


def test_a_plan_is_revised_edited_and_carried_out_with_its_progress_shown(rig, fake, terminal):
    gate, write = Gate(), use("write", path="made.txt", content="x")
    fake.script(write, "Use red.", "Use green.", todos("done", "in_progress"))
    fake.script(Say("Hm", calls=write.calls, gate=gate), todos("done", "done"), "Carried out.")
    terminal.open(EDITOR="sed -i s/green/blue/")
    terminal.send("/plan a theme")
    terminal.wait("plan: m ·")
    assert not (rig.work / "made.txt").exists()
    terminal.send("not red")
    terminal.wait("Use green. Carry out this plan?")
    terminal.wait("plan: m ·")
    terminal.send("e")
    terminal.wait("> /execute Use blue.")
    terminal.press("Enter")
    terminal.wait("✓ Step 1 ▸ Step 2")
    terminal.wait("To do: 1 of 2 done: Step 2")
    gate.opened.set()
    assert "2 of 2 done" in terminal.wait("Carried out.")
    assert "Use blue." in request(rig)
    assert (rig.work / "made.txt").exists()


def test_a_discarded_plan_leaves_the_conversation(rig, fake, terminal):
    fake.script("Delete it all.", "Hello.")
    terminal.open()
    terminal.send("/plan a clean-up")
    terminal.wait("plan: m ·")
    terminal.send("d")
    terminal.wait("The plan is discarded.")
    terminal.send("/execute")
    terminal.wait("There is no plan.")
    finish(terminal, "hi", "Hello.")
    assert "Delete it all." not in request(rig)


def test_a_mention_is_completed_and_sends_the_file(rig, fake, terminal):
    (rig.work / "src/deep").mkdir(parents=True)
    (rig.work / "src/deep/tide table.py").write_text("HIGH_WATER = 6\n")
    (rig.work / "tide.log").write_text("noise")
    (rig.work / ".gitignore").write_text("*.log\n")
    subprocess.run(["git", "init", "-q"], cwd=rig.work, check=True)
    fake.script("Seen.")
    terminal.open()
    terminal.type("explain @ide")
    assert "tide.log" not in terminal.wait("src/deep/tide table.py")
    terminal.press("Tab")
    terminal.wait("> explain @src/deep/tide\\ table.py")
    finish(terminal, ", please", "Seen.")
    assert "HIGH_WATER = 6" in request(rig)


def test_the_agent_sees_a_commands_output_but_no_secret_and_nothing_private(rig, fake, terminal):
    (rig.work / ".env").write_text("DB_PASSWORD=hunter2-hunter2-77\n")
    fake.script("Seen.", "Nothing new.")
    terminal.open()
    terminal.send("!sleep 60 & echo $((6 * 7)); cat .env; seq 100000; kill $!; exit 3")
    terminal.wait("100000 ! Exit code 3.")
    terminal.send("!!test -t 1 && echo private$((1 + 1))")
    terminal.wait("private2")
    finish(terminal, "why?", "Seen.")
    for part in ("42\\nDB_PASSWORD=", "characters dropped here", "100000\\n[Exit code 3.]"):
        assert part in request(rig)
    assert "hunter2" not in request(rig)
    assert "private" not in request(rig)
    finish(terminal, "and now?", "Nothing new.")
    assert request(rig).count("Exit code 3") == 1


def test_output_is_shown_live_and_all_of_it_on_a_key(rig, fake, terminal):
    command = "seq -f row%g 30; until test -e go; do sleep 0.05; done"
    fake.script(use("bash", command=command), "Over.")
    terminal.open()
    terminal.send("run it")
    assert "running" in terminal.wait("row26 row27 row28 row29 row30")
    (rig.work / "go").touch()
    assert "row15" not in terminal.wait("26 more lines (Ctrl+O shows all) row29 row30 Over.")
    terminal.press("C-o")
    terminal.wait(" ".join(f"row{number}" for number in range(1, 31)))


def test_the_bell_rings_for_an_approval(rig, fake, terminal):
    def has_rung():
        return terminal.tmux("display-message", "-p", "#{window_bell_flag}").strip() == "1"

    fake.script("Quick.", use("bash", command="touch x"))
    terminal.open("--mode", "ask")
    finish(terminal, "hi", "Quick.")
    assert not has_rung()
    terminal.send("go")
    until(has_rung)
    terminal.wait("needs your approval")


def test_a_new_session_with_another_effort(rig, fake, terminal):
    fake.script("Earlier.", "Thought hard.")
    rig.cli("run", "before")
    terminal.open("--new")
    terminal.send("/effort high")
    terminal.wait("m · auto · high effort")
    assert "Resumed" not in finish(terminal, "think", "Thought hard.")
    assert fake.requests[-1].body["reasoning_effort"] == "high"
    assert "Earlier." not in request(rig)


def test_the_repl_opens_in_a_worktree(rig, fake, terminal):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "First"]):
        subprocess.run(["git", *identity, *arguments, "-q"], cwd=rig.work, check=True)
    fake.script(use("write", path="new.txt", content="x"), "Made.")
    terminal.open("--worktree", "theme")
    finish(terminal, "make it", "Made.")
    assert (rig.work.with_name(f"{rig.work.name}.worktrees") / "theme/new.txt").exists()
    assert not (rig.work / "new.txt").exists()
