"""Approvals and questions, which borrow the keyboard from the message being typed."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from crabtalk.client import Client
from crabtalk.client.describe import one_line, printable, resolve_answer
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.screen import HangingIndent, Screen, plain

Action = Callable[[], Awaitable[None]]
APPROVAL_ANSWERS = {
    **dict.fromkeys(("y", "yes"), "once"),
    **dict.fromkeys(("s", "session"), "session"),
    **dict.fromkeys(("a", "always"), "always"),
    **dict.fromkeys(("n", "no"), "deny"),
}


class Dialog(ABC):
    """A list to move through with the arrows, above a line to type in."""

    prompt = "answer: "
    cursor = -1
    """Nothing is chosen at first, so that a stray Enter answers nothing."""
    is_optional = False
    """Whether it may be closed without an answer, because no turn waits for one."""
    is_filtered = False
    """Whether what is typed narrows the list."""

    @abstractmethod
    def rows(self, typed: str, height: int) -> list[RenderableType]: ...

    @abstractmethod
    def choices(self, typed: str) -> int: ...

    @abstractmethod
    def enter(self, typed: str) -> Action | None:
        """What to do, once the dialog is over."""

    def escape(self) -> Action | None:
        return None

    def toggle(self) -> None:  # noqa: B027
        """Space was pressed with nothing typed."""

    def edited(self) -> None:
        self.cursor = -1

    def move(self, step: int, typed: str) -> None:
        self.cursor = max(min(self.cursor + step, self.choices(typed) - 1), 0)

    def _choice(self, number: int, label: Text) -> Text:
        here = number == self.cursor
        label.stylize("reverse" if here else "")
        return render.row(("▸ " if here else "  ", "bold cyan"), label)

    def _around(self, rows: list[RenderableType], at: int, height: int) -> list[RenderableType]:
        start = max(min(at - height // 2, len(rows) - height), 0)
        return rows[start : start + height]


class ApprovalDialog(Dialog):
    """Asks whether a tool call may run."""

    def __init__(self, event: pb.AskUserEvent, client: Client, session: int, screen: Screen):
        self._approve = partial(client.approve, session, event.id)
        approval = event.approval
        margin = Text("  │ ", "yellow")
        self._can_save = bool(approval.rules)
        self._choices = [("y", "Yes, once"), ("s", "Yes, and the same again in this session")]
        if approval.rules:
            always = f"Yes, and always allow {', '.join(approval.rules)}"
            self._choices.append(("a", one_line(always, 300)))
        self._choices.append(("n", "No (or type why not, and the agent is told)"))
        heading = f"{one_line(approval.tool, 64)} needs your approval: {approval.reason}."
        shown: list[RenderableType] = [
            HangingIndent(Text("? ", "bold yellow"), plain(heading, "bold")),
            HangingIndent(margin, plain(approval.target), margin),
        ]
        if approval.diff:
            shown += render.diff_rows(approval.diff)
        if approval.diff_is_cut:
            shown.append(render.warning("The change goes on, and the rest is too long to show."))
        self._length = len(screen.rows(*shown))
        screen.print("", *shown, "")

    def rows(self, typed: str, height: int) -> list[RenderableType]:
        rows: list[RenderableType] = [
            self._choice(number, Text.assemble((key, "bold"), f"  {label}"))
            for number, (key, label) in enumerate(self._choices)
        ]
        if self._length > height - len(rows):
            rows.insert(
                0, render.warning(f"It is {self._length:,} rows long: scroll up to read it.")
            )
        return rows

    def choices(self, typed: str) -> int:
        return len(self._choices)

    def enter(self, typed: str) -> Action | None:
        if not typed and self.cursor >= 0:
            typed = self._choices[self.cursor][0]
        if not typed:
            return None
        verdict = APPROVAL_ANSWERS.get(typed.lower())
        if verdict is None:
            return partial(self._approve, "deny", typed)
        if verdict == "always" and not self._can_save:
            return None
        return partial(self._approve, verdict)

    def escape(self) -> Action:
        return partial(self._approve, "deny")


class QuestionsDialog(Dialog):
    """Asks the agent's questions, one at a time."""

    def __init__(self, event: pb.AskUserEvent, client: Client, session: int, screen: Screen):
        self._answer = partial(client.answer, session, event.id)
        self._screen = screen
        self._left = list(event.questions)
        self._total = len(self._left)
        self._answers: dict[str, str] = {}
        self._ticked: set[int] = set()
        self._print_question()

    def rows(self, typed: str, height: int) -> list[RenderableType]:
        question = self._left[0]
        rows = list[RenderableType]()
        for number, option in enumerate(question.options):
            tick = ""
            if question.multi_select:
                tick = "[x] " if number in self._ticked else "[ ] "
            label = Text(f"{number + 1}. {tick}{one_line(option.label, 200)}")
            about = Text(f"  {one_line(option.description, 400)}", "dim")
            rows.append(HangingIndent(self._choice(number, label[:40]), label[40:] + about))
        how = "Arrows and Space, or numbers" if question.multi_select else "Arrows or a number"
        hint = f"{how}, or your own words; then Enter." if rows else "Type it, then Enter."
        return [*self._around(rows, self.cursor, max(height // 2, 2)), render.row((hint, "dim"))]

    def choices(self, typed: str) -> int:
        return len(self._left[0].options)

    def toggle(self) -> None:
        if self._left[0].multi_select and 0 <= self.cursor < self.choices(""):
            self._ticked ^= {self.cursor}

    def enter(self, typed: str) -> Action | None:
        question = self._left[0]
        picked = self._ticked
        if not picked and not typed:
            picked = {self.cursor}
        labels = [option.label for n, option in enumerate(question.options) if n in picked]
        if typed:
            labels.append(resolve_answer(question, typed))
        answer = ", ".join(labels)
        if not answer:
            return None
        self._answers[question.question] = answer
        self._screen.print(HangingIndent(Text("  → ", "cyan"), Text(printable(answer))), "")
        if len(self._left) == 1:
            return partial(self._answer, self._answers)
        del self._left[0]
        self.cursor = -1
        self._ticked = set()
        self._print_question()
        return None

    def _print_question(self) -> None:
        question = plain(self._left[0].question, "bold")
        if self._total > 1:
            question.append(f" ({self._total - len(self._left) + 1} of {self._total})", "dim")
        self._screen.print("", HangingIndent(Text("? ", "bold yellow"), question))
