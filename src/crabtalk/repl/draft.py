"""The message being typed, with its pastes and its history."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.history import History

from crabtalk.client.describe import count
from crabtalk.config import history
from crabtalk.repl.session import Message

FOLD_LINES = 10
FOLD_CHARACTERS = 1000
LABEL = re.compile(r"\[paste \d+: [\d,]+ \w+\]")


class Draft(History):
    """The input buffer. It folds large pastes, and is also prompt_toolkit's history store."""

    def __init__(self, path: Path, completer: Completer, warn: Callable[[str], None]) -> None:
        super().__init__()
        self._path: Path | None = path
        self._warn = warn
        self._pastes: dict[str, str] = {}
        self._short_pastes: list[str] = []
        self.buffer = Buffer(history=self, completer=completer, complete_while_typing=True)

    def paste(self, text: str) -> None:
        shown = self._folded(text.replace("\r\n", "\n").replace("\r", "\n"))
        self._short_pastes = [*self._short_pastes[-9:], shown.strip()]
        self.buffer.insert_text(shown)

    def take(self) -> Message:
        """Empty the input, into the history."""
        shown = self.buffer.text.rstrip()
        self.buffer.reset(append_to_history=bool(shown))
        return Message(self._unfolded(shown), shown, pastes=tuple(self._short_pastes))

    def restore(self, message: Message) -> None:
        self.buffer.document = Document("\n".join(filter(None, [message.shown, self.buffer.text])))

    def recall(self, text: str, command: str = "") -> None:
        """Put a text into the input for the user to send, after a slash command if one is given."""
        shown = f"{command} {self._folded(text)}".lstrip()
        self.restore(Message(shown, shown))

    def load_history_strings(self) -> Iterable[str]:
        if not self._path:
            return []
        entries = [self._folded(entry) for entry in history.load(self._path)]
        return reversed(entries)

    def store_string(self, string: str) -> None:
        try:
            if self._path:
                history.append(self._path, self._unfolded(string))
        except OSError as error:
            self._path = None
            self._warn(f"What you type is not being kept in the history: {error}.")

    def _folded(self, text: str) -> str:
        lines = text.rstrip("\n").count("\n") + 1
        if lines <= FOLD_LINES and len(text) <= FOLD_CHARACTERS:
            return text
        size = count(lines, "line") if lines > 1 else count(len(text), "character")
        label = f"[paste {len(self._pastes) + 1}: {size}]"
        self._pastes[label] = text
        return label

    def _unfolded(self, text: str) -> str:
        return LABEL.sub(lambda label: self._pastes.get(label[0], label[0]), text)
