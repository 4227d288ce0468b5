"""Lines that start with `/` or `!`. The slash commands are in `crabtalk.client.commands`."""

import os
import re
from collections.abc import AsyncGenerator, Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import ClassVar, Protocol

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from rich.console import RenderableType
from rich.text import Text

from crabtalk.client import DaemonError
from crabtalk.client.commands import COMMANDS, Command, all_commands, find_command, listed_in
from crabtalk.client.conversation import CommandError, Conversation, ConversationState, Reply
from crabtalk.client.describe import one_line
from crabtalk.config import invitations
from crabtalk.config.slash import SLASH, closest_command, command_for
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.browser import SessionBrowser
from crabtalk.repl.dialogs import Dialog
from crabtalk.repl.draft import Draft
from crabtalk.repl.markdown import render_markdown
from crabtalk.repl.rewind import RewindDialog
from crabtalk.repl.screen import HangingIndent, Screen, plain
from crabtalk.repl.session import ReplSession

MAX_QR_LINK_BYTES = 1000


class Terminal(Protocol):
    """What commands need of the running REPL."""

    session: ReplSession
    screen: Screen
    draft: Draft

    def open_dialog(self, dialog: Dialog) -> None: ...

    def offer_plan(self, plan: str) -> None: ...

    async def enter_line(self, line: str) -> None: ...

    async def leave(self) -> None: ...


class TerminalConversation(Conversation):
    """The REPL, as a slash command sees it."""

    place = "terminal"
    extra_help: ClassVar[Mapping[str, str]] = {
        "!command": "Run it in your own shell; the agent sees the output",
        "!!command": "The same, with the terminal to itself and unseen",
        "@file": "Send that file with the message",
        "Enter": "Send; while the agent works, steer it",
        "Alt+Enter": "Send as a follow-up, for when this turn has ended",
        "Ctrl+J or \\": "Start a new line",
        "Up, Ctrl+R": "Recall or search what you typed before",
        "Esc": "Cancel the turn; twice on an empty input, rewind",
        "Ctrl+O": "Show all of the last result that was cut",
        "Ctrl+C": "Cancel the turn; again, leave",
        "Ctrl+D": "Leave",
    }

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._session = session = terminal.session
        state = ConversationState(
            session=session.session_id or 0,
            agent=session.agent,
            model=session.model,
            mode=session.mode,
            effort=session.effort,
            folder=session.cwd,
            busy=session.busy,
        )
        super().__init__(session.client, state)

    async def set_model(self, model: str) -> None:
        await self._session.read_settings()
        self._session.model = model
        self._session.meter.window = 0

    async def set_mode(self, mode: str) -> None:
        self._session.mode = mode

    async def set_effort(self, effort: str) -> None:
        self._session.effort = effort

    async def set_folder(self, folder: Path) -> None:
        self._session.cwd = folder

    async def new_session(self) -> None:
        self._session.leave()

    async def open_session(self, session: int) -> Reply:
        await self._session.open(session)
        return Reply()  # Opening it has printed a recap.

    async def cancel(self) -> None:
        await self._session.cancel()

    def browse(self, sessions: Sequence[pb.SessionInfo]) -> bool:
        browser = SessionBrowser(sessions, self._session.open, self._terminal.screen)
        self._terminal.open_dialog(browser)
        return True

    def choose_turn(self, turns: Sequence[pb.TurnInfo]) -> bool:
        self._terminal.open_dialog(RewindDialog(turns, self._terminal.enter_line))
        return True

    def offer_plan(self, plan: str) -> bool:
        self._terminal.offer_plan(plan)
        return True

    async def rewound(self, text: str) -> None:
        self._session.meter.context = (await self.client.session(self.session())).context_tokens
        self._session.todos = pb.TodosEvent()
        self._terminal.draft.recall(text)

    def context_size(self) -> str:
        meter = self._session.meter
        if meter.window:
            return f"{meter.context:,} of {meter.window:,} tokens"
        return f"{meter.context:,} tokens"

    async def compact(self) -> str:
        self._terminal.screen.print(render.note("Summarising the history..."))
        summary = await super().compact()
        self._session.meter.context = 0
        return summary

    async def restart_daemon(self) -> None:
        # A restart waits for the turn, whose approvals could not be answered meanwhile.
        if self.state.busy:
            raise CommandError("A turn is running. Let it finish, or /stop it.")
        await super().restart_daemon()

    async def exit(self) -> None:
        await self._terminal.leave()


class CommandCompleter(Completer):
    """Completes the names of commands and skills, and a command's argument."""

    def __init__(self, session: ReplSession) -> None:
        self._session = session
        self._commands: Mapping[str, Command] = COMMANDS
        self._skills: dict[str, str] = {}

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion]:
        if re.fullmatch(r"/[\w-]*", document.text_before_cursor):
            self._commands = await all_commands(self._session.client)
            self._skills = await skills_of(self._session)
        for completion in self.get_completions(document, event):
            yield completion

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        match = SLASH.fullmatch(document.text_before_cursor)
        if not match:
            return
        name, argument = match.groups()
        if argument is None:
            for known, summary in self._names_starting(name).items():
                yield Completion(f"/{known}", -len(match[0]), display_meta=one_line(summary, 80))
        elif name in self._commands:
            command = self._commands[name]
            choices = self._session.models if command.name == "model" else command.choices
            for choice in choices:
                if argument.lower() in choice.lower():
                    yield Completion(choice, -len(argument), one_line(choice, 80))

    def _names_starting(self, prefix: str) -> dict[str, str]:
        """Each with its summary. A command's second name is offered if its first does not fit."""
        names = {}
        for command in listed_in("terminal", self._commands).values():
            if command.name.startswith(prefix):
                names[command.name] = command.summary
            elif command.chat_name.startswith(prefix):
                names[command.chat_name] = command.summary
        for name, description in self._skills.items():
            if name.startswith(prefix) and name not in self._commands:
                names[name] = description
        return names


async def skills_of(session: ReplSession) -> dict[str, str]:
    """Each skill's command, with its description. Empty if the daemon cannot be asked."""
    try:
        found = await session.client.skills(cwd=session.cwd)
    except DaemonError:
        return {}
    runnable = (skill for skill in found.skills if skill.enabled and not skill.only_for_model)
    return {command_for(skill.name): skill.description for skill in runnable}


def command_in(
    line: str, commands: Mapping[str, Command] = COMMANDS, skills: Collection[str] = ()
) -> tuple[Command, str] | None:
    """The slash command and its argument, or None if the line is a message or names a skill."""
    match = SLASH.fullmatch(line)
    if not match:
        return None
    name = match[1].lower()
    if not name:
        return find_command(f"/help{line[1:]}", commands, "terminal")
    if name in commands:
        return find_command(line, commands, "terminal")
    known = [*commands, *skills]
    if os.path.lexists(f"/{match[1]}") or closest_command(name, known) in skills:
        return None
    similar = [other for other in known if other.startswith(name)]
    similar += get_close_matches(name, known, 1)
    advice = f"Did you mean /{similar[0]}?" if similar else "/help lists them."
    raise CommandError(f"There is no command /{name[:40]}. {advice}")


def render_reply(reply: Reply) -> list[RenderableType]:
    shown: list[RenderableType] = [plain(item) for item in reply.items]
    for label, value in reply.table.items():
        shown.append(HangingIndent(plain(f"  {label:<17} ", "cyan"), plain(value)))
    shown += [render.note(line) for line in reply.text.splitlines()]
    shown += render_markdown(reply.markdown)
    if reply.diff:
        shown += render.patch_rows(reply.diff)
    if reply.link and len(reply.link.encode()) <= MAX_QR_LINK_BYTES:
        shown.append(Text(invitations.qr_text(reply.link)))
    if reply.link not in reply.markdown:
        shown.append(plain(reply.link))
    shown += [render.note(f"File: {path}") for path in reply.files]
    return shown
