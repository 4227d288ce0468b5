"""What is redrawn in place: the unfinished reply, pending messages, the input, the status."""

from functools import partial
from typing import Protocol

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar
from rich.console import RenderableType

from crabtalk.client.describe import dollars, one_line, todo_line
from crabtalk.repl import render
from crabtalk.repl.dialogs import Dialog
from crabtalk.repl.draft import Draft
from crabtalk.repl.screen import Screen
from crabtalk.repl.session import ReplSession

INPUT_ROWS = 10
PENDING_ROWS = 4
STYLE = {
    "prompt": "bold ansicyan",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default fg:default",
}


class ReplState(Protocol):
    """What the layout reads of the running REPL."""

    screen: Screen
    session: ReplSession
    draft: Draft
    reply: Buffer
    dialog: Dialog | None
    answering: bool
    interrupted: bool


def application(repl: ReplState, keys: KeyBindings) -> Application[None]:
    def margin(first: str, line: int, wraps: int) -> StyleAndTextTuples:
        return [("class:prompt", " " * len(first) if line or wraps else first)]

    search = SearchToolbar()
    answering = Condition(lambda: repl.answering)
    rows = Dimension(min=1, max=INPUT_ROWS)
    editor = partial(Window, height=rows, wrap_lines=True, dont_extend_height=True)
    draft = editor(
        BufferControl(repl.draft.buffer, search_buffer_control=search.control, preview_search=True),
        get_line_prefix=partial(margin, "> "),
    )
    reply = editor(
        BufferControl(repl.reply),
        get_line_prefix=lambda *at: margin(repl.dialog.prompt if repl.dialog else "", *at),
    )
    live = FormattedTextControl(lambda: ANSI("\n".join(_live(repl))))
    status = FormattedTextControl(lambda: ANSI(repl.screen.rows(_status(repl))[0]))
    parts: list[AnyContainer] = [
        ConditionalContainer(
            Window(live, dont_extend_height=True), Condition(lambda: _has_live(repl))
        ),
        ConditionalContainer(draft, ~answering),
        ConditionalContainer(reply, answering),
        search,
        CompletionsMenu(max_height=8),
        Window(status, height=1),
    ]
    app: Application[None] = Application(
        Layout(HSplit(parts, align=VerticalAlign.TOP), focused_element=draft),
        style=Style.from_dict(STYLE),
        key_bindings=keys,
        output=repl.screen.output,
        erase_when_done=True,
        min_redraw_interval=0.03,
    )
    app.ttimeoutlen, app.timeoutlen = 0.05, 0.3  # How long Esc waits for a key to go with it.
    return app


def _has_live(repl: ReplState) -> bool:
    return bool(repl.session.view or repl.session.pending or repl.dialog)


def _live(repl: ReplState) -> list[str]:
    """Never taller than the terminal: rows that scroll away could not be erased again."""
    session = repl.session
    screen = repl.screen
    view = repl.session.view
    lines = (repl.reply if repl.answering else repl.draft.buffer).document.lines
    typed = min(sum((len(line) + 8) // screen.size.columns + 1 for line in lines), INPUT_ROWS)
    height = max(screen.size.rows - typed - 4, 3)
    below: list[RenderableType] = []
    if view and not repl.dialog:
        below += view.activity(session.cancelling)
        if any(item.status != "done" for item in session.todos.items):
            below.append(render.row((f"  To do: {todo_line(session.todos, 300)}", "cyan")))
    for message in session.pending[-PENDING_ROWS:]:
        below.append(render.row((f"↳ {message.state}: ", "cyan"), one_line(message.shown, 300)))
    if repl.dialog:
        below += repl.dialog.rows(repl.reply.text, height - len(below))
    if repl.dialog and not repl.answering and repl.draft.buffer.text:
        below.append(render.warning("Tab turns to the question, and keeps what you are typing."))
    tail = screen.rows(*view.tail()) if view else []
    gap = [""] if tail or not screen.after_gap else []
    screen.live = [*tail, *gap, *screen.rows(*below)][-height:]
    return screen.live


def _status(repl: ReplState) -> RenderableType:
    if repl.interrupted:
        return render.row(("  Ctrl+C again leaves.", "yellow"))
    session, meter = repl.session, repl.session.meter
    context = f"context {render.tokens(meter.context)}"
    if meter.window:
        context += f" of {render.tokens(meter.window)} ({meter.context / meter.window:.0%})"
    details = [session.current_mode]
    if session.effort:
        details.append(f"{session.effort} effort")
    if meter.context:
        details.append(context)
    details.append(dollars(meter.cost))
    rest = " · ".join(details)
    model = one_line(session.current_model, max(repl.screen.size.columns - len(rest) - 6, 8))
    return render.row((f"  {model} · {rest}", "dim"))
