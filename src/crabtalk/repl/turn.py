"""One turn on the screen: its events printed as they finish, and what is still going on."""

import time
from itertools import takewhile

from rich.console import RenderableType
from rich.text import Text

from crabtalk.client.describe import task_line, todo_line
from crabtalk.client.stream import TurnEvent
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.cut_results import CutResults
from crabtalk.repl.markdown import LineRenderer, Markdown, Thinking
from crabtalk.repl.screen import Screen

LONG_TURN_S = 10
"""After so long, the user has probably turned to something else."""
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class TurnView:
    """Prints a turn's events, and knows which tool calls, tasks and questions are open."""

    def __init__(self, screen: Screen, cut_results: CutResults) -> None:
        self._screen = screen
        self._cut_results = cut_results
        self._command_output = ""
        self._todos: pb.TodosEvent | None = None
        """A list that the running call has set. It is shown in place of that call's result."""
        self._text: LineRenderer | None = None
        self._calls: list[pb.ToolCallInfo] = []
        self._tasks: dict[int, pb.TaskEvent] = {}
        self._began = self.last_event = time.monotonic()
        self.questions: dict[str, pb.AskUserEvent] = {}
        self.previewed: set[str] = set()
        """Diffs that an approval has shown, and that need not be shown again."""

    def show(self, event: TurnEvent) -> None:
        if not isinstance(event, pb.CommandOutputEvent):  # It times the running call.
            self.last_event = time.monotonic()
        match event:
            case pb.CommandOutputEvent():
                self._command_output = event.text
            case pb.TodosEvent():
                self._todos = event
            case pb.StreamChunk():
                self._write(Markdown, event.content)
            case pb.StreamThinking():
                self._write(Thinking, event.content)
            case pb.StepEndEvent():
                self.end_text()
            case pb.StepRestartEvent():
                self._text = None
                advice = "Disregard the reply so far: it starts again."
                self._screen.print("", render.warning(f"{event.reason} {advice}"), "")
            case pb.ToolStartEvent():
                self._calls = list(event.calls)
            case pb.ToolResultEvent():
                self._show_result(event)
            case pb.NoticeEvent():
                self._screen.print(render.warning(event.text))
            case pb.TaskEvent() if event.state in ("finished", "failed"):
                self._tasks.pop(event.number, None)
                self._screen.print(self._task_row(event))
            case pb.TaskEvent():
                self._tasks[event.number] = event
            case pb.AskUserEvent():
                self.questions[event.id] = event
            case pb.AnsweredEvent():
                self.questions.pop(event.id, None)
            case pb.StreamEnd():
                self.end_text()
                files = (render.note(f"File: {path}") for path in event.files)
                self._screen.print("", *files, *render.turn_end(event), "")
                if event.stop != "cancelled" and self.last_event - self._began > LONG_TURN_S:
                    self._screen.ring()
        self._screen.refresh()

    def end_text(self) -> None:
        if self._text:
            self._screen.print(*self._text.close(), "")
            self._text = None

    def tail(self) -> list[RenderableType]:
        return self._text.tail() if self._text else []

    def activity(self, cancelling: bool) -> list[RenderableType]:
        now = time.monotonic()
        width = self._screen.size.columns
        spinner = Text(SPINNER[int(now * 10) % len(SPINNER)], "cyan")
        if cancelling or not self._calls:
            verb = "Thinking" if isinstance(self._text, Thinking) else "Working"
            status = f"{verb} {int(now - self._began)} s · Esc cancels"
            return [render.row(spinner, (f" {'Cancelling' if cancelling else status}", "dim"))]
        # The daemon runs calls in order, and neighbouring reads together.
        running = max(len(list(takewhile(lambda call: call.overlaps, self._calls))), 1)
        status = "needs your answer" if self.questions else f"running {now - self.last_event:.0f} s"
        calls = [
            render.call_row(spinner, call, status, width)
            if number < running
            else render.call_row(Text("·", "dim"), call, "waiting", width)
            for number, call in enumerate(self._calls[:6])
        ]
        tasks = map(self._task_row, list(self._tasks.values())[:8])
        return [calls[0], *render.live_rows(self._command_output), *tasks, *calls[1:]]

    def _task_row(self, task: pb.TaskEvent) -> Text:
        style = "red" if task.state == "failed" else "dim"
        return Text(f"  {task_line(task, self._screen.size.columns - 3)}", style)

    def _write(self, kind: type[LineRenderer], piece: str) -> None:
        if not isinstance(self._text, kind):
            self.end_text()
            self._screen.print("")
            self._text = kind()
        self._screen.print(*self._text.feed(piece))

    def _show_result(self, result: pb.ToolResultEvent) -> None:
        call = pb.ToolCallInfo(name=result.name)
        for started in self._calls:
            if started.id == result.call_id:
                call = started
                self._calls.remove(started)
                break
        self._command_output = ""
        todos, self._todos = self._todos, None
        if todos is not None and not result.is_error:
            heading = render.row(("To do", "bold"), (f"  {todo_line(todos, 300)}", "dim"))
            self._screen.print(heading, *render.todo_rows(todos))
            return
        sign = Text("✗", "bold red") if result.is_error else Text("✓", "green")
        status = render.duration(result.duration_ms / 1000)
        self._screen.print(render.call_row(sign, call, status, self._screen.size.columns))
        if result.diff not in self.previewed:
            self._screen.print(*render.result_rows(result))
            if render.is_cut(result, self._screen.size.columns):
                self._cut_results.add(call, result)
