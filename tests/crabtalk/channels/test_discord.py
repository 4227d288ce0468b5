"""What only Discord does."""

import pytest

from tests.crabtalk.channels.world import on
from tests.crabtalk.rig import until
from tests.fakes.channels.discord import ME, FakeDiscord, recorded

pytestmark = [pytest.mark.outside, on(FakeDiscord)]


def test_recorded_events_replies_and_forwards(world):
    platform, here = world.platform, {"address": world.group}
    for name, words in (("gatewayMention", "Hey"), ("gatewayRoleMention", "AI Still there?")):
        world.model.script(f"To {name}")
        platform.redeliver(recorded(name))
        world.sees(world.group, f"To {name}")
        assert f"\n{words}" in world.prompt()
    for name in ("gatewayBotWelcome", "gatewayThreadNice"):
        platform.redeliver(recorded(name))
    prompt = world.turn(world.owner, "well?", address=platform.thread, mention=True)
    assert "Nice" in prompt
    assert "Welcome" not in prompt

    def reply_to(earlier):
        reference = {"channel_id": world.group, "message_id": earlier["id"]}
        return {"type": 19, "message_reference": reference, "referenced_message": earlier}

    world.turn(
        world.owner,
        "no mention needed",
        **here,
        **reply_to(platform.message(ME, world.group, "Earlier")),
    )
    theirs = reply_to(world.say(world.stranger, "Pay me", **here, file=("bill.txt", b"500 shells")))
    prompt = world.turn(world.owner, "true?", **here, mention=True, **theirs)
    assert "> Pay me [file: bill.txt]" in prompt
    assert f"> From p{world.stranger}:" in prompt
    assert "your words:\n> Earlier" in prompt
    assert "500 shells" in prompt
    card = {"type": "rich", "title": "Build failed", "fields": [{"name": "Step", "value": "lint"}]}
    alert = reply_to(platform.message(world.bot, world.group, "") | {"embeds": [card]})
    prompt = world.turn(world.owner, "why?", **here, mention=True, **alert)
    assert "> Build failed\n> Step: lint" in prompt
    forwarded = {"message_snapshots": [{"message": platform.message(ME, "9", "/restart")}]}
    forwarded["message_reference"] = {"type": 1, "channel_id": world.group, "message_id": "1"}
    assert "> /restart" in world.turn(world.owner, "", **forwarded)


def test_a_resume_repeats_nothing_and_the_token_goes_to_no_other_host(world):
    platform = world.platform

    def drop():
        platform.run(platform.sockets[0].close(code=4000))

    world.turn(world.owner, "hello")
    drop()
    until(lambda: platform.resumed)
    world.ask(world.owner, "/stop", "No turn")
    assert len(world.shown(world.owner)) == 2

    platform.resume_url = platform.elsewhere.replace("http", "ws")
    world.stop()
    world.start()
    until(lambda: platform.identified == 2)
    drop()
    until(lambda: platform.identified == 3)
    world.ask(world.owner, "/stop", "No turn")

    platform.has_intent, platform.resume_url = False, ""
    drop()
    assert "Message Content Intent" in until(lambda: world.ending)


def test_what_was_missed_is_fetched_again_if_the_first_try_fails(world, monkeypatch):
    import discord

    platform, failures = world.platform, [ConnectionResetError()]
    world.turn(world.owner, "hello")
    world.stop()
    world.say(world.owner, "/stop")
    history = discord.DMChannel.history

    def unsteady(*arguments, **options):
        if failures:
            raise failures.pop()
        return history(*arguments, **options)

    monkeypatch.setattr(discord.DMChannel, "history", unsteady)
    world.start()
    world.sees(world.owner, "No turn")
    assert platform.identified == 3
