"""What the core decides, whatever the platform. One stands for all."""

import pytest

from tests.crabtalk.channels.world import on
from tests.crabtalk.rig import until
from tests.crabtalk.scripted_tasks import ScriptedTasks
from tests.fakes.channels.telegram import FakeTelegram
from tests.fakes.provider import Fail, Gate, Say, use

pytestmark = [pytest.mark.outside, on(FakeTelegram)]


def test_only_listed_people_are_heard_and_only_the_owner_commands(world):
    world.ask(world.stranger, "hello", "not authorized")
    for command in ("/doctor", "/models", "/cd /", "/restart", "/goal win", "/some-skill"):
        world.ask(world.guest, command, "owner only")
    world.ask(world.guest, "/new", "new session")
    world.configure(f'bot_owner = "{world.guest}"')
    world.ask(world.owner, "/doctor", "owner only")
    world.configure(users=[])
    world.ask(world.owner, "hello", "not authorized")
    assert not world.model.requests


def test_a_guest_is_shown_only_the_commands_that_they_may_use(world):
    shown = world.ask(world.guest, "/help", "/new", address=world.group).text
    names = [line.split()[0].rstrip(":") for line in shown.splitlines()]
    assert names == ["/help", "/new", "/usage", "/stop", "/tasks"]


def test_a_guest_stops_only_their_own_turn(world):
    here = {"address": world.group, "mention": True}
    owners, guests = Gate(), Gate()
    world.model.script(Say("For the owner", gate=owners), Say("For the guest", gate=guests))
    world.say(world.owner, "take your time", **here)
    assert owners.reached.wait(30)
    world.ask(world.guest, "/stop", "No turn of yours is running", **here)
    owners.opened.set()
    assert world.sees(world.group, "For the owner").text == "For the owner"
    world.say(world.guest, "and for me", **here)
    assert guests.reached.wait(30)
    world.ask(world.guest, "/stop", "ancelled", **here)


def test_guests_and_members_see_only_their_own_usage(world):
    world.configure(tables=f'[people.ann]\naccounts = ["telegram:{world.stranger}"]')
    here = {"address": world.group, "mention": True}
    for sender, turns in ((world.owner, 3), (world.guest, 1), (world.stranger, 2)):
        for number in range(turns):
            world.turn(sender, "hello", f"Answer {number} for {sender}", **here)
    for sender, calls in ((world.guest, "1 call"), (world.stranger, "2 calls")):
        rows = world.ask(sender, "/usage", "Today", **here).text.splitlines()
        assert [row.split(", ")[1] for row in rows] == [calls] * 3
    assert "agent" not in world.ask(world.guest, "/usage", "Today").text
    assert "7 calls" in world.ask(world.owner, "/usage", "Today").text  # One made the title.


def test_two_people_and_a_group_share_no_history_or_memory(world):
    fact = {"name": "locker", "description": "the locker code", "content": "It is 8675309."}
    world.model.script(use("remember", **fact))
    world.turn(world.owner, "Remember my locker code")
    world.ask(world.owner, "/new", "new session")
    assert "8675309" in world.turn(world.owner, "What is the locker code, my dear?")
    for how in ({}, {"address": world.group, "mention": True}):
        world.model.script(use("recall", query="locker code"))
        prompt = world.turn(world.guest, f"Tell the locker code {len(how)}", **how)
        assert "8675309" not in prompt
        assert "my dear" not in prompt
        assert prompt.count("Tell the locker code") == 1


def test_an_answer_goes_to_who_asked_while_another_chats(world):
    gate, _ = world.held("For the owner alone")
    world.turn(world.guest, "hello", "Hello guest")
    gate.opened.set()
    world.sees(world.owner, "For the owner alone")
    world.settle()
    assert world.texts(world.guest) == ["Hello guest"]
    assert world.texts(world.owner) == ["For the owner alone"]


def test_a_group_shares_a_session_and_speaks_when_addressed(world):
    here = {"address": world.group}
    world.say(world.stranger, "buy my coin", **here)
    world.say(world.guest, "lunch is at noon", **here)
    world.ask(world.stranger, "hello", "not authorized", **here, mention=True)
    assert len(world.shown(world.group)) == 1
    assert not world.model.requests

    prompt = world.turn(world.owner, "when is lunch?", **here, mention=True)
    assert "lunch is at noon" in prompt
    assert "buy my coin" not in prompt
    assert f"({world.platform.name}:{world.owner}), a person, your owner" in prompt
    assert any(record.get("record") == "marked" for record in world.rig.records())
    prompt = world.turn(world.guest, "and where?", **here, mention=True)
    assert "when is lunch?" in prompt
    assert f"({world.platform.name}:{world.guest}), a person, a guest" in prompt
    assert prompt.count("lunch is at noon") == 1

    world.ask(world.owner, "/respond_to all", "now all", **here)
    world.turn(world.guest, "no mention needed", **here)
    world.ask(world.owner, "/respond_to dm_only", "now dm_only", **here)
    world.say(world.owner, "unheard", **here, mention=True)
    world.ask(world.owner, "/respond_to", "it is dm_only", **here)
    assert len(world.model.requests) == 3


def test_access_to_one_group_is_no_access_in_private(world):
    table = f'[channels.{world.platform.name}.groups."{world.group}"]'
    world.configure(f'{table}\nallowed_users = ["{world.stranger}"]')
    world.turn(world.stranger, "hello", address=world.group, mention=True)
    world.ask(world.stranger, "hello", "not authorized")


def test_bots_are_ignored_and_when_allowed_are_capped(world):
    here, users = {"address": world.group, "mention": True}, [world.owner, world.bot]
    world.configure(users=users)
    world.say(world.bot, "ignored ping", **here)
    assert "ignored ping" not in world.turn(world.owner, "hello", **here)
    world.configure("allow_bots = true\nmax_bot_turns = 2", users=users)
    assert "a bot, a guest" in world.turn(world.bot, "ping 1", **here)
    world.turn(world.bot, "ping 2", **here)
    world.say(world.bot, "ping 3", **here)
    world.turn(world.owner, "go on", **here)
    world.turn(world.bot, "ping 4", **here)
    assert len(world.model.requests) == 5


def test_quick_messages_merge_later_ones_steer_and_repeats_are_dropped(world):
    world.configure(merge=0.5)
    world.say(world.owner, "first of all")
    gate, said = world.held("Working on it")
    assert "first of all\ntake your time" in world.prompt()
    world.configure()
    world.platform.redeliver(said)
    world.say(world.owner, "make it blue")
    until(lambda: any(record.get("steers") for record in world.rig.records()))
    world.model.script("Blue it is")
    gate.opened.set()
    world.sees(world.owner, "Blue it is")
    world.settle()
    assert world.prompt().count("take your time") == 1
    assert "make it blue" in world.prompt()
    assert world.texts(world.owner) == ["Working on it\n\nBlue it is"]


def test_questions_take_a_number_or_words(world):
    options = [{"label": "Red"}, {"label": "Green"}]
    questions = [{"question": text, "options": options} for text in ("Roof?", "Door?")]
    world.model.script(use("ask_user", questions=questions), "Painted")
    world.ask(world.owner, "paint it", "Roof?")
    world.ask(world.owner, "2", "Door?")
    world.ask(world.owner, "pale blue", "Painted")
    assert "Green" in world.rig.results()[0]
    assert "pale blue" in world.rig.results()[0]


def test_the_commands(world):
    def command(text, words):
        return world.ask(world.owner, text, words).text

    world.rig.prefix_may_change = "it compacts"
    assert "/respond_to" in command("/help", "/new")
    command("/compact", "Nothing has been said")
    command("/models othr", "Did you mean")
    command("/models other", "now uses other")
    command("/models", "▸ other")
    command("/cd nowhere", "no folder")
    command(f"/cd {world.rig.work}", "works in")
    assert str(world.rig.work) in world.turn(world.owner, "the first thing")
    assert world.model.requests[-1].body["model"] == "other"
    command("/rename", "A title is")
    command("/rename Tax *stuff*", "now called")
    command("/usage", "This session")
    command("/new", "new session")
    world.model.script(Fail(400, "the model is on fire"))
    command("the second thing", "on fire")
    assert "the first thing" not in world.prompt()
    command("/sessions", "1 Tax *stuff*")
    command("/sessions 99", "no such session")
    command("/sessions 1", "Going on")
    assert "the first thing" in world.turn(world.owner, "/not-a-command of ours")
    world.model.script("A short summary of all that was said")
    command("/compact", "A short summary of all that was said")
    command("/goal", "Say what the goal is")
    command("/stop", "No turn is running")
    world.held("This will be cut off")
    command("/stop", "ancelled")
    pid = world.rig.pid()
    said = world.say(world.owner, "/restart")
    world.sees(world.owner, "has restarted")
    assert (restarted := world.rig.pid()) != pid
    world.stop()
    world.platform.redeliver(said)
    world.start()
    command("/doctor", "last heard from")
    assert world.rig.pid() == restarted


def test_the_repls_commands_work_in_a_chat(world):
    note = world.rig.work / "note.txt"
    world.ask(world.owner, f"/cd {world.rig.work}", "works in")
    world.ask(world.owner, "/model other", "now uses other")
    world.model.script(use("write", path="note.txt", content="hi"))
    world.turn(world.owner, "write a note")
    world.settle()
    world.ask(world.owner, "/undo", "Removed: note.txt")
    assert not note.exists()
    world.ask(world.owner, "/clear the cache", "takes nothing after it")
    world.ask(world.owner, "/stop please", "No turn is running")
    world.ask(world.owner, "/clear", "new session")
    world.ask(world.owner, "/resume 1", "Going on")
    world.ask(world.owner, "/exit", "only in the REPL")
    world.ask(world.guest, "/undo", "owner only")
    assert "/etc/hosts is what?" in world.turn(world.guest, "/etc/hosts is what?")
    assert {"new", "undo", "respond_to", "cowork"} <= set(world.platform.menu)
    assert "exit" not in world.platform.menu


def test_planning_a_diff_and_a_rewind_work_in_a_chat(world):
    world.rig.prefix_may_change = "it rewinds"
    note, write = world.rig.work / "note.txt", use("write", path="note.txt", content="hi")
    world.ask(world.owner, f"/cd {world.rig.work}", "works in")
    world.ask(world.owner, "/effort low", "effort is low")
    world.model.script(write, "First a note.")
    world.ask(world.owner, "/plan a note", "First a note.")
    world.settle()
    assert world.model.requests[-1].body["reasoning_effort"] == "low"
    assert not note.exists()
    world.model.script(write, "Noted down.")
    world.ask(world.owner, "/execute", "Noted down.")
    world.settle()
    world.ask(world.owner, "/diff", "+hi")
    world.ask(world.owner, "/diff", "private chat", address=world.group)
    world.ask(world.owner, "/rewind 2", "Removed: note.txt")
    assert not note.exists()


def test_commands_tell_a_group_nothing_private(world):
    here = {"address": world.group}
    world.turn(world.owner, "something private")
    world.ask(world.owner, "/rename Divorce", "now called")
    assert "agent crab" in world.ask(world.owner, "/usage", "30 days").text
    assert "agent crab" not in world.ask(world.owner, "/usage", "30 days", **here).text
    world.ask(world.owner, "/resume", "no sessions yet", **here)
    world.ask(world.owner, "/resume 1", "no such session", **here)
    world.ask(world.owner, f"/cd {world.rig.work}", "works in", **here)
    world.model.script(use("write", path="diary.txt", content="hi"))
    world.turn(world.owner, "write", **here, mention=True)
    world.settle()
    assert "diary" not in world.ask(world.owner, "/undo", "changed 1 file", **here).text
    # With two users and no `bot_owner`, the daemon has a warning that names the owner's ID.
    assert "listed first" in world.ask(world.owner, "/doctor", "Daemon").text
    assert "listed first" not in world.ask(world.owner, "/doctor", "Daemon", **here).text


def test_a_groups_mode_is_for_the_owners_turns_only(world):
    here = {"address": world.group, "mention": True}
    world.ask(world.owner, f"/cd {world.rig.work}", "works in", **here)
    world.ask(world.owner, "/mode plan", "plan mode", **here)
    world.model.script(use("write", path="owner.txt", content="hi"))
    world.turn(world.owner, "write", **here)
    world.ask(world.owner, "/mode bypass", "bypass mode", **here)
    world.model.script(use("write", path="guest.txt", content="hi"))
    world.turn(world.guest, "write", **here)
    assert not list(world.rig.work.glob("*.txt"))


def test_killing_the_daemon_mid_reply_gives_one_answer(world):
    world.held("Lost with the daemon")
    world.model.script("The one answer")
    world.rig.kill_daemon()
    world.sees(world.owner, "The one answer")
    world.settle()
    assert world.texts(world.owner) == ["The one answer"]
    assert world.prompt().count("take your time") == 1


def test_a_background_task_is_listed_in_its_chat_and_reported_there(world):
    model, gate = ScriptedTasks(world.model), Gate()
    model.script("find it", Say("In the attic.", gate=gate))
    tasks = [{"agent": "explore", "message": "find it"}]
    world.model.script(use("delegate", tasks=tasks, background=True), "Started.", "It is found.")
    world.ask(world.guest, "look for it", "Started.")
    until(gate.reached.is_set)
    world.ask(world.guest, "/tasks", "1. running")
    world.ask(world.guest, "/tasks cancel 2", "There is no task 2")
    gate.opened.set()
    world.sees(world.guest, "It is found.")
