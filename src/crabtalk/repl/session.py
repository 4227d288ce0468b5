"""The open session: sends what is typed, and follows the turns that come of it."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from crabllm.config.checking import nearest
from crabtalk.client import Client, DaemonError, TurnStream
from crabtalk.client.conversation import Prompt
from crabtalk.client.describe import one_line
from crabtalk.client.prompt_commands import is_plan_command
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.cut_results import CutResults
from crabtalk.repl.files import files_named
from crabtalk.repl.recap import recap
from crabtalk.repl.screen import Screen
from crabtalk.repl.turn import TurnView


@dataclass(eq=False)
class Message:
    """A message that the user entered."""

    text: str
    shown: str
    """With large pastes folded."""
    state: str = "sending"
    """Then `steering` or `queued`, until the model receives it."""
    pastes: tuple[str, ...] = ()
    prompt: Prompt | None = None
    """What is sent in place of `text`, if that is a command such as `/review`."""


@dataclass(frozen=True)
class Choices:
    """What was chosen on the command line. Each is empty for the configured one."""

    agent: str
    model: str
    mode: str
    effort: str


@dataclass
class UsageMeter:
    """The figures in the status line: context tokens, the model's window, and dollars spent."""

    context: int = 0
    window: int = 0
    cost: float = 0.0


class ReplSession:
    """The session that the REPL has open, with the turns that it is following."""

    def __init__(
        self, client: Client, screen: Screen, choices: Choices, on_plan: Callable[[str], None]
    ) -> None:
        self.client = client
        self._screen = screen
        self._on_plan = on_plan
        self._from_command_line = choices
        self.agent = choices.agent or DEFAULT_AGENT
        self.model = choices.model
        self.mode = choices.mode
        self.effort = choices.effort
        self.cwd = Path.cwd()
        self.session_id: int | None = None
        self.meter = UsageMeter()
        self.models: list[str] = []
        self.pending: list[Message] = []
        self.view: TurnView | None = None
        self.todos = pb.TodosEvent()
        self.cut_results = CutResults()
        self.commands_run: list[str] = []
        """Accounts of the user's own shell commands, which go with the next message."""
        self.cancelling = False
        self._default_model = self._default_mode = ""
        self._turns: deque[tuple[TurnStream, Message | None]] = deque()
        self._follower: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()

    @property
    def busy(self) -> bool:
        return bool(self._turns)

    @property
    def current_model(self) -> str:
        return self.model or self._default_model

    @property
    def current_mode(self) -> str:
        return self.mode or self._default_mode

    async def read_settings(self) -> None:
        agents = {agent.name: agent.model for agent in await self.client.agents()}
        if self.agent not in agents:
            advice = nearest(self.agent, list(agents))
            raise DaemonError(404, f"There is no agent {self.agent[:80]!r}. {advice}")
        self._default_model = agents[self.agent]
        self._default_mode = await self.client.default_mode()
        listed = {model.name for model in await self.client.models() if model.enabled}
        self.models = sorted(name for name in listed if "*" not in name)

    async def open_latest(self) -> None:
        latest = await self.client.latest_session(self.agent, self.cwd)
        if latest:
            await self.open(latest.id)

    async def open(self, session_id: int) -> None:
        detail = await self.client.session(session_id)
        self.leave()
        self.session_id = session_id
        self.agent = detail.info.agent
        self.meter = UsageMeter(context=detail.context_tokens, cost=detail.info.cost_usd)
        self._screen.print(*recap(detail, self.cwd))
        self._take_over_choices(detail)
        if detail.info.active:
            self._turns.append((await self.client.attach(session_id), None))
            self._wake.set()
        await self.read_settings()

    def leave(self) -> None:
        """Let go of the session. Its turns go on in the daemon."""
        if self._follower:
            self._follower.cancel()
        if self.view:
            self.view.end_text()
        if self.busy and not self.cancelling:
            advice = "`crabtalk` or /resume takes it up again."
            going_on = f"The turn goes on in session {self.session_id}. {advice}"
            self._screen.print("", render.note(going_on))
        self._drop_turns()
        self.session_id = None
        self.meter = UsageMeter()
        self.pending = []
        self.todos = pb.TodosEvent()
        self.commands_run = []

    async def send(self, message: Message, steer: bool) -> None:
        self.pending.append(message)
        if message.prompt or message.text.startswith("/goal "):  # It needs a turn of its own.
            steer = False
        files = files_named(message.shown, message.pastes, self.cwd)
        try:
            try:
                await self._submit(message, steer, files)
            except DaemonError as error:
                if not files or error.code not in (413, 415):
                    raise
                self._screen.print(render.warning(f"Nothing is attached: {error}"))
                await self._submit(message, steer, [])
        except DaemonError:
            with suppress(ValueError):
                self.pending.remove(message)
            raise

    async def cancel(self) -> None:
        if self.session_id and self.busy:
            self.cancelling = True
            await self.client.cancel(self.session_id)

    async def follow(self) -> None:
        """Runs for as long as the REPL does."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            async with asyncio.TaskGroup() as tasks:
                self._follower = tasks.create_task(self._follow_turns())

    def _take_over_choices(self, detail: pb.SessionDetail) -> None:
        """Those that were made in the browser. What the command line names is kept."""
        given, taken = self._from_command_line, []
        if detail.model and not given.model:
            self.model = detail.model
            taken.append(f"the model {one_line(detail.model, 80)}")
        if detail.mode and not given.mode:
            self.mode = detail.mode
            taken.append(f"{detail.mode} mode")
        if detail.effort and not given.effort:
            self.effort = detail.effort
            taken.append(f"{detail.effort} effort")
        if taken:
            self._screen.print(render.note(f"As in the browser: {', '.join(taken)}."), "")

    async def _submit(self, message: Message, steer: bool, files: list[Path]) -> None:
        with _as_files(self.commands_run) as accounts:
            if not (steer and await self._steer(message, [*files, *accounts])):
                await self._start_turn(message, [*files, *accounts])
        self.commands_run = []
        if files:
            names = one_line(", ".join(path.name for path in files), 300)
            self._screen.print(render.note(f"Attached: {names}"))

    async def _steer(self, message: Message, files: list[Path]) -> bool:
        if not (self.session_id and self.busy):
            return False
        if not await self.client.steer(self.session_id, message.text, files=files):
            return False
        message.state = "steering"
        if not self.busy:
            self._show_undelivered("steering")
        return True

    async def _start_turn(self, message: Message, files: list[Path]) -> None:
        prompt = message.prompt or Prompt(message.text)
        stream = await self.client.stream(
            prompt.text,
            agent=self.agent,
            session=self.session_id,
            cwd=self.cwd,
            model=self.model,
            mode=prompt.mode or self.mode,
            effort=self.effort,
            typed=message.text if message.prompt else "",
            attended=True,
            files=files,
        )
        self.session_id = stream.session
        self.cancelling = False
        message.state = "queued"
        if not self.model:
            self._default_model = stream.model
        self._turns.append((stream, message))
        self._wake.set()

    async def _follow_turns(self) -> None:
        latest = 0
        try:
            while self._turns:
                if self._turns[0][0].queued:
                    await self._follow_foreign_turn(latest)
                stream, message = self._turns[0]
                if message:
                    self._show_delivered(message)
                await self._show(stream)
                self._turns.popleft()
                latest = stream.turn
                if not self._turns or (stream.end and stream.end.stop != "done"):
                    self._show_undelivered("steering")
                if message and _is_planning(message) and not self._turns:
                    self._offer_plan(stream)
                if not (message or self._turns or self.cancelling):
                    await self._follow_foreign_turn(latest)
        except DaemonError as error:
            if self.view:
                self.view.end_text()
            advice = "What you sent is saved, and goes on when the daemon next starts."
            self._screen.print("", render.failure(f"{error} {advice}"), "")
            self._show_undelivered("steering", "queued")
        self._drop_turns()

    def _offer_plan(self, stream: TurnStream) -> None:
        if stream.end and stream.end.stop == "done" and stream.end.content.strip():
            self._on_plan(stream.end.content)

    async def _follow_foreign_turn(self, latest: int) -> None:
        """Put first a turn that was sent from elsewhere: it may have a question for us."""
        assert self.session_id
        stream = await self.client.attach(self.session_id)
        if stream.turn <= latest or (self._turns and stream.turn >= self._turns[0][0].turn):
            stream.close()
            return
        self._turns.appendleft((stream, None))
        self._screen.print(*render.user_message(one_line(stream.text, 400)))

    async def _show(self, stream: TurnStream) -> None:
        self.view = view = TurnView(self._screen, self.cut_results)
        async for event in stream:
            view.show(event)
            match event:
                case pb.StepEndEvent():
                    self.meter.context = event.context_tokens
                    self.meter.window = event.context_window
                    self.meter.cost = event.session_cost_usd
                case pb.TodosEvent():
                    self.todos = event
                case pb.SteeredEvent():
                    text = event.content.partition("\n\n<attachment ")[0]
                    ours = (m for m in self.pending if m.state != "queued" and m.text == text)
                    self._show_delivered(
                        next(ours, Message(event.content, one_line(event.content, 400)))
                    )
        self.view = None

    def _show_delivered(self, message: Message) -> None:
        with suppress(ValueError):
            self.pending.remove(message)
        self._screen.print(*render.user_message(message.shown))

    def _show_undelivered(self, *states: str) -> None:
        undelivered = [message for message in self.pending if message.state in states]
        if undelivered:
            for message in undelivered:
                self._show_delivered(message)
            self._screen.print(render.note("Saved; the agent reads it with your next message."), "")

    def _drop_turns(self) -> None:
        while self._turns:
            self._turns.pop()[0].close()
        self.view = None
        self.cancelling = False
        self._screen.refresh()


def _is_planning(message: Message) -> bool:
    """A project's own `/plan` skill runs in the ordinary mode, and ends in no such plan."""
    return bool(message.prompt and message.prompt.mode == "plan" and is_plan_command(message.text))


@contextmanager
def _as_files(commands_run: list[str]) -> Iterator[list[Path]]:
    """As an attachment, their output has its secrets masked, and is erased with the session."""
    if not commands_run:
        yield []
        return
    with TemporaryDirectory() as folder:
        path = Path(folder, "commands-that-the-user-ran.txt")
        path.write_text("\n\n".join(commands_run), encoding="utf-8", errors="replace")
        yield [path]
