"""A reminder of where a session stands."""

from pathlib import Path

from rich.console import RenderableType

from crabtalk.client.describe import count, one_line
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.markdown import render_markdown

ANSWER_LINES = 8
ANSWER_CHARACTERS = 800


def recap(detail: pb.SessionDetail, cwd: Path) -> list[RenderableType]:
    info = detail.info
    title = f": {one_line(info.title, 60)}" if info.title else ""
    size = count(info.message_count, "message")
    shown = [
        "",
        render.note(f"Resumed session {info.id}{title} ({size}). /clear starts a new one."),
    ]
    if info.cwd and Path(info.cwd) != cwd:
        moved = f"It worked in {render.folder(info.cwd)}, and goes on in {render.folder(cwd)}."
        shown.append(render.warning(moved))
    messages = [message for message in detail.messages if not message.rewound]
    shown += _last_request(messages)
    if not info.active and messages and messages[-1].role == "assistant":
        shown += _opening(messages[-1].content.strip())
    return [*shown, ""]


def _last_request(messages: list[pb.HistoryMessage]) -> list[RenderableType]:
    requests = [message.content for message in messages if message.role == "user"]
    return render.user_message(one_line(requests[-1], 200)) if requests else []


def _opening(answer: str) -> list[RenderableType]:
    opening = "\n".join(answer[:ANSWER_CHARACTERS].split("\n")[:ANSWER_LINES])
    shown = render_markdown(opening)
    if opening != answer:
        shown.append("…")
    return shown
