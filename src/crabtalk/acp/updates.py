"""The daemon's events and stored messages, as the updates that an editor shows."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from acp import schema

from crabtalk.client.describe import fenced, last_frames, one_line, subject_of
from crabtalk.protocol import pb

Kind = Literal["read", "edit", "search", "execute", "fetch", "other"]
Content = (
    schema.ContentToolCallContent
    | schema.FileEditToolCallContent
    | schema.TerminalToolCallContent
    | schema.ToolCallContentSession
)
KINDS: dict[str, Kind] = {
    "read": "read",
    "write": "edit",
    "edit": "edit",
    "grep": "search",
    "glob": "search",
    "web_search": "search",
    "web_fetch": "fetch",
    "bash": "execute",
    "process": "execute",
}
PLAN_STATUSES: dict[str, Literal["in_progress", "completed"]] = {
    "in_progress": "in_progress",
    "done": "completed",
}


def message(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def thought(text: str) -> schema.AgentThoughtChunk:
    return schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text))


def call_started(call: pb.ToolCallInfo, cwd: Path) -> schema.ToolCallStart:
    arguments = _arguments(call)
    path = arguments.get("path") or arguments.get("file_path")
    has_path = call.name in KINDS and isinstance(path, str)
    return schema.ToolCallStart(
        tool_call_id=call.id,
        title=one_line(f"{call.name} {subject_of(call.arguments)}", 200),
        kind=KINDS.get(call.name, "other"),
        status="pending",
        locations=[schema.ToolCallLocation(path=_full(str(path), cwd))] if has_path else None,
        raw_input=arguments,
    )


def call_running(call_id: str, output: str = "") -> schema.ToolCallProgress:
    content = text_content("\n".join(last_frames(output))) if output else None
    return schema.ToolCallProgress(tool_call_id=call_id, status="in_progress", content=content)


def call_finished(result: pb.ToolResultEvent, cwd: Path) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(
        tool_call_id=result.call_id,
        status="failed" if result.is_error else "completed",
        content=diff_content(result.diff, cwd) or text_content(result.output),
    )


def text_content(text: str) -> list[Content]:
    return [schema.ContentToolCallContent(content=schema.TextContentBlock(text=fenced(text)))]


def diff_content(diff: str, cwd: Path) -> list[Content]:
    """Each hunk of a unified diff, as the text before and the text after."""
    head, *hunks = re.split(r"\n(?=@@ )", diff)
    name = re.search(r"^\+\+\+ (.+)", head, re.MULTILINE)
    if not name:
        return []
    contents: list[Content] = []
    for hunk in hunks:
        lines = hunk.split("\n")[1:]
        old = "".join(f"{line[1:]}\n" for line in lines if line.startswith((" ", "-")))
        new = "".join(f"{line[1:]}\n" for line in lines if line.startswith((" ", "+")))
        path = _full(name[1], cwd)
        contents.append(
            schema.FileEditToolCallContent(path=path, old_text=old or None, new_text=new)
        )
    return contents


def plan(todos: pb.TodosEvent) -> schema.AgentPlanUpdate:
    entries = [
        schema.PlanEntry(
            content=item.text, priority="medium", status=PLAN_STATUSES.get(item.status, "pending")
        )
        for item in todos.items
    ]
    return schema.AgentPlanUpdate(entries=entries)


def usage(step: pb.StepEndEvent) -> schema.UsageUpdate:
    cost = schema.Cost(amount=step.session_cost_usd, currency="USD")
    return schema.UsageUpdate(used=step.context_tokens, size=step.context_window, cost=cost)


def history(detail: pb.SessionDetail, cwd: Path) -> Iterator[Any]:
    """The whole conversation. The log keeps no diffs, so an edit has only its result."""
    for said in detail.messages:
        if said.rewound:
            continue
        if said.role == "tool":
            result = pb.ToolResultEvent(
                call_id=said.call_id, output=said.content, is_error=said.is_error
            )
            yield call_finished(result, cwd)
        elif said.role == "user":
            typed = said.content.partition("\n\n<attachment ")[0]
            yield schema.UserMessageChunk(content=schema.TextContentBlock(text=typed))
        else:
            if said.thinking:
                yield thought(said.thinking)
            if said.content:
                yield message(said.content)
            yield from (call_started(call, cwd) for call in said.calls)


def _arguments(call: pb.ToolCallInfo) -> dict[str, Any]:
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _full(path: str, cwd: Path) -> str:
    return str(Path.home() / path[2:] if path.startswith("~/") else cwd / path)
