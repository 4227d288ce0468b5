"""How messages, tool calls, diffs and endings look. Signs carry the meaning; colour only helps."""

from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from crabtalk.client.describe import count, last_frames, one_line, printable, subject_of
from crabtalk.protocol import pb
from crabtalk.repl.screen import HangingIndent, plain

RESULT_LINES = 4
DIFF_LINES = 60
PATCH_LINES = 5000
LIVE_LINES = 5
TODO_SIGNS = {"done": ("✓", "dim"), "in_progress": ("▸", "bold"), "pending": ("·", "")}
EXPAND_HINT = " (Ctrl+O shows all)"
DIFF_LINE_CHARACTERS = 1000
DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def user_message(text: str) -> list[RenderableType]:
    return ["", HangingIndent(Text("> ", "bold cyan"), plain(text, "bold")), ""]


def note(text: str) -> RenderableType:
    return HangingIndent(Text("· ", "dim"), plain(text, "dim"))


def warning(text: str) -> RenderableType:
    return HangingIndent(Text("! ", "bold yellow"), plain(text, "yellow"))


def failure(text: str) -> RenderableType:
    return HangingIndent(Text("✗ ", "bold red"), plain(one_line(text, 2000), "red"))


def row(*parts: str | Text | tuple[str, str]) -> Text:
    """One row, cut at the terminal's edge."""
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def call_row(sign: Text, call: pb.ToolCallInfo, status: str, width: int) -> Text:
    name = one_line(call.name, 40)
    subject = Text(one_line(subject_of(call.arguments), 400))
    subject.truncate(max(width - len(name) - len(status) - 7, 8), overflow="ellipsis")
    return row(sign, " ", (name, "bold"), " " if subject else "", subject, (f"  {status}", "dim"))


def result_rows(result: pb.ToolResultEvent) -> list[RenderableType]:
    if result.diff:
        return diff_rows(result.diff, DIFF_LINES)
    if result.name == "ask_user" and not result.is_error:
        return []
    lines = [line for line in printable(result.output).split("\n") if line.strip()]
    if result.name == "read" and not result.is_error:
        return [row((f"  {count(len(lines), 'line')}", "dim"))]
    if len(lines) > RESULT_LINES + 1:
        half = RESULT_LINES // 2
        lines[half:-half] = [f"… {count(len(lines) - RESULT_LINES, 'more line')}{EXPAND_HINT}"]
    if result.is_error:
        return [HangingIndent(Text("  "), Text(one_line(line, 300), "red")) for line in lines]
    return [row((f"  {line[:400].expandtabs(4)}", "dim")) for line in lines]


def is_cut(result: pb.ToolResultEvent, width: int) -> bool:
    """Whether `result_rows` leaves something out."""
    if result.diff:
        lines = result.diff.splitlines()
        return len(lines) > DIFF_LINES or max(map(len, lines)) > DIFF_LINE_CHARACTERS
    lines = [line for line in result.output.split("\n") if line.strip()]
    is_wide = any(len(line.expandtabs(4)) > width - 3 for line in lines)
    return result.name == "read" or len(lines) > RESULT_LINES + 1 or is_wide


def live_rows(output: str) -> list[RenderableType]:
    lines = [line for line in last_frames(output) if line.strip()]
    return [row((f"  {line.expandtabs(4)}", "dim")) for line in lines[-LIVE_LINES:]]


def todo_rows(todos: pb.TodosEvent) -> list[RenderableType]:
    rows: list[RenderableType] = []
    for item in todos.items:
        sign, style = TODO_SIGNS.get(item.status, TODO_SIGNS["pending"])
        rows.append(HangingIndent(Text(f"  {sign} ", style), Text(one_line(item.text, 300), style)))
    return rows


def patch_rows(patch: str) -> list[RenderableType]:
    """A diff of several files, with their names."""
    lines = printable(patch).removesuffix("\n").split("\n")
    text = Text("\n").join(
        Text(line, DIFF_STYLES.get(line[:1], "")) for line in lines[:PATCH_LINES]
    )
    if len(lines) <= PATCH_LINES:
        return [text]
    rest = count(len(lines) - PATCH_LINES, "more line")
    return [text, note(f"{rest}. For all of it, run: crabtalk run --continue /diff")]


def diff_rows(diff: str, limit: int | None = None) -> list[RenderableType]:
    lines = printable(diff).removesuffix("\n").split("\n")
    if diff.startswith("--- "):
        lines = lines[2:]
    rows: list[RenderableType] = []
    for line in lines[:limit]:
        style = DIFF_STYLES.get(line[:1], "dim")
        if limit and len(line) > DIFF_LINE_CHARACTERS:
            line = line[:DIFF_LINE_CHARACTERS] + "…"
        if line[:1] in "+- ":
            margin = f"  {line[:1]:1} "
            body = line[1:]
        else:
            margin, body = "  ", line
        rows.append(HangingIndent(Text(margin, style), Text(body, style)))
    if len(rows) < len(lines):
        rows.append(Text(f"  … {count(len(lines) - len(rows), 'more line')}{EXPAND_HINT}", "dim"))
    return rows


def turn_end(end: pb.StreamEnd) -> list[RenderableType]:
    if end.stop == "done":
        return [] if end.content.strip() else [note("The model ended its turn without a reply.")]
    if end.stop == "cancelled":
        return [warning("Cancelled.")]
    reason = end.error or f"Stopped: {end.stop}."
    return [failure(reason) if end.stop == "error" else warning(reason)]


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


def tokens(number: int) -> str:
    return f"{number / 1000:.1f}k".replace(".0k", "k") if number >= 1000 else str(number)


def folder(path: str | Path) -> str:
    inside = Path(path).is_relative_to(Path.home())
    return str("~" / Path(path).relative_to(Path.home()) if inside else path)
