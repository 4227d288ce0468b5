"""A to-do list that the agent keeps, and that outlives compaction."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from crabtalk.sdk import (
    HarmlessArguments,
    Plugin,
    TodoItem,
    Tool,
    ToolContext,
)

BOXES = {"pending": "[ ]", "in_progress": "[~]", "done": "[x]"}


class Item(Struct, frozen=True):
    """One thing to do."""

    text: Annotated[str, Meta(max_length=300)]
    status: Literal["pending", "in_progress", "done"] = "pending"


class Todo(HarmlessArguments, frozen=True):
    """Set your whole to-do list (plan, tasks) for long work. It outlives summaries."""

    items: Annotated[tuple[Item, ...], Meta(max_length=50)]


async def todo(call: Todo, context: ToolContext) -> str:
    listing = "\n".join(f"{BOXES[item.status]} {item.text}" for item in call.items)
    context.keep_todos(listing if any(item.status != "done" for item in call.items) else "")
    context.show_todos([TodoItem(item.text, item.status) for item in call.items])
    return listing or "The list is empty."


class TodosPlugin(Plugin):
    """The `todo` tool."""

    order = 80

    def tools(self) -> list[Tool[Any]]:
        return [Tool("todo", Todo, todo, deferred=True, cues=r"\btodo tool\b")]
