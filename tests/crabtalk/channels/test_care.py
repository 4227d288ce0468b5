"""The commands about crabtalk itself, in a chat."""

import asyncio
import tomllib

import pytest

from tests.crabtalk.channels.world import on
from tests.crabtalk.rig import until
from tests.fakes.channels.telegram import FakeTelegram

pytestmark = [pytest.mark.outside, on(FakeTelegram)]


def test_mission_control_shows_what_is_due_and_what_happened(world):
    world.turn(world.owner, "hello")
    asyncio.run(world.rig.client().cron.add("0 8 * * *", message="Water the fern"))
    report = world.ask(world.owner, "/mission_control", "Waiting for you: none").text
    assert "08:00: Water the fern" in report and "Today: $" in report and "1, " in report


def test_doctor_runs_every_check(world):
    world.say(world.owner, "/doctor")
    world.sees(world.owner, "config: valid")


def test_onboarding_is_a_turn_about_the_topic(world):
    assert "Set up only this: channels slack." in world.turn(world.owner, "/onboard:channels slack")


def test_evolve_reports_to_the_chat_that_asked(world, monkeypatch, tmp_path):
    """The update itself has tests of its own. This copy, a checkout, must not be updated."""
    record = ("sh", "-c", f'echo "$@" > {tmp_path}/a; mv {tmp_path}/a {tmp_path}/arguments', "sh")
    monkeypatch.setattr("crabtalk.services.control.CRABTALK_COMMAND", record)
    world.ask(world.owner, "/evolve", "Looking for an update")
    until((tmp_path / "arguments").exists)
    chat = f"{world.platform.name}:{world.platform.private(world.owner)}"
    assert (tmp_path / "arguments").read_text() == f"update --report-to {chat}\n"


def test_a_new_profile_has_the_providers_and_not_the_bot(world):
    root = world.rig.home.root
    world.ask(world.owner, "/profiles work", "Made the profile work")
    copied = tomllib.loads((root.with_name(f"{root.name}-work") / "config.toml").read_text())
    assert set(copied) == {"provider", "pricing", "system"}
    listed = world.ask(world.owner, "/profiles", "work: ").text
    assert "stopped" in listed and "CRABTALK_HOME=FOLDER crabtalk" in listed
    world.ask(world.owner, "/profiles ../up", "lower-case letters")
