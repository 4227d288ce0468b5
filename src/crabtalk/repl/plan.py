"""Ask what is to become of a plan, and let the user edit it."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from prompt_toolkit.application import in_terminal
from rich.console import RenderableType
from rich.text import Text

from crabllm.text import decode
from crabtalk.client.conversation import CommandError
from crabtalk.repl import render
from crabtalk.repl.dialogs import Action, Dialog

CHOICES = {
    "y": "Yes, carry it out",
    "e": "Edit it first, in your editor",
    "d": "Discard it",
}
LINES = {"y": "/execute", "yes": "/execute", "d": "/plan discard", "discard": "/plan discard"}


class PlanDialog(Dialog):
    """Each answer but `e` enters a slash command, as if it had been typed."""

    prompt = "plan: "
    is_optional = True

    def __init__(self, enter_line: Callable[[str], Awaitable[None]], edit: Action) -> None:
        self._enter_line = enter_line
        self._edit = edit

    def rows(self, typed: str, height: int) -> list[RenderableType]:
        rows: list[RenderableType] = [
            self._choice(number, Text.assemble((key, "bold"), f"  {label}"))
            for number, (key, label) in enumerate(CHOICES.items())
        ]
        hint = "Or type what to change. Esc leaves it for later, when /plan brings it back."
        return [render.row(("Carry out this plan?", "bold")), *rows, render.row((hint, "dim"))]

    def choices(self, typed: str) -> int:
        return len(CHOICES)

    def enter(self, typed: str) -> Action | None:
        if not typed and self.cursor >= 0:
            typed = [*CHOICES][self.cursor]
        if not typed:
            return None
        if typed.lower() in ("e", "edit"):
            return self._edit
        if typed.startswith(("/", "!")):
            return partial(self._enter_line, typed)
        return partial(self._enter_line, LINES.get(typed.lower(), f"/plan {typed}"))


async def edit_in_editor(plan: str) -> str:
    """Raises `CommandError`."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "plan.md")
        path.write_text(plan, encoding="utf-8")
        async with in_terminal():
            # Through the shell, since the variable may hold options, as in `code --wait`.
            command = ("/bin/sh", "-c", f'{editor} "$1"', "sh", path)
            status = await (await asyncio.create_subprocess_exec(*command)).wait()
        if status or not path.is_file():
            raise CommandError(f"`{editor}` saved nothing. Set $EDITOR, and try /plan again.")
        return decode(path.read_bytes()).strip()
