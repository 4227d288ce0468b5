"""Put what the daemon reports into words for a terminal."""

import json
import re
from pathlib import Path

from crabtalk.protocol import pb

# Text from models, files and commands must not be able to move the cursor or hide itself.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)")


def printable(text: str) -> str:
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def last_frames(output: str) -> list[str]:
    """A command's lines without their colours, and of a progress bar only its last state."""
    lines = ESCAPES.sub("", output).rstrip().split("\n")
    return [printable(line.rstrip("\r").rpartition("\r")[2]) for line in lines]


def one_line(text: str, width: int) -> str:
    line = " ".join(printable(text[: width * 20]).split())
    return line if len(line) <= width else f"{line[: width - 1]}…"


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in `text` can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"


def count(number: int, noun: str) -> str:
    plural = "" if number == 1 else "s"
    return f"{number:,} {noun}{plural}"


def dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:.2f}"


def subject_of(arguments: str) -> str:
    """What a tool call is about: its command, path or pattern."""
    try:
        fields = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    if not isinstance(fields, dict):
        return arguments
    if fields.get("method") and fields.get("url"):
        return f"{fields['method']} {fields['url']}"
    for name in ("command", "pattern", "path", "file_path", "query", "url", "name", "id"):
        if fields.get(name):
            return str(fields[name])
    return ""


def task_line(task: pb.TaskEvent, width: int) -> str:
    detail = f": {task.detail}" if task.detail else ""
    return one_line(f"{task.number}. {task.agent} · {task.state}{detail}", width)


def todo_line(todos: pb.TodosEvent, width: int) -> str:
    """How many are done, and the one that is being worked on."""
    done = sum(item.status == "done" for item in todos.items)
    current = next((f": {item.text}" for item in todos.items if item.status == "in_progress"), "")
    return one_line(f"{done} of {len(todos.items)} done{current}", width)


def resolve_answer(question: pb.AskQuestion, typed: str) -> str:
    """The labels that typed numbers stand for. Anything else is the answer as it stands."""
    labels = {str(number): option.label for number, option in enumerate(question.options, 1)}
    picks = typed.replace(",", " ").split() if question.multi_select else [typed]
    if all(pick in labels for pick in picks):
        return ", ".join(labels[pick] for pick in picks)
    return typed


def describe_undo(result: pb.UndoResult, cwd: Path, verb: str = "Undid") -> list[str]:
    groups = {"Restored": result.restored, "Removed": result.removed, "Left as it is": result.left}
    lines = []
    for label, paths in groups.items():
        lines += [f"{label}: {one_line(path.removeprefix(f'{cwd}/'), 300)}" for path in paths[:50]]
        if len(paths) > 50:
            lines.append(f"... and {len(paths) - 50:,} more")
    return [f"{verb} turn {result.turn}.", *lines]
