"""The dialogs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Label, OptionList

Values = dict[str, str]


@dataclass(frozen=True)
class Field:
    """One line of a form."""

    key: str
    label: str
    value: str = ""
    hint: str = ""
    secret: bool = False


class Form(ModalScreen[bool]):
    """A dialog of text fields.

    `accept` takes the values, or raises `ValueError` to keep the form open.

    Its result is whether to save at once.
    """

    BINDINGS: ClassVar[list[BindingType]] = [
        ("escape", "dismiss", "Cancel"),
        ("ctrl+s", "finish(True)", "Save"),
        ("down", "app.focus_next", "Next"),
        ("up", "app.focus_previous", "Previous"),
    ]

    def __init__(
        self, title: str, fields: Sequence[Field], accept: Callable[[Values], None]
    ) -> None:
        super().__init__()
        self._heading = title
        self._fields = fields
        self._accept = accept

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog", can_focus=False):
            yield Label(Text(self._heading, "bold"))
            for field in self._fields:
                box = Input(
                    field.value, field.hint, password=field.secret, max_length=8000, id=field.key
                )
                box.border_title = field.label
                yield box
            yield Label(
                "Enter: next, and done after the last · Ctrl-S: save · Esc: cancel", id="advice"
            )

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if event.input.id != self._fields[-1].key:
            self.focus_next()
        else:
            self.action_finish(save=False)

    def action_finish(self, save: bool) -> None:
        try:
            self._accept({str(box.id): box.value.strip() for box in self.query(Input)})
        except ValueError as error:
            self.query_one("#advice", Label).update(Text(str(error), "red"))
        else:
            self.dismiss(save)


class Choice(ModalScreen[str]):
    """A dialog that asks for one of some options."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss", "Cancel")]

    def __init__(self, question: str, options: Sequence[str]) -> None:
        super().__init__()
        self._question = question
        self._options = options

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog", can_focus=False):
            yield Label(Text(self._question, "bold"))
            yield OptionList(*map(Text, self._options))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        self.dismiss(self._options[event.option_index])
