"""Slash commands. One that a plug-in brings works in the REPL, in `run` and in every chat app."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from crabtalk.agent.principal import Principal


@dataclass(frozen=True, kw_only=True)
class CommandContext:
    """Who typed a command, where, and what followed its name."""

    argument: str
    principal: Principal
    session: int
    """0 if nothing has been said yet."""
    cwd: Path


@dataclass(frozen=True)
class CommandReply:
    """A command's answer, when that is more than text."""

    text: str
    """Markdown."""
    files: tuple[Path, ...] = ()
    link: str = ""
    """A terminal shows it as a QR code too, and a chat as a button."""
    link_label: str = ""


@dataclass(frozen=True)
class Command:
    """What `/name` does. Only the owner can run it. To refuse, `run` raises `Refused`."""

    name: str
    summary: str
    run: Callable[[CommandContext], Awaitable[str | CommandReply]]
    argument: str = ""
    """How its argument is shown in help, such as `[NAME]`. Empty if it takes none."""
