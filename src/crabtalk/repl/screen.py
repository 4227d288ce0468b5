"""The terminal: lines printed for good, above an area that is redrawn in place."""

import io
import os
import sys
from dataclasses import dataclass

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Size
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from crabtalk.client.describe import printable

BEGIN_FRAME, END_FRAME = "\x1b[?2026h", "\x1b[?2026l"


def plain(text: str, style: str = "") -> Text:
    """Untrusted text, in which no markup and no escape sequence takes effect."""
    return Text(printable(text), style)


@dataclass
class HangingIndent:
    """Text wrapped beside a margin: `first` on its first row, then `rest` or blanks."""

    first: Text
    body: Text
    rest: Text | None = None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        width = max(options.max_width - self.first.cell_len, 8)
        rest = self.rest or Text(" " * self.first.cell_len)
        for number, row in enumerate(self.body.wrap(console, width, overflow="fold", tab_size=4)):
            row.rstrip()
            yield Text.assemble(rest if number else self.first, row)


class Verbatim(Text):
    """Text that the terminal wraps itself, so that it can be copied as it was written."""


class FramedOutput(Vt100_Output):
    """Terminal output that erases, prints and redraws in one write, so that nothing flickers."""

    in_frame = False

    def flush(self) -> None:
        if not self.in_frame:
            super().flush()


class Screen:
    """Prints into the terminal's scrollback without disturbing the area that is redrawn."""

    def __init__(self) -> None:
        colour = not os.environ.get("NO_COLOR")
        self.output = FramedOutput(
            sys.stdout,
            _size,
            term=os.environ.get("TERM"),
            default_color_depth=ColorDepth.DEPTH_4_BIT if colour else ColorDepth.DEPTH_1_BIT,
            enable_cpr=False,
        )
        self._console = Console(
            file=io.StringIO(),
            force_terminal=True,
            color_system="standard",
            no_color=not colour,
            markup=False,
            emoji=False,
            highlight=False,
        )
        self._app: Application[None] | None = None
        self._unprinted: list[str] = []
        self._columns = self.size.columns
        self.after_gap = True
        self.live: list[str] = []
        """The rows last drawn between the printed lines and the input."""

    @property
    def size(self) -> Size:
        return _size()

    def serve(self, app: Application[None]) -> None:
        self._app = app
        app.before_render += self._begin_frame
        app.after_render += self._end_frame

    def rows(self, *renderables: RenderableType) -> list[str]:
        """Render to ANSI rows. The last column stays free, since terminals wrap it differently."""
        self._console.size = max(self.size.columns - 1, 10), self.size.rows
        with self._console.capture() as capture:
            for renderable in renderables:
                if isinstance(renderable, Text) and renderable.no_wrap:
                    self._console.print(renderable, no_wrap=True, overflow="ellipsis")
                else:
                    self._console.print(renderable, soft_wrap=isinstance(renderable, Verbatim))
        return capture.get().split("\n")[:-1]

    def print(self, *renderables: RenderableType) -> None:
        for renderable in renderables:
            blank = renderable == ""
            if not (blank and self.after_gap):
                self._unprinted += self.rows(renderable)
            self.after_gap = blank
        self.refresh()

    def ring(self) -> None:
        """The terminal decides whether that is a sound, a mark on its tab or a notification."""
        self.output.bell()

    def refresh(self) -> None:
        if self._app:
            self._app.invalidate()

    def flush(self) -> None:
        """Write the queued lines. Nothing may be drawn below them at the time."""
        text = "".join(f"{row}\r\n" for row in self._unprinted)
        self._unprinted = []
        self.output.enable_autowrap()
        self.output.write_raw(text)
        self.output.flush()

    def after_program(self) -> None:
        """Get to the start of a row: a row of blanks wraps only if the last line was left open."""
        self.output.write_raw(" " * self.size.columns + "\r")
        self.after_gap = False

    def _begin_frame(self, app: Application[None]) -> None:
        self.output.in_frame = True
        self.output.write_raw(BEGIN_FRAME)
        columns = self.size.columns
        if self._unprinted or columns < self._columns:
            app.renderer.erase()
            if columns < self._columns and _reflows():
                # The rows have been wrapped anew, and so reach further up than they did.
                widths = (Text.from_ansi(row).cell_len for row in self.live)
                self.output.cursor_up(sum(max(width - 1, 0) // columns for width in widths))
                self.output.erase_down()
            self.flush()
        self._columns = columns
        self.live = []

    def _end_frame(self, app: Application[None]) -> None:
        self.output.write_raw(END_FRAME)
        self.output.in_frame = False
        self.output.flush()


def _reflows() -> bool:
    """Whether the terminal wraps old lines again when it narrows. Nearly all do."""
    cuts = "XTERM_VERSION" in os.environ or os.environ.get("TERM") == "linux"
    return "TMUX" in os.environ or not cuts


def _size() -> Size:
    try:
        columns, rows = os.get_terminal_size(sys.stdout.fileno())
    except OSError:
        columns = rows = 0
    return Size(rows=rows or 24, columns=columns or 80)
