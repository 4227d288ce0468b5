"""What each key does, besides the usual ones for editing a line."""

from typing import Protocol

from prompt_toolkit.filters import Condition, has_completions, has_focus, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from crabtalk.repl.dialogs import Action
from crabtalk.repl.layout import ReplState

CURSOR_STEPS = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}


class Controls(ReplState, Protocol):
    """What the keys do to the running REPL."""

    def submit(self, steer: bool) -> None: ...

    def interrupt(self) -> None: ...

    def escape(self, twice: bool) -> None: ...

    def ask_to_leave(self) -> None: ...

    def close_dialog(self, action: Action | None = None) -> None: ...

    def set_focus(self, to_dialog: bool) -> None: ...


def key_bindings(repl: Controls) -> KeyBindings:
    keys = KeyBindings()
    draft = repl.draft.buffer
    reply = repl.reply
    typing = has_focus(draft)
    answering = has_focus(reply)

    @keys.add("enter", filter=typing)
    def send(event: KeyPressEvent) -> None:
        if draft.document.is_cursor_at_the_end_of_line and draft.document.current_line[-1:] == "\\":
            draft.delete_before_cursor()
            draft.insert_text("\n")
        else:
            repl.submit(steer=True)

    @keys.add("escape", "enter", filter=typing)
    def follow_up(event: KeyPressEvent) -> None:
        repl.submit(steer=False)

    @keys.add("c-j", filter=typing)
    def new_line(event: KeyPressEvent) -> None:
        draft.insert_text("\n")

    @keys.add(Keys.BracketedPaste, filter=typing)
    def paste(event: KeyPressEvent) -> None:
        repl.draft.paste(event.data)

    @keys.add("c-c", filter=~is_searching)
    def interrupt(event: KeyPressEvent) -> None:
        repl.interrupt()

    @keys.add("escape", filter=typing & has_completions)
    def close_menu(event: KeyPressEvent) -> None:
        draft.cancel_completion()

    @keys.add("escape", filter=typing & ~has_completions)
    def escape(event: KeyPressEvent) -> None:
        repl.escape(twice=False)

    @keys.add("escape", "escape", filter=typing & ~has_completions)
    def escape_twice(event: KeyPressEvent) -> None:
        repl.escape(twice=True)

    @keys.add("c-o")
    def expand(event: KeyPressEvent) -> None:
        repl.screen.print("", *repl.session.cut_results.expand_latest(), "")

    @keys.add("c-d", filter=Condition(lambda: not (draft.text or reply.text)))
    def leave(event: KeyPressEvent) -> None:
        repl.ask_to_leave()

    @keys.add("c-z")
    def suspend(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    @keys.add("tab", filter=typing & Condition(lambda: repl.dialog is not None))
    def turn_to_question(event: KeyPressEvent) -> None:
        repl.set_focus(to_dialog=True)

    @keys.add("enter", filter=answering)
    def answer(event: KeyPressEvent) -> None:
        assert repl.dialog
        if action := repl.dialog.enter(reply.text.strip()):
            repl.close_dialog(action)
        elif not repl.dialog.is_filtered:
            reply.reset()

    @keys.add("escape", filter=answering)
    def dismiss(event: KeyPressEvent) -> None:
        assert repl.dialog
        action = repl.dialog.escape()
        if action or repl.dialog.is_optional:
            repl.close_dialog(action)

    @keys.add(" ", filter=answering & Condition(lambda: not reply.text))
    def toggle(event: KeyPressEvent) -> None:
        assert repl.dialog
        repl.dialog.toggle()

    def move(event: KeyPressEvent) -> None:
        assert repl.dialog
        repl.dialog.move(CURSOR_STEPS[Keys(event.key_sequence[0].key).value], reply.text)

    for key in CURSOR_STEPS:
        keys.add(key, filter=answering)(move)
    return keys
