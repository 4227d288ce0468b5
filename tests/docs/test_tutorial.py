"""The tutorial's commands do what it says, on a scripted model and a fake Telegram."""

import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from tests.crabtalk.channels.world import World
from tests.crabtalk.conftest import forks, price_cache, rig  # noqa: F401
from tests.crabtalk.rig import CRABTALK
from tests.docs.manual import blocks
from tests.fakes.channels.telegram import FakeTelegram
from tests.fakes.provider import use

SORTED = "apples\nbread\npears\n"


def block_with(words, language="sh"):
    (text,) = (b.text for b in blocks(language) if b.page.stem == "tutorial" and words in b.text)
    return text


def run_in(folder, script, environment):
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def start_telegram(world):
    """Pastes the token at a terminal, and returns what the command prints."""
    _, *arguments = block_with("telegram start").split()
    ((_, token),) = world.platform.secrets
    ours, theirs = pty.openpty()
    with world.rig.spawn(*arguments, stdin=theirs, start_new_session=True) as process:
        while process.stderr.read(1) not in (":", ""):
            continue
        os.write(ours, f"{token}\n".encode())
        output, errors = process.communicate(timeout=90)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 0, errors
    return output


@pytest.fixture
def world(rig):  # noqa: F811
    with FakeTelegram() as platform:
        world = World(rig, platform)
        rig.configure(world.table())
        yield world
    assert not platform.faults


@pytest.mark.outside
def test_from_the_first_task_to_the_clean_up(world):
    folder = Path.home() / "crab-tutorial"
    environment = world.rig.environ({"PATH": f"{Path(CRABTALK).parent}:{os.environ['PATH']}"})
    read = use("read", path="shopping.txt")

    world.model.script(read, use("write", path="shopping.txt", content=SORTED), "Sorted.")
    assert run_in(Path.home(), block_with("mkdir"), environment) == f"Sorted.\n{SORTED}"

    world.model.script(use("bash", command="rm shopping.txt"), "Deleted.")
    printed = run_in(folder, block_with("crabtalk undo"), environment)
    assert printed == f"Deleted.\n{block_with('Undid', 'text')}{SORTED}"

    code = re.search(r"send the bot this code within an hour: (\w+)", start_telegram(world))[1]
    world.ask(world.owner, code, "Paired: you are the owner")
    move, question = block_with("/cd", "text").splitlines()
    world.ask(world.owner, move, "crab-tutorial")
    world.model.script(read, "Three things.")
    world.ask(world.owner, question, "Three things.")
    assert "bread" in world.rig.results()[-1]

    world.model.script(read, "Buy bread.")
    run_in(folder, block_with("cron add"), environment)
    world.sees(world.owner, "Buy bread.")
    assert "bread" in world.rig.results()[-1]
    assert "$25 a day" in run_in(folder, block_with("daemon start"), environment)

    printed = run_in(folder, block_with("cron rm"), environment)
    assert printed == "Removed job 1.\nStopped telegram.\nStopped daemon.\n"
