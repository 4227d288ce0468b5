"""Slash commands in `crabtalk run`."""

import asyncio
from types import SimpleNamespace

import pytest

from crabtalk.client.commands import COMMANDS, all_commands
from crabtalk.config import invitations
from crabtalk.protocol import pb
from tests.fakes.provider import use


def test_help_lists_what_works_in_a_script(rig, fake):
    done = rig.cli("run", "/help")
    assert done.returncode == 0
    assert "/usage: Show tokens and cost\n" in done.stdout
    assert "/cowork" in done.stdout
    assert "/exit" not in done.stdout
    assert "/respond_to" not in done.stdout
    assert not fake.requests


def test_commands_act_on_the_named_session(rig, fake):
    fake.script(use("write", path="note.txt", content="hi"), "Written.")
    rig.cli("run", "write a note")
    assert "Removed: note.txt" in rig.cli("run", "--continue", "/undo").stdout
    assert not (rig.work / "note.txt").exists()
    code, outcome = rig.run_json("--session", 1, "/redo")
    assert (code, outcome["session"], outcome["stop"]) == (0, 1, "done")
    assert (rig.work / "note.txt").read_text() == "hi"
    rig.cli("run", "--continue", "/rename", "Notes")
    assert "· 1 Notes" in rig.cli("run", "/sessions").stdout
    assert "This session: $" in rig.cli("run", "--continue", "/usage").stdout
    assert "▸ other" in rig.cli("run", "--model", "other", "/models").stdout
    assert len(fake.requests) == 2


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["/exit"], "only in the REPL"),
        (["/respond_to all"], "only in a chat app"),
        (["/model other"], "with --model"),
        (["/undo"], "--session or --continue"),
        (["/clear the cache"], "takes nothing after it"),
        (["/goal"], "Say what the goal is"),
        (["/cowork"], "Telegram is not set up"),
        (["--sender", "ada", "/sessions"], "owner only"),
    ],
)
def test_a_command_that_cannot_run_says_why(rig, fake, arguments, complaint):
    done = rig.cli("run", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr
    assert not fake.requests


def test_paths_unknown_names_and_piped_text_reach_the_model(rig, fake):
    fake.script("one", "two", "three")
    assert rig.cli("run", "/etc/hosts is what?").stdout == "one\n"
    assert rig.cli("run", "/unknown thing").stdout == "two\n"
    assert rig.cli("run", "-", input="/restart").stdout == "three\n"


def test_a_plain_prompt_does_not_load_the_commands(rig, fake):
    fake.script("ok")
    imported = rig.cli("run", "hi", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "crabtalk.client.stream" in imported
    assert "crabtalk.client.commands" not in imported
    assert "crabtalk.config.channel_plugins" not in imported


def test_a_built_in_name_wins_over_a_plug_ins_and_that_over_a_skills(rig, fake):
    for name in ("usage", "cowork"):
        (rig.home.skills / name).mkdir(parents=True)
        (rig.home.skills / name / "SKILL.md").write_text("---\ndescription: Mine.\n---\nDo it.")
    rig.home.channels.mkdir(exist_ok=True)
    invitations.bot_name_file(rig.home).write_text("crab_bot")
    assert "30 days" in rig.cli("run", "/usage").stdout
    code, outcome = rig.run_json("/cowork")
    assert code == 0
    assert "https://t.me/crab_bot?startgroup=cowork_" in outcome["content"]
    assert outcome["files"][0].endswith(".png")
    assert not fake.requests

    async def from_plugins():
        return [pb.CommandInfo(name="new", summary="A plug-in's")]

    commands = asyncio.run(all_commands(SimpleNamespace(commands=from_plugins)))
    assert commands["new"] is COMMANDS["clear"]
