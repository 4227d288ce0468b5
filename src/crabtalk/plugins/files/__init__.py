"""Read, change and search files."""

import asyncio
from typing import Any

from crabtalk.plugins.files.change import Edit, Write, change
from crabtalk.plugins.files.overview import overview
from crabtalk.plugins.files.read import Read, read
from crabtalk.plugins.files.search import Glob, Grep, glob, grep
from crabtalk.sdk import (
    Plugin,
    Tool,
    ToolContext,
    threaded,
)

OVERVIEW = "Files in the folder: "


class FilesPlugin(Plugin):
    """The file tools."""

    order = 10
    tool_advice = "For files, prefer read, edit, glob and grep to the shell."
    context_varies = True

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("read", Read, read, read_only=True, basic=True),
            Tool("write", Write, change, basic=True),
            Tool("edit", Edit, change, basic=True),
            Tool("glob", Glob, threaded(glob), read_only=True),
            Tool("grep", Grep, threaded(grep), read_only=True),
        ]

    async def turn_context(self, context: ToolContext) -> str:
        """Once in a conversation. Without it, a small model does not think of looking."""
        if not context.audience.is_private or context.is_in_prompt(f"\n{OVERVIEW}"):
            return ""
        held = await asyncio.to_thread(overview, context.cwd, context.environment.may_read)
        return OVERVIEW + context.redact(held) if held else ""
