"""The REPL: its keys, its focus, and what happens to a line that is entered."""

import asyncio
import time
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import merge_completers
from rich.text import Text

from crabtalk import __version__
from crabtalk.client import Client, DaemonError
from crabtalk.client.commands import commands_for, run_command
from crabtalk.client.conversation import CommandError
from crabtalk.client.describe import one_line
from crabtalk.config.home import Home
from crabtalk.config.slash import parse_slash
from crabtalk.repl import render
from crabtalk.repl.commands import (
    CommandCompleter,
    TerminalConversation,
    command_in,
    render_reply,
    skills_of,
)
from crabtalk.repl.dialogs import Action, ApprovalDialog, Dialog, QuestionsDialog
from crabtalk.repl.draft import Draft
from crabtalk.repl.keys import key_bindings
from crabtalk.repl.layout import application
from crabtalk.repl.markdown import render_markdown
from crabtalk.repl.mentions import FileCompleter
from crabtalk.repl.plan import PlanDialog, edit_in_editor
from crabtalk.repl.screen import Screen
from crabtalk.repl.session import Choices, Message, ReplSession
from crabtalk.repl.shell import run_in_shell, shell_command_in

TICK_S = 0.1
KEYBOARD_IDLE_S = 0.6
"""For how long no key must be pressed before a question takes the keyboard."""
MAX_QUEUED_ACTIONS = 256
RECONNECT_DELAY_S = 3
MAX_COMMANDS_RUN = 20


async def converse(client: Client, choices: Choices, resume: bool) -> None:
    """Run the REPL. With `resume`, it goes on with the folder's latest session."""
    await Repl(client, choices).run(resume)


class Repl:
    """The terminal application, which joins the input, the dialogs and the open session."""

    def __init__(self, client: Client, choices: Choices) -> None:
        self.screen = Screen()
        self.session = ReplSession(client, self.screen, choices, self.offer_plan)
        completers = [CommandCompleter(self.session), FileCompleter(lambda: self.session.cwd)]
        self.draft = Draft(client.home.history, merge_completers(completers), self._warn)
        self.reply = Buffer(multiline=False, on_text_changed=self._reply_edited)
        self.dialog: Dialog | None = None
        self.answering = False
        """Whether the dialog has the keyboard."""
        self.interrupted = False
        """Whether Ctrl+C was pressed, and nothing has been typed since."""
        self._question = ""
        self._quiet_since = 0.0
        self._leaving = False
        self._actions: asyncio.Queue[Action] = asyncio.Queue(MAX_QUEUED_ACTIONS)
        self._app = application(self, key_bindings(self))
        self._app.key_processor.before_key_press += self._key_pressed
        self.draft.buffer.on_text_changed += self._draft_edited
        self.screen.serve(self._app)

    async def run(self, resume: bool) -> None:
        session = self.session
        await session.read_settings()
        place = one_line(f"{session.agent} in {render.folder(session.cwd)}", 300)
        self.screen.print(Text.assemble((f"crabtalk {__version__}", "bold"), f" · {place}"))
        self.screen.print(Text("/help shows the commands and keys.", "dim"), "")
        if resume:
            self.enqueue(session.open_latest)
        async with asyncio.TaskGroup() as group:
            show_outbox = partial(_show_outbox, session.client.home, self.screen)
            work = (self._work, self._tick, session.follow, show_outbox)
            tasks = [group.create_task(each()) for each in work]
            try:
                await self._app.run_async()
            except EOFError:
                return  # The terminal is gone.
            finally:
                for task in tasks:
                    task.cancel()
            self.draft.take()
            session.leave()
            self.screen.flush()

    def enqueue(self, action: Action) -> bool:
        """Actions run one at a time, so that messages reach the daemon in the order typed."""
        if self._actions.full():
            return False
        self._actions.put_nowait(action)
        return True

    def submit(self, steer: bool) -> None:
        message = self.draft.take()
        self.interrupted = False
        if self.dialog and self.dialog.is_optional and message.text.strip():
            self.close_dialog()
        if message.text.strip() and not self.enqueue(partial(self._handle_input, message, steer)):
            self.draft.restore(message)

    def interrupt(self) -> None:
        """Ctrl+C closes a list, cancels the turn or clears the input. A second one leaves."""
        if self.dialog and not self._question:
            self.close_dialog()
        elif self.interrupted:
            self.ask_to_leave()
        elif self.session.busy or self.session.pending:
            self.enqueue(self.session.cancel)
            self.interrupted = True
        else:
            cleared = self.draft.take()
            self.interrupted = not cleared.shown

    def escape(self, twice: bool) -> None:
        """Esc cancels the turn. With none running and nothing typed, two of them rewind."""
        if self.session.busy or self.session.pending:
            self.enqueue(self.session.cancel)
        elif self.dialog:
            self.close_dialog()
        elif twice and not self.draft.buffer.text:
            self.enqueue(partial(self.enter_line, "/rewind"))

    async def enter_line(self, line: str) -> None:
        await self._handle_input(Message(line, line), steer=False)

    def offer_plan(self, plan: str) -> None:
        """As with a question, the dialog takes the keyboard only once nothing is being typed."""
        self.dialog = PlanDialog(self.enter_line, partial(self._edit_plan, plan))
        self._question = ""
        self._quiet_since = time.monotonic()
        self.screen.ring()

    def ask_to_leave(self) -> None:
        """What was typed is sent first, unless this is the second time of asking."""
        if self._leaving or not self.enqueue(self.leave):
            self._exit()
        self._leaving = True

    async def leave(self) -> None:
        self._exit()

    def open_dialog(self, dialog: Dialog) -> None:
        self.dialog = dialog
        self._question = ""
        self.set_focus(to_dialog=True)

    def close_dialog(self, action: Action | None = None) -> None:
        if action and self.session.view:
            self.session.view.questions.pop(self._question, None)
        self.dialog = None
        self._question = ""
        self.reply.reset()
        self.set_focus(to_dialog=False)
        if action:
            self.enqueue(action)

    def set_focus(self, to_dialog: bool) -> None:
        self.answering = to_dialog
        self._app.layout.focus(self.reply if to_dialog else self.draft.buffer)
        self.screen.refresh()

    async def _work(self) -> None:
        while True:
            action = await self._actions.get()
            try:
                await action()
            except (CommandError, DaemonError) as error:
                self.screen.print("", render.failure(str(error)), "")
            self.screen.refresh()

    async def _handle_input(self, message: Message, steer: bool) -> None:
        # The text as shown decides, so that a folded paste is never taken for a command.
        if shell_command_in(message.shown) is not None:
            self.screen.print(*render.user_message(message.shown))
            if account := await run_in_shell(message.text, self.session.cwd, self.screen):
                self.session.commands_run = [*self.session.commands_run, account][
                    -MAX_COMMANDS_RUN:
                ]
            self.screen.print("")
            return
        name, _ = parse_slash(message.shown)
        commands = await commands_for(message.shown, self.session.client)
        may_be_skill = bool(name) and name not in commands
        skills = await skills_of(self.session) if may_be_skill else {}
        found = None
        if command_in(message.shown, commands, skills):
            found = command_in(message.text, commands, skills)
        if found is None:
            await self._send(message, steer and not may_be_skill)  # A skill starts a turn.
            return
        if not found[0].starts_turn:  # A message is shown when its turn begins.
            self.screen.print(*render.user_message(message.shown))
        reply = await run_command(TerminalConversation(self), *found)
        self.screen.print(*render_reply(reply), "")
        if reply.prompt:
            await self._send(replace(message, prompt=reply.prompt), steer=False)

    async def _edit_plan(self, plan: str) -> None:
        edited = await edit_in_editor(plan)
        self.draft.recall(edited if edited != plan.strip() else "", command="/execute")
        self.screen.print(render.note("Enter carries out the plan as you have left it."), "")

    async def _send(self, message: Message, steer: bool) -> None:
        try:
            await self.session.send(message, steer)
        except DaemonError as error:
            self.draft.restore(message)
            self.screen.print("", render.failure(f"Not sent. {error}"), "")

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            self._sync_dialog()
            if self.session.busy or self.session.pending:
                self.screen.refresh()

    def _sync_dialog(self) -> None:
        session = self.session
        view = self.session.view
        now = time.monotonic()
        if self._question and not (view and self._question in view.questions):
            self.draft.restore(Message(self.reply.text, self.reply.text))
            self.close_dialog()
        elif self.dialog:
            idle = not self.draft.buffer.text and now - self._quiet_since > KEYBOARD_IDLE_S
            if idle and not self.answering and not self._app.layout.is_searching:
                self.set_focus(to_dialog=True)
        # Wait for the stream to pause: in a replay, an old question is followed by its answer.
        elif view and view.questions and session.session_id and now - view.last_event > TICK_S:
            self._question, event = next(iter(view.questions.items()))
            kind = ApprovalDialog if event.HasField("approval") else QuestionsDialog
            self.dialog = kind(event, session.client, session.session_id, self.screen)
            if event.approval.diff:
                view.previewed.add(event.approval.diff)
            self._quiet_since = now
            self.screen.ring()

    def _key_pressed(self, _: object) -> None:
        self._quiet_since = time.monotonic()

    def _draft_edited(self, _: Buffer) -> None:
        self.interrupted = False

    def _reply_edited(self, _: Buffer) -> None:
        if self.dialog:
            self.dialog.edited()

    def _warn(self, text: str) -> None:
        self.screen.print(render.warning(text))

    def _exit(self) -> None:
        if not self._app.is_done:
            self._app.exit()


async def _show_outbox(home: Home, screen: Screen) -> None:
    """Print the messages for the owner, such as a job's result, as they come."""
    outbox = Client(home.root, start=False).outbox  # A daemon that was stopped stays stopped.
    while True:
        with suppress(DaemonError):
            async with aclosing(outbox.watch("owner")) as messages:
                async for message in messages:
                    source = f" from session {message.session}" if message.session else ""
                    body = render_markdown(message.text)
                    screen.print("", render.note(f"Message{source}:"), *body, "")
                    await outbox.confirm(message.id)
        await asyncio.sleep(RECONNECT_DELAY_S)
