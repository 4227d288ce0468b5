"""The REPL: its keys, its focus, and what happens to a line that is entered."""

import asyncio
import time
from contextlib import aclosing, suppress
from functools import partial

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition, has_focus, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from rich.text import Text

from crabtalk import __version__
from crabtalk.client import Client, DaemonError
from crabtalk.client.commands import commands_for, run_command
from crabtalk.client.conversation import CommandError
from crabtalk.client.describe import one_line
from crabtalk.config.home import Home
from crabtalk.config.slash import parse_slash
from crabtalk.repl import render
from crabtalk.repl.browser import SessionBrowser
from crabtalk.repl.commands import (
    CommandCompleter,
    TerminalConversation,
    command_in,
    render_reply,
    run_in_shell,
    shell_command_in,
    skills_of,
)
from crabtalk.repl.dialogs import Action, ApprovalDialog, Dialog, QuestionsDialog
from crabtalk.repl.draft import Draft
from crabtalk.repl.layout import application
from crabtalk.repl.markdown import render_markdown
from crabtalk.repl.screen import Screen
from crabtalk.repl.session import Message, ReplSession

TICK_S = 0.1
KEYBOARD_IDLE_S = 0.6
"""For how long no key must be pressed before a question takes the keyboard."""
MAX_QUEUED_ACTIONS = 256
RECONNECT_DELAY_S = 3
CURSOR_STEPS = {"up": -1, "down": 1, "pageup": -10, "pagedown": 10}


async def converse(client: Client, *, agent: str, model: str, mode: str) -> None:
    """Run the REPL. An empty `agent`, `model` or `mode` means the configured one."""
    await Repl(client, agent=agent, model=model, mode=mode).run()


class Repl:
    """The terminal application, which joins the input, the dialogs and the open session."""

    def __init__(self, client: Client, *, agent: str, model: str, mode: str) -> None:
        self.screen = Screen()
        self.session = ReplSession(client, self.screen, agent, model, mode)
        self.draft = Draft(client.home.history, CommandCompleter(self.session), self._warn)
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
        self._app = application(self, _key_bindings(self))
        self._app.key_processor.before_key_press += self._key_pressed
        self.draft.buffer.on_text_changed += self._draft_edited
        self.screen.serve(self._app)

    async def run(self) -> None:
        session = self.session
        await session.read_settings()
        place = one_line(f"{session.agent} in {render.folder(session.cwd)}", 300)
        self.screen.print(Text.assemble((f"crabtalk {__version__}", "bold"), f" · {place}"))
        self.screen.print(Text("/help shows the commands and keys.", "dim"), "")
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
        if message.text.strip() and not self.enqueue(partial(self._handle_input, message, steer)):
            self.draft.restore(message)

    def interrupt(self) -> None:
        """Ctrl+C closes the browser, cancels the turn or clears the input. A second one leaves."""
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
            except DaemonError as error:
                self.screen.print("", render.failure(str(error)), "")
            self.screen.refresh()

    async def _handle_input(self, message: Message, steer: bool) -> None:
        try:
            await self._run_or_send(message, steer)
        except CommandError as error:
            self.screen.print(render.failure(str(error)), "")

    async def _run_or_send(self, message: Message, steer: bool) -> None:
        # The text as shown decides, so that a folded paste is never taken for a command.
        if shell_command_in(message.shown) is not None:
            self.screen.print(*render.user_message(message.shown))
            await run_in_shell(message.text[1:].strip(), self.session.cwd, self.screen)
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
        self.screen.print(*render.user_message(message.shown))
        reply = await run_command(TerminalConversation(self), *found)
        self.screen.print(*render_reply(reply), "")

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


def _key_bindings(repl: Repl) -> KeyBindings:
    """The keys, besides the usual ones for editing a line."""
    keys = KeyBindings()
    draft = repl.draft.buffer
    reply = repl.reply
    typing = has_focus(draft)
    answering = has_focus(reply)

    @keys.add("enter", filter=typing)
    def send(event: KeyPressEvent) -> None:
        if draft.document.is_cursor_at_the_end_of_line and draft.document.current_line[-1:] == "\\":
            draft.delete_before_cursor()
            draft.insert_text("\n")
        else:
            repl.submit(steer=True)

    @keys.add("escape", "enter", filter=typing)
    def follow_up(event: KeyPressEvent) -> None:
        repl.submit(steer=False)

    @keys.add("c-j", filter=typing)
    def new_line(event: KeyPressEvent) -> None:
        draft.insert_text("\n")

    @keys.add(Keys.BracketedPaste, filter=typing)
    def paste(event: KeyPressEvent) -> None:
        repl.draft.paste(event.data)

    @keys.add("c-c", filter=~is_searching)
    def interrupt(event: KeyPressEvent) -> None:
        repl.interrupt()

    @keys.add("c-d", filter=Condition(lambda: not (draft.text or reply.text)))
    def leave(event: KeyPressEvent) -> None:
        repl.ask_to_leave()

    @keys.add("c-z")
    def suspend(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    @keys.add("tab", filter=typing & Condition(lambda: repl.dialog is not None))
    def turn_to_question(event: KeyPressEvent) -> None:
        repl.set_focus(to_dialog=True)

    @keys.add("enter", filter=answering)
    def answer(event: KeyPressEvent) -> None:
        assert repl.dialog
        if action := repl.dialog.enter(reply.text.strip()):
            repl.close_dialog(action)
        elif not isinstance(repl.dialog, SessionBrowser):
            reply.reset()

    @keys.add("escape", filter=answering)
    def dismiss(event: KeyPressEvent) -> None:
        assert repl.dialog
        action = repl.dialog.escape()
        if action or isinstance(repl.dialog, SessionBrowser):
            repl.close_dialog(action)

    @keys.add(" ", filter=answering & Condition(lambda: not reply.text))
    def toggle(event: KeyPressEvent) -> None:
        assert repl.dialog
        repl.dialog.toggle()

    def move(event: KeyPressEvent) -> None:
        assert repl.dialog
        repl.dialog.move(CURSOR_STEPS[Keys(event.key_sequence[0].key).value], reply.text)

    for key in CURSOR_STEPS:
        keys.add(key, filter=answering)(move)
    return keys
