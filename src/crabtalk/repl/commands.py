"""What a line that starts with `/` or `!` does."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Protocol

from prompt_toolkit.application import in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from rich.console import RenderableType
from rich.text import Text

from crabllm.config.checking import nearest
from crabtalk.client import DaemonError
from crabtalk.client.describe import one_line, undone
from crabtalk.client.usage import cached_share, grouped, total
from crabtalk.config import invitations
from crabtalk.config.names import MODES
from crabtalk.config.slash import SLASH, command_for, meant
from crabtalk.protocol import pb
from crabtalk.repl import looks
from crabtalk.repl.browser import Browser
from crabtalk.repl.conversation import Conversation
from crabtalk.repl.dialogs import Dialog
from crabtalk.repl.screen import Hanging, Screen, plain

EDITS = {"": "refuse", "--keep-edited": "keep", "--force": "overwrite"}
KEYS = {
    "/SKILL [TEXT]": "Have the agent follow a skill",
    "!command": "Run it yourself, in your own shell",
    "Enter": "Send; while the agent works, steer it",
    "Alt+Enter": "Send as a follow-up, for when this turn has ended",
    "Ctrl+J or \\": "Start a new line",
    "Up, Ctrl+R": "Recall or search what you typed before",
    "Ctrl+C": "Cancel the turn; again, leave",
    "Ctrl+D": "Leave",
}


class Misuse(Exception):
    """The command cannot be carried out as it was typed."""


class Host(Protocol):
    conversation: Conversation
    screen: Screen

    def open_dialog(self, dialog: Dialog) -> None: ...

    async def leave(self) -> None: ...


@dataclass(frozen=True)
class Command:
    run: Callable[[Host, str], Awaitable[None]]
    summary: str
    argument: str = ""
    choices: Callable[[Conversation], Sequence[str]] = lambda _: ()


async def skills_of(conversation: Conversation) -> dict[str, str]:
    """Each skill's command, with its description. None, if the daemon cannot be asked."""
    with suppress(DaemonError):
        found = await conversation.client.skills(cwd=conversation.cwd)
        return {command_for(s.name): s.description for s in found.skills if s.enabled}
    return {}


def command_in(line: str, skills: Collection[str] = ()) -> tuple[Command, str] | None:
    """The command and its argument, or None if the line is a message."""
    if line.startswith("!") and not line.startswith("!["):
        return Command(_shell, ""), line[1:].strip()
    if not (match := SLASH.fullmatch(line)):
        return None
    name, argument = match[1].lower() or "help", (match[2] or "").strip()
    if command := COMMANDS.get(name):
        if argument and not command.argument:
            raise Misuse(f"/{name} takes nothing after it. Start with a space to send a message.")
        return None if name == "goal" and argument else (command, argument)  # The daemon reads it.
    if os.path.lexists(f"/{match[1]}") or meant(name, [*COMMANDS, *skills]) in skills:
        return None
    near = [known for known in (*COMMANDS, *skills) if known.startswith(name)]
    near += get_close_matches(name, [*COMMANDS, *skills], 1)
    advice = f"Did you mean /{near[0]}?" if near else "/help lists them."
    raise Misuse(f"There is no command /{name[:40]}. {advice}")


class Commands(Completer):
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._skills: dict[str, str] = {}

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        if re.fullmatch(r"/[\w-]*", document.text_before_cursor):
            self._skills = await skills_of(self._conversation)
        for completion in self.get_completions(document, event):
            yield completion

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        if not (match := SLASH.fullmatch(document.text_before_cursor)):
            return
        name, argument = match.groups()
        if argument is None:
            about = {known: command.summary for known, command in COMMANDS.items()}
            about |= {k: one_line(text, 80) for k, text in self._skills.items() if k not in about}
            for known in about:
                if known.startswith(name):
                    yield Completion(f"/{known}", -len(match[0]), display_meta=about[known])
        elif name in COMMANDS:
            for choice in COMMANDS[name].choices(self._conversation):
                if argument.lower() in choice.lower():
                    yield Completion(choice, -len(argument), one_line(choice, 80))


async def _help(host: Host, _: str) -> None:
    commands = {f"/{name} {c.argument}": c.summary for name, c in COMMANDS.items()}
    host.screen.print(*_listing(commands), "", *_listing(KEYS))


async def _clear(host: Host, _: str) -> None:
    host.conversation.leave()
    host.screen.print(looks.note("A new session starts here. /resume has the earlier ones."))


async def _resume(host: Host, argument: str) -> None:
    conversation = host.conversation
    if re.fullmatch(r"[0-9]{1,15}", argument):
        await conversation.open(int(argument))
    elif argument:
        raise Misuse("Give a session's number, or nothing to browse them.")
    elif sessions := await conversation.client.sessions():
        host.open_dialog(Browser(sessions, conversation.open, host.screen))
    else:
        host.screen.print(looks.note("There are no sessions yet."))


async def _model(host: Host, name: str) -> None:
    conversation = host.conversation
    await conversation.read_settings()
    if not name:
        return host.screen.print(*_marked(conversation.models, conversation.current_model))
    if name not in conversation.models:
        raise Misuse(f"No provider lists that model. {nearest(name, conversation.models)}")
    conversation.model, conversation.meter.window = name, 0
    return host.screen.print(looks.note(f"Your next turn uses {name}."))


async def _mode(host: Host, name: str) -> None:
    if not name:
        return host.screen.print(*_marked(MODES, host.conversation.current_mode))
    if name not in MODES:
        raise Misuse(f"The mode must be one of: {', '.join(MODES)}.")
    host.conversation.mode = name
    running = " The running turn keeps its mode; /stop ends it." * host.conversation.busy
    return host.screen.print(looks.note(f"Your next turn runs in {name} mode.{running}"))


async def _stop(host: Host, _: str) -> None:
    if not host.conversation.busy:
        host.screen.print(looks.note("No turn is running."))
    await host.conversation.cancel()


async def _usage(host: Host, _: str) -> None:
    conversation, meter = host.conversation, host.conversation.meter
    report = await conversation.client.usage()
    facts = {}
    if conversation.session is not None:
        own = await conversation.client.usage(days=3650, session=conversation.session)
        facts[f"Session {conversation.session}"] = _spent(own.rows)
        facts["Context"] = f"{meter.context:,}{f' of {meter.window:,}' * bool(meter.window)} tokens"
    for column in ("day", "model", "agent", "job"):
        for name, rows in list(grouped(report.rows, column).items())[:7]:
            label = name if column == "day" else f"{column} {name}"
            facts[one_line(label, 60)] = _spent(rows)
    host.screen.print(*_listing(facts) or [looks.note("Nothing has been spent in 30 days.")])


def _spent(rows: Sequence[pb.UsageRow]) -> str:
    all_ = total(rows)
    tokens = (
        f"{all_.prompt_tokens:,} in ({cached_share(all_)} cached), {all_.completion_tokens:,} out"
    )
    return f"{looks.dollars(all_.cost_usd)}, {looks.count(all_.calls, 'call')}, {tokens}"


async def _compact(host: Host, _: str) -> None:
    conversation = host.conversation
    session = _idle_session(conversation)
    host.screen.print(looks.note("Summarising the history..."))
    summary = await conversation.client.compact(session)
    conversation.meter.context = 0
    host.screen.print(plain(summary, "dim"), "", looks.note("The agent goes on from this summary."))


async def _undo(host: Host, option: str) -> None:
    conversation = host.conversation
    if option not in EDITS:
        raise Misuse("/undo takes --keep-edited, --force or nothing.")
    result = await conversation.client.undo(_idle_session(conversation), EDITS[option])
    host.screen.print(*map(looks.note, undone(result, conversation.cwd)))


async def _redo(host: Host, option: str) -> None:
    conversation = host.conversation
    if option not in EDITS:
        raise Misuse("/redo takes --keep-edited, --force or nothing.")
    result = await conversation.client.redo(_idle_session(conversation), EDITS[option])
    host.screen.print(*map(looks.note, undone(result, conversation.cwd, verb="Redid")))


async def _goal(host: Host, _: str) -> None:
    raise Misuse("Say what the goal is: /goal the tests pass")


async def _cowork(host: Host, _: str) -> None:
    if not (link := invitations.cowork_link(host.conversation.client.home)):
        raise Misuse(invitations.NO_TELEGRAM)
    host.screen.print(Text(invitations.qr_text(link)), Text(link), invitations.COWORK_ADVICE)


def _idle_session(conversation: Conversation) -> int:
    if conversation.session is None:
        raise Misuse("Nothing has been sent in this session.")
    if conversation.busy:
        raise Misuse("A turn is running. Let it finish, or /stop it.")
    return conversation.session


async def _exit(host: Host, _: str) -> None:
    await host.leave()


async def _shell(host: Host, command: str) -> None:
    if not command:
        raise Misuse("Put a command after the !, as in: !git status")
    async with in_terminal():
        host.screen.flush()
        try:
            shell = os.environ.get("SHELL") or "/bin/sh"
            status = await (await asyncio.create_subprocess_exec(shell, "-c", command)).wait()
        except (OSError, ValueError) as error:
            raise Misuse(f"The shell could not be run: {error}. Check $SHELL.") from None
        host.screen.after_program()
    if status:
        how = f"Exit code {status}." if status > 0 else f"Ended by signal {-status}."
        host.screen.print(looks.warning(how))


def _listing(entries: dict[str, str]) -> list[RenderableType]:
    return [Hanging(Text(f"  {key:<17} ", "cyan"), Text(value)) for key, value in entries.items()]


def _marked(names: Sequence[str], current: str) -> list[RenderableType]:
    return [Text(f"{'▸' if name == current else ' '} {one_line(name, 200)}") for name in names]


COMMANDS = {
    "help": Command(_help, "Show the commands and keys"),
    "clear": Command(_clear, "Start a new session"),
    "resume": Command(_resume, "Browse the sessions, or go on with one", "[ID]"),
    "model": Command(_model, "List the models, or change to one", "[NAME]", lambda c: c.models),
    "mode": Command(_mode, "Show or change what runs without asking", "[MODE]", lambda _: MODES),
    "usage": Command(_usage, "Show tokens and cost: this session, and the last 30 days"),
    "compact": Command(_compact, "Summarise the history now"),
    "undo": Command(
        _undo,
        "Put back the files that the last turn changed",
        "[--force]",
        lambda _: list(EDITS)[1:],
    ),
    "redo": Command(_redo, "Take back the last undo", "[--force]", lambda _: list(EDITS)[1:]),
    "goal": Command(_goal, "Keep the agent working until this is met", "TEXT"),
    "cowork": Command(_cowork, "Open a Telegram group to all its members"),
    "stop": Command(_stop, "Cancel the running turn and those that wait"),
    "exit": Command(_exit, "Leave; a running turn goes on"),
}
