"""Everything that a plug-in needs. docs/guides/write-a-plugin.md builds one from nothing."""

from crabllm.sqlite import Schema
from crabtalk.agent.access import Access, Grant
from crabtalk.agent.errors import Refused
from crabtalk.agent.events import SILENT, Option, Question, TodoItem, TurnEnded, is_silent
from crabtalk.agent.principal import Audience, Principal
from crabtalk.sdk.commands import Command, CommandContext, CommandReply
from crabtalk.sdk.events import (
    ApprovalNeeded,
    Erasure,
    Event,
    SessionClosed,
    SessionForked,
    SessionsDeleted,
    TurnEnding,
    TurnFinished,
)
from crabtalk.sdk.host import Host, JobModel, Letter
from crabtalk.sdk.plugin import CannotStart, FoundTools, Plugin
from crabtalk.sdk.tools import (
    Arguments,
    CommandFailed,
    Environment,
    HarmlessArguments,
    Interrupted,
    Output,
    ShellCommand,
    Tool,
    ToolContext,
    ToolError,
    threaded,
)
from crabtalk.sessions.submission import Submission

__all__ = [
    "SILENT",
    "Access",
    "ApprovalNeeded",
    "Arguments",
    "Audience",
    "CannotStart",
    "Command",
    "CommandContext",
    "CommandFailed",
    "CommandReply",
    "Environment",
    "Erasure",
    "Event",
    "FoundTools",
    "Grant",
    "HarmlessArguments",
    "Host",
    "Interrupted",
    "JobModel",
    "Letter",
    "Option",
    "Output",
    "Plugin",
    "Principal",
    "Question",
    "Refused",
    "Schema",
    "SessionClosed",
    "SessionForked",
    "SessionsDeleted",
    "ShellCommand",
    "Submission",
    "TodoItem",
    "Tool",
    "ToolContext",
    "ToolError",
    "TurnEnded",
    "TurnEnding",
    "TurnFinished",
    "is_silent",
    "threaded",
]
