import json
import re

import pytest

from crabtalk.config.names import DASHBOARD_CHANNEL
from tests.crabtalk.rig import until
from tests.fakes.provider import Fail, Gate, Say, call, use

pytestmark = pytest.mark.outside


def last_said(rig, index=-1):
    return json.dumps(rig.sent(index)[-1]["content"], ensure_ascii=False)


def test_a_long_reply_with_tools_is_printed_once_and_resumed(rig, fake, terminal):
    (rig.work / "a.py").write_text("a = 1\n")
    lines = [f"line_{number:03} = {number}" for number in range(150)]
    edit = call("edit", path="a.py", old_string="1", new_string="2")
    fake.script(
        Say("Half a", cut=True),
        Say(thinking="Pondering.", calls=[edit, call("read", path="absent")]),
        Say("\n".join(["Look:", "```python", *lines, "```", "**Finished.**"]), prompt_tokens=3990),
        Fail(401, "bad key"),
    )
    terminal.open(NO_COLOR="1")
    terminal.send("change it\\")
    terminal.type("now\nplease\r")
    terminal.wait("Finished.")
    shown = terminal.wait("Working", gone=True)
    assert "change it\\nnow\\nplease" in last_said(rig, 0)
    assert re.findall(r"line_\d+ = \d+", shown) == lines
    assert "Half a" not in shown
    for part in ("starts again", "┊ Pondering.", "✓ edit a.py", "- a = 1", "+ a = 2", "✗ read"):
        assert part in " ".join(shown.split())
    assert "m · auto · context 4k of 100k (4%) · $0.04" in shown
    assert not re.search(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])[;m]", terminal.text("-e"))
    terminal.press("C-d")
    terminal.wait("exited with 0")

    terminal.open(columns=160)
    assert "> change it now please" in terminal.wait("Resumed session 1")
    terminal.press("Up")
    terminal.wait("> change it now please m ·")
    terminal.press("Enter")
    terminal.wait("bad key")
    assert len(rig.sent()) > 4


@pytest.mark.parametrize(
    ("channel", "mode", "arguments", "status"),
    [
        (DASHBOARD_CHANNEL, "plan", (), "other · plan"),
        (DASHBOARD_CHANNEL, "plan", ("--model", "m"), "m · plan"),
        (DASHBOARD_CHANNEL, "bypass", (), "other · auto"),
        ("api", "plan", (), "m · auto"),
    ],
)
async def test_the_browsers_choices_are_taken_over(
    rig, fake, terminal, channel, mode, arguments, status
):
    fake.script("Begun elsewhere.")
    await rig.client(channel=channel).send("hello", cwd=rig.work, model="other", mode=mode)
    terminal.open(*arguments, until_shown="Begun elsewhere.")
    terminal.wait(f" {status} · ")


def test_steering_following_up_cancelling_and_leaving(rig, fake, terminal):
    first, last = Gate(), Gate()
    fake.script(Say("One.", gate=first), "Two.", Say("Three and more", gate=last))
    terminal.open()
    terminal.send("begin")
    until(first.reached.is_set)
    terminal.type("afterwards")
    terminal.press("M-Enter")
    terminal.send("turn left")
    terminal.wait("↳ queued: afterwards ↳ steering: turn left")
    first.opened.set()
    assert "↳" not in terminal.wait("> begin One. > turn left Two. > afterwards Thre")
    terminal.send("too late")
    terminal.wait("↳ steering")
    terminal.press("C-c")
    terminal.wait("! Cancelled. > too late · Saved")
    terminal.press("C-c")
    terminal.wait("exited with 0")
    assert "turn left" in last_said(rig, 1)


def test_what_was_being_typed_answers_no_approval(rig, fake, terminal):
    gate, command = Gate(), f"echo {'x' * 300}\ntouch made"
    fake.script(
        Say("Well.", calls=[call("bash", command=command)], gate=gate),
        use("bash", command=command),
        use("bash", command=command),
        "All done.",
    )
    terminal.open("--mode", "ask")
    terminal.send("go")
    until(gate.reached.is_set)
    terminal.type("y")
    gate.opened.set()
    assert command.replace("\n", "").replace(" ", "") in re.sub(
        r"[\s│]", "", terminal.wait("Tab turns to the question")
    )
    terminal.press("Enter")
    terminal.wait("↳ steering: y")
    terminal.wait("answer:")
    terminal.press("Enter")
    terminal.send("not yet")
    terminal.wait("the user said no (not yet)")
    assert not (rig.work / "made").exists()
    terminal.wait("answer:")
    terminal.send("s")
    assert terminal.wait("All done.").count("✓ bash") == 2
    assert (rig.work / "made").exists()


async def test_attaching_asks_only_what_is_still_open(rig, fake, terminal):
    colours = {"question": "Colours?", "options": [{"label": c} for c in ("Red", "Tan", "Blue")]}
    questions = [{**colours, "multi_select": True}, {"question": "Name?", "options": []}]
    fake.script(
        use("bash", command="echo first"),
        use("ask_user", questions=questions),
        use("bash", command="echo last"),
        "Thanks.",
    )
    terminal.open("--mode", "ask")
    terminal.send("go")
    terminal.wait("answer:")
    terminal.send("y")
    terminal.wait("Colours?")
    terminal.press("C-d")
    terminal.wait("The turn goes on in session 1")

    terminal.open()
    shown = terminal.wait("answer:")
    assert "✓ bash echo first" in shown
    assert "approval" not in shown
    terminal.press("Down", "Space", "Down", "Down", "Space", "Enter")
    terminal.send("Ada")
    terminal.wait("Yes, once")
    assert json.loads(rig.results()[-1]) == {"Colours?": "Red, Blue", "Name?": "Ada"}
    client = rig.client()
    stream, asked = await client.attach(1), []
    async for event in stream:
        asked += [event.id] if stream.kind == "ask_user" else []
        if len(asked) == 3:
            break
    stream.close()
    await client.approve(1, asked[-1], "once")
    terminal.wait("Thanks. > m · auto")


def test_failures_lose_nothing_and_a_paste_is_sent_whole(rig, fake, terminal):
    gate, pasted = Gate(), "!" + "\n".join(f"row {number}" for number in range(5000))
    fake.script(Say("Dying", gate=gate), "Taken up.", "Back again.")
    terminal.open("--model", "absent")
    terminal.paste(pasted)
    terminal.press("Enter")
    terminal.wait("Not sent. No provider lists the model")
    terminal.wait("> [paste 1: 5,000 lines] absent ·")
    terminal.press("C-c")
    terminal.send("/model other")
    terminal.wait("other · auto")
    terminal.press("Up", "Up", "Enter")
    until(gate.reached.is_set)
    assert json.dumps(pasted)[1:-1] in last_said(rig)
    assert fake.requests[0].body["model"] == "other"
    rig.kill_daemon()
    rig.prefix_may_change = "the daemon died"
    assert terminal.wait("when the daemon next starts").count("✗") == 2
    terminal.send("still there?")
    terminal.wait("Back again.")
    terminal.wait("It has now finished: Taken up.")


async def test_browsing_sessions_and_running_commands(rig, fake, terminal):
    fake.script("For the guest.", "Mine.", "Fresh.")
    await rig.client(sender="guest").send("hello", cwd=rig.work)
    await rig.send("my own")
    terminal.open()
    terminal.wait("Resumed session 2")
    terminal.send("/clear")
    terminal.send("/mode plan")
    terminal.send("/etc/hosts is odd")
    terminal.wait("Fresh.")
    assert len(rig.sent()) == 2
    terminal.wait("Working", gone=True)
    until(lambda: list(rig.home.sessions.glob("crab_user_2_*")))  # Its title counts too.
    terminal.send("/usage")
    terminal.wait("200 in (0% cached), 20 out")
    terminal.send("!echo $((6 * 7)); exit 3")
    terminal.wait("42 ! Exit code 3. > m · plan")
    terminal.send("/resume")
    terminal.wait("crab · guest")
    terminal.tmux("resize-window", "-x", 50)
    terminal.type("gue")
    shown = terminal.wait("1 of 1")
    assert "crab · user" not in shown
    terminal.press("Enter")
    terminal.wait("> hello For the guest.")


def test_the_chat_apps_commands_work_in_the_repl(rig, fake, terminal):
    (rig.work / "inner").mkdir()
    fake.script("Here.")
    terminal.open()
    terminal.send("/cd inner")
    terminal.send("where are you?")
    terminal.wait("Here.")
    assert str(rig.work / "inner") in json.dumps(rig.sent())
    for command, answer in {
        "/rename Taxes": "now called Taxes",
        "/models": "▸ m · other",
        "/doctor": "Model m",
        "/respond_to all": "only in a chat app",
        "/cowork": "Telegram is not set up",
        "/help": "Alt+Enter",
        "/restart": "has restarted",
        "/new": "A new session starts here",
    }.items():
        terminal.send(command)
        terminal.wait(answer)
    terminal.send("/exit")
    terminal.wait("exited with 0")


def test_a_pasted_path_is_attached_and_a_damaged_file_does_not_stop_the_message(
    rig, fake, terminal
):
    (rig.work / "notes.txt").write_text("the code is 4711")
    (rig.work / "bad.png").write_bytes(b"\x89PNG\r\n")
    fake.script("Noted.", "It is broken.")
    terminal.open()
    terminal.paste(str(rig.work / "notes.txt"))
    terminal.press("Enter")
    terminal.wait("Attached: notes.txt")
    terminal.wait("Noted.")
    assert "4711" in last_said(rig)
    terminal.send("repair bad.png")
    terminal.wait("Nothing is attached: bad.png seems to be damaged")
    terminal.wait("It is broken.")


def test_a_skill_is_completed_and_a_slip_in_its_name_forgiven(rig, fake, terminal):
    fake.script("Sunny.")
    terminal.open()
    (rig.home.skills / "weather").mkdir(parents=True)
    (rig.home.skills / "weather/SKILL.md").write_text("---\ndescription: Forecasts.\n---\nLook up.")
    terminal.type("/we")
    terminal.wait("/weather Forecasts.")
    terminal.send("ther Oslo")
    assert "Using the skill /weather." in terminal.wait("Sunny.")
    assert "Look up." in last_said(rig)


def test_a_plug_ins_command_is_completed_and_its_link_drawn(rig, terminal):
    rig.home.channels.mkdir(exist_ok=True)
    (rig.home.channels / "telegram.name").write_text("crab_bot")
    terminal.open()
    terminal.type("/cow")
    terminal.wait("/cowork Open a Telegram group")
    terminal.send("ork")
    assert "█" in terminal.wait("https://t.me/crab_bot?startgroup=cowork_")


def test_the_repl_offers_to_trust_a_project_once(rig, fake, terminal):
    (rig.work / ".claude").mkdir()
    (rig.work / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash(make *)"]}}')
    terminal.open(until_shown="allows Bash(make *) Trust it?")
    terminal.send("y")
    terminal.wait("$0.")
    assert rig.home.trusted.exists()
    terminal.open()
    assert "Trust it?" not in terminal.text()
