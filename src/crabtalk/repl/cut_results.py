"""The results that were shown only in part, kept for Ctrl+O."""

from collections import deque

from rich.console import RenderableType

from crabtalk.client.describe import one_line, subject_of
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.screen import plain

MAX_KEPT = 50


class CutResults:
    """Each is printed once, the latest first."""

    def __init__(self) -> None:
        self._kept: deque[tuple[pb.ToolCallInfo, pb.ToolResultEvent]] = deque(maxlen=MAX_KEPT)

    def add(self, call: pb.ToolCallInfo, result: pb.ToolResultEvent) -> None:
        self._kept.append((call, result))

    def expand_latest(self) -> list[RenderableType]:
        if not self._kept:
            return [render.note("No other result was cut.")]
        call, result = self._kept.pop()
        heading = render.note(one_line(f"All of: {call.name} {subject_of(call.arguments)}", 300))
        if result.diff:
            return [heading, *render.diff_rows(result.diff)]
        return [heading, plain(result.output.rstrip())]
