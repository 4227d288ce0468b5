"""The dialog of `/rewind`: first the message to go back to, and then what is to go back."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from crabtalk.client.describe import one_line
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.dialogs import Action, Dialog

MAX_ROWS = 12
PARTS = {
    "both": "The conversation and the files",
    "conversation": "Only the conversation",
    "files": "Only the files",
}


class RewindDialog(Dialog):
    """Ends by entering the whole `/rewind` command, as if it had been typed."""

    prompt = "rewind: "
    is_optional = True

    def __init__(
        self, turns: Sequence[pb.TurnInfo], enter_line: Callable[[str], Awaitable[None]]
    ) -> None:
        self._turns = [(turn.number, one_line(turn.text, 300)) for turn in turns]
        self._enter_line = enter_line
        self._chosen = 0
        self.cursor = len(turns) - 1

    def rows(self, typed: str, height: int) -> list[RenderableType]:
        if self._chosen:
            heading, labels = f"What goes back to before turn {self._chosen}?", [*PARTS.values()]
        else:
            heading = "Go back to before which message?"
            labels = [f"{number:>3}  {text}" for number, text in self._matching(typed)]
        rows: list[RenderableType] = [self._choice(n, Text(text)) for n, text in enumerate(labels)]
        return [
            render.row((heading, "bold")),
            *self._around(rows, self.cursor, max(min(height - 3, MAX_ROWS), 3)),
            render.row(("arrows move · Enter chooses · Esc closes", "dim")),
        ]

    def choices(self, typed: str) -> int:
        return len(PARTS if self._chosen else self._matching(typed))

    def edited(self) -> None:
        self.cursor = 0

    def enter(self, typed: str) -> Action | None:
        if self._chosen:
            return partial(self._enter_line, f"/rewind {self._chosen} {[*PARTS][self.cursor]}")
        if matching := self._matching(typed):
            self._chosen, self.cursor = matching[self.cursor][0], 0
        return None

    def _matching(self, typed: str) -> list[tuple[int, str]]:
        wanted = typed.strip().casefold()
        numbered = [turn for turn in self._turns if str(turn[0]) == wanted]
        return numbered or [turn for turn in self._turns if wanted in turn[1].casefold()]
