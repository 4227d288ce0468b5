"""`crabtalk tray`."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from importlib import import_module
from typing import Any, NamedTuple

import click

from crabllm import extras
from crabtalk.cli.common import CliError, warn
from crabtalk.client import Client, DaemonError
from crabtalk.client.usage import total

POLL_INTERVAL_S = 5


class Status(NamedTuple):
    """What the icon shows."""

    words: str
    colour: str
    spend: str = ""


@click.command()
def tray() -> None:
    """Show the agent's state and today's spend as an icon."""
    try:
        pystray = import_module("pystray")
    except ModuleNotFoundError:
        raise CliError(f"The tray {extras.advice('tray')}", 2) from None
    except Exception as error:  # Each of its backends fails in its own way.
        raise CliError(f"The tray needs a desktop, and found none ({error}).") from None
    if not pystray.Icon.HAS_MENU:
        warn(["With no PyGObject the icon has no menu. `pip install pygobject` gives it one."])
    status = Status("Starting", "gray")
    over = threading.Event()
    item = pystray.MenuItem

    def keep_current(icon: Any) -> None:
        nonlocal status
        icon.visible = True
        while True:
            new = asyncio.run(_status())
            if new != status:
                status = new
                icon.icon = _picture(status.colour)
                icon.title = f"crabtalk: {status.words}. {status.spend}".rstrip()
                icon.update_menu()
            if over.wait(POLL_INTERVAL_S):
                return

    def leave(icon: Any) -> None:
        over.set()
        icon.stop()

    menu = pystray.Menu(
        item(lambda _: status.words, None, enabled=False),
        item(lambda _: status.spend, None, enabled=False, visible=lambda _: bool(status.spend)),
        item("Open the dashboard", lambda: _open_dashboard(), default=True),
        item("Quit the tray", leave),
    )
    # Its loops swallow the exception, or never see it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        pystray.Icon("crabtalk", _picture(status.colour), "crabtalk", menu).run(keep_current)
    except Exception as error:
        if not over.is_set():  # Its clean-up fails where there is no notification service.
            CliError(f"The tray cannot be shown on this desktop ({error}).").show()
            os._exit(1)  # It leaves a thread that would wait for ever.


async def _status() -> Status:
    client = Client(start=False)
    try:
        running = (await client.start()).running_turns
        waiting = await client.approvals()
        today = (await client.usage(days=1)).rows
    except DaemonError:
        return Status("Not running", "gray")
    spend = f"Today: ${total(today).cost_usd:.2f}"
    if waiting:
        return Status("Waiting for your approval", "gold", spend)
    return Status("Working", "dodgerblue", spend) if running else Status("Idle", "limegreen", spend)


def _open_dashboard() -> None:
    command = (sys.executable, "-P", "-m", "crabtalk.cli", "dash")
    threading.Thread(target=subprocess.run, args=(command,), daemon=True).start()


def _picture(colour: str) -> Any:
    """A crab, with a lamp."""
    from PIL import Image, ImageDraw

    picture = Image.new("RGBA", (64, 64))
    draw = ImageDraw.Draw(picture)
    shell = "#e8553a"
    draw.ellipse((8, 24, 56, 58), shell)
    for left in (1, 41):
        draw.pieslice((left, 4, left + 22, 30), -65, 245, shell)
    for left in (22, 35):
        draw.ellipse((left, 31, left + 7, 38), "white")
    draw.ellipse((41, 41, 63, 63), colour, "white", 2)
    return picture
