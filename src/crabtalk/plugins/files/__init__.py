"""Read, change and search files."""

from typing import Any

from crabtalk.plugins.files.change import Edit, Write, change
from crabtalk.plugins.files.read import Read, read
from crabtalk.plugins.files.search import Glob, Grep, glob, grep
from crabtalk.sdk import (
    Plugin,
    Tool,
    threaded,
)


class FilesPlugin(Plugin):
    """The file tools."""

    order = 10
    tool_advice = "For files, prefer read, edit, glob and grep to the shell."

    def tools(self) -> list[Tool[Any]]:
        return [
            Tool("read", Read, read, read_only=True, basic=True),
            Tool("write", Write, change, basic=True),
            Tool("edit", Edit, change, basic=True),
            Tool("glob", Glob, threaded(glob), read_only=True),
            Tool("grep", Grep, threaded(grep), read_only=True),
        ]
