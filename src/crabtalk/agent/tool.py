"""What a tool is, and what it is given."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

from msgspec import Struct, to_builtins

import crabllm
from crabtalk.agent.arguments import parse, schema_of
from crabtalk.agent.principal import Audience, Principal
from crabtalk.agent.seen import FileView, SeenFiles

Kind = Literal[
    "none",
    "read",
    "write",
    "execute",  # in the sandbox
    "escape",  # a command outside it
    "fetch",
    "query",  # a read-only tool of an outside server
    "act",  # any other tool of one
    "schedule",
    "message",
]


class ToolError(Exception):
    """The call failed. The message tells the model what to do next."""


class Interrupted(asyncio.CancelledError):
    """A cancellation that carries what the tool had produced by then."""


class Access(Struct, frozen=True):
    """What a call would do, for the permission stage to judge."""

    kind: Kind = "none"
    target: str = ""
    """An absolute path with its links resolved, a shell command, a URL or a recipient."""
    source: str = ""
    """Set if its result is untrusted content: `web`, or `mcp:` and a server's name."""


class Grant(Struct, frozen=True):
    """A skill's `allowed-tools`, which hold for the rest of the turn."""

    source: Path
    rules: tuple[str, ...]
    asked_for: bool
    """Whether a person named the skill, as against the model choosing it."""


class Command(Protocol):
    """A shell command that has started."""

    @property
    def returncode(self) -> int | None: ...

    async def wait(self, seconds: float) -> int | None:
        """Waits for the shell, not for its output to close: a child may hold that for ever."""

    async def end(self) -> None:
        """End it, with all that it started."""

    async def output(self, more: bool = False) -> str:
        """What it has written since the last time. Unless `more`, later output is discarded."""


class Output(Struct, frozen=True):
    text: str
    diff: str = ""
    """Shown to the person, not to the model."""
    media: tuple[crabllm.Media, ...] = ()


class Option(Struct, frozen=True):
    label: str
    description: str = ""


class Question(Struct, frozen=True):
    question: str
    options: tuple[Option, ...] = ()
    header: str = ""
    multi_select: bool = False


@dataclass(frozen=True, kw_only=True)
class Turn:
    """All that a tool may know about the turn that calls it."""

    session: int
    number: int
    principal: Principal
    audience: Audience
    cwd: Path
    text: str
    """The message that began it."""
    output_dir: Path
    result_limit: int
    may_read: Callable[[Path], bool]
    """For tools that open more files than their arguments name."""
    ask: Callable[[Sequence[Question]], Awaitable[str]]
    shell: Callable[[str, bool], Awaitable[Command]]
    """Start a command; outside the sandbox if the flag is set."""
    taint: Set[str]
    """Where the untrusted content in the session came from."""
    in_context: Callable[[str], bool]
    """Whether the model's prompt already holds this text."""
    redact: Callable[[str], str]
    """The text as the model would be shown it, with its secrets masked."""
    seen_files: SeenFiles
    note_seen: Callable[[FileView], None]
    """Add to `seen_files`, through the session's log."""
    caller: crabllm.Caller
    """For any model call made on its behalf, so that the spend caps and `local_only` hold."""
    keep_todos: Callable[[str], None]
    grant: Callable[[Grant], None]
    tell: Callable[[str], None]
    """Show the person a notice."""
    resolved: dict[str, Path] = field(default_factory=dict)

    def path(self, written: str) -> Path:
        """A path as the model wrote it, made absolute and with its links resolved.

        That is done once for each call, so that the path that was judged is the one used.
        """
        try:
            if written not in self.resolved:
                self.resolved[written] = (self.cwd / Path(written).expanduser()).resolve()
        except (OSError, RuntimeError, ValueError) as error:
            raise ToolError(f"{written!r} is not a usable path ({error}).") from None
        return self.resolved[written]


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    """A tool's arguments. The docstring of a subclass is the tool's description."""

    def access(self, turn: Turn) -> Access:
        return Access()

    def plain(self) -> Any:
        """As hooks see them."""
        return to_builtins(self)

    def preview(self, turn: Turn) -> str:
        """The change that the call would make, as a diff, for whoever must approve it."""
        return ""


A = TypeVar("A", bound=Arguments)


@dataclass(frozen=True)
class Tool(Generic[A]):
    name: str
    arguments: type[A]
    run: Callable[[A, Turn], Awaitable[str | Output]]
    overlaps: bool = False
    """Whether it changes nothing, and so may run beside others like it."""
    basic: bool = False
    """Whether a model with a small window is offered it too."""
    light: bool = False
    """The same, except for the local fallback models, which choose badly among more tools."""
    deferred: bool = False
    """Whether it stays out of the prompt, to be found with `find_tools`."""
    foreign: tuple[crabllm.Tool, Callable[[str], A]] | None = None
    """For a tool that another program defines: its description, and how to read its arguments."""

    def read(self, text: str) -> A:
        """Raises `ValueError`."""
        return self.foreign[1](text) if self.foreign else parse(text, self.arguments)

    @cached_property
    def spec(self) -> crabllm.Tool:
        if self.foreign:
            return self.foreign[0]
        description = " ".join((self.arguments.__doc__ or "").split())
        return crabllm.Tool(self.name, description, schema_of(self.arguments))


def threaded(
    work: Callable[[A, Turn], str | Output],
) -> Callable[[A, Turn], Awaitable[str | Output]]:
    """A tool that blocks, run off the event loop."""
    return lambda call, turn: asyncio.to_thread(work, call, turn)
