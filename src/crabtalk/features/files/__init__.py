"""Read, change and search files."""

from crabtalk.agent.feature import Feature
from crabtalk.agent.tool import Tool, threaded
from crabtalk.features.files.change import Edit, Write, change
from crabtalk.features.files.read import Read, read
from crabtalk.features.files.search import Glob, Grep, glob, grep


def feature() -> Feature:
    return Feature(
        tools=[
            Tool("read", Read, read, overlaps=True, basic=True),
            Tool("write", Write, change, basic=True),
            Tool("edit", Edit, change, basic=True),
            Tool("glob", Glob, threaded(glob), overlaps=True),
            Tool("grep", Grep, threaded(grep), overlaps=True),
        ],
        instructions="For files, prefer read, edit, glob and grep to the shell.",
    )
