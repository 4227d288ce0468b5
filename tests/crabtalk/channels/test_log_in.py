"""The first start."""

import json
import os
import pty
import re
import time
import tomllib

import pytest
from click.testing import CliRunner

from crabtalk.channels import platforms
from crabtalk.channels.adapter import Unusable
from crabtalk.channels.wechat import login
from crabtalk.cli import channel, main, service
from crabtalk.config import invitations
from crabtalk.config.load import load_config
from tests.crabtalk.channels.world import on
from tests.crabtalk.rig import until
from tests.fakes.channels.discord import FakeDiscord
from tests.fakes.channels.slack import FakeSlack
from tests.fakes.channels.telegram import FakeTelegram
from tests.fakes.channels.trello import FakeTrello
from tests.fakes.channels.wechat import FakeWeChat
from tests.fakes.channels.whatsapp import FakeWhatsApp

pytestmark = pytest.mark.outside


@pytest.fixture
def start(idle_world, monkeypatch):
    """`start` in this process, as if in a terminal, up to where it would install the service."""
    idle_world.rig.configure(idle_world.table())
    monkeypatch.setenv("CRABTALK_HOME", str(idle_world.rig.home.root))
    monkeypatch.setattr(channel, "_need_terminal", lambda *_: None)
    monkeypatch.setattr(service, "_start", lambda *_: None)
    command = [idle_world.platform.name, "start"]
    return lambda *typed: CliRunner().invoke(main, command, "\n".join([*typed, ""]))


def code_in(output):
    return re.search(r"an hour: (\w+)", output)[1]


def secrets_of(world):
    return tomllib.loads(world.rig.home.keys.read_text())["channels"][world.platform.name]


@on(FakeTrello)
def test_in_a_terminal_it_takes_the_secrets_starts_a_service_and_pairs_the_owner(idle_world):
    world, rig = idle_world, idle_world.rig
    rig.configure(world.table())
    refused = rig.cli("trello", "start")
    assert (refused.returncode, "set `api_key` and `token`" in refused.stderr) == (2, True)

    ours, theirs = pty.openpty()
    with rig.spawn("trello", "start", stdin=theirs, start_new_session=True) as process:
        for _, secret in world.platform.secrets:
            while process.stderr.read(1) not in ":":
                continue
            os.write(ours, f"{secret}\n".encode())
        output, errors = process.communicate(timeout=60)
    os.close(ours), os.close(theirs)
    try:
        assert process.returncode == 0, errors
        world.ask(world.stranger, "AAAAAAAAAA", "not authorized")
        world.ask(world.owner, code_in(output), "you are the owner")
        world.ask(world.guest, code_in(output), "not authorized")
        assert world.saved()["bot_owner"] == [world.owner]
        assert secrets_of(world) == dict(world.platform.secrets)
        log = rig.cli("trello", "logs").stdout
        assert "paired with the owner" in log
        assert secret not in log + rig.home.config.read_text()
    finally:
        assert "Stopped" in rig.cli("trello", "stop").stdout


@on(FakeTelegram, FakeDiscord, FakeSlack)
def test_a_secret_is_tried_before_it_is_saved(idle_world, start):
    world = idle_world
    *others, last = dict(world.platform.secrets).values()
    refused = start(*others, f"{last}x")
    assert (refused.exit_code, "does not accept" in refused.stderr) == (2, True)
    assert not world.rig.home.keys.exists()
    output = start(*others, last).stdout
    assert re.search(r"t\.me/crab_bot|oauth2/authorize\?client_id=\d|@crab in Rockpool", output)
    assert secrets_of(world) == dict(world.platform.secrets)
    world.start()
    world.ask(world.owner, code_in(output), "you are the owner")


@on(FakeWeChat)
def test_wechat_is_scanned_at_first_and_when_the_log_in_ends(idle_world, start, monkeypatch):
    world, platform = idle_world, idle_world.platform
    monkeypatch.setattr(login, "POLL_INTERVAL_S", 0)
    world.rig.configure()
    world.rig.home.channel_files["wechat"].parent.mkdir()
    world.rig.home.channel_files["wechat"].write_text(platform.addresses())
    platform.scan = [{"status": "confirmed", "bot_token": "t", "baseurl": platform.elsewhere}]
    assert "is not WeChat's own address" in start().stderr
    platform.scan = [{"status": s} for s in ("wait", "expired", "scaned", "need_verifycode")]
    output = start("4711").stdout
    assert output.count("Scan this") == 2
    assert "an hour" not in output
    assert world.saved() == {"bot_owner": [world.owner]}
    assert "Scan this" not in start().stdout
    world.start()
    world.ask(world.owner, "/stop", "No turn")

    platform.token = "a-newer-token"
    assert "scan again" in until(lambda: world.ending)
    assert "Scan this" in start().stdout
    assert secrets_of(world) == {"token": "a-newer-token"}


@on(FakeWhatsApp)
def test_whatsapp_is_scanned_at_first_and_when_it_is_unlinked(idle_world, start):
    world, platform = idle_world, idle_world.platform
    keys = world.rig.home.channels / "whatsapp-device.db"
    keys.unlink()
    platform.is_linked = False
    output = start().stdout
    assert "Scan this" in output
    assert keys.stat().st_mode & 0o777 == 0o600
    assert "Scan this" not in start().stdout
    world.start()
    world.ask(world.owner, code_in(output), "you are the owner")

    platform.is_linked = False
    platform.push(platform.types.LoggedOut())
    assert "scan again" in until(lambda: world.ending)
    assert "Scan this" in start().stdout


def test_a_code_expires(rig):
    code = invitations.invite(rig.home, "telegram")
    assert not invitations.redeem(rig.home, "cowork", code)
    for path in rig.home.channels.glob("invitations/*"):
        os.utime(path, (0, time.time() - 3601))
    assert not invitations.redeem(rig.home, "telegram", code)


def test_a_missing_extra_names_the_command(monkeypatch):
    monkeypatch.setattr("crabllm.extras.find_spec", lambda _: None)
    with pytest.raises(Unusable, match=r"pip install .*\[slack\]"):
        platforms.adapter_class("slack")


@on(FakeTelegram)
def test_the_first_start_fixes_the_owner_so_that_the_order_stops_counting(idle_world, start):
    world, home = idle_world, idle_world.rig.home
    world.configure()
    assert "Set `bot_owner`" in load_config(home, {}).inert[0]
    assert "saved as `bot_owner`" in start().stdout
    listed = [world.owner, world.guest]
    home.config.write_text(
        home.config.read_text().replace(json.dumps(listed), json.dumps(listed[::-1]))
    )
    config = load_config(home, {})
    telegram = config.file.channels.telegram
    assert (telegram.users[0], telegram.owners) == (world.guest, [world.owner])
    assert not config.inert
