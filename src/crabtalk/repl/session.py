"""The open session: sends what is typed, and follows the turns that come of it."""

import asyncio
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from crabllm.config.checking import nearest
from crabtalk.client import Client, DaemonError, TurnStream
from crabtalk.client.describe import one_line
from crabtalk.config.names import DEFAULT_AGENT
from crabtalk.protocol import pb
from crabtalk.repl import render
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


@dataclass
class UsageMeter:
    """The figures in the status line: context tokens, the model's window, and dollars spent."""

    context: int = 0
    window: int = 0
    cost: float = 0.0


class ReplSession:
    """The session that the REPL has open, with the turns that it is following."""

    def __init__(self, client: Client, screen: Screen, agent: str, model: str, mode: str) -> None:
        self.client = client
        self._screen = screen
        self.agent = agent or DEFAULT_AGENT
        self.model = model
        self.mode = mode
        self.cwd = Path.cwd()
        self.session_id: int | None = None
        self.meter = UsageMeter()
        self.models: list[str] = []
        self.pending: list[Message] = []
        self.view: TurnView | None = None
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

    async def send(self, message: Message, steer: bool) -> None:
        self.pending.append(message)
        if message.text.startswith("/goal "):  # A goal needs a turn of its own.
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

    async def _submit(self, message: Message, steer: bool, files: list[Path]) -> None:
        if not (steer and await self._steer(message, files)):
            await self._start_turn(message, files)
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
        stream = await self.client.stream(
            message.text,
            agent=self.agent,
            session=self.session_id,
            cwd=self.cwd,
            model=self.model,
            mode=self.mode,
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
                if not (message or self._turns or self.cancelling):
                    await self._follow_foreign_turn(latest)
        except DaemonError as error:
            if self.view:
                self.view.end_text()
            advice = "What you sent is saved, and goes on when the daemon next starts."
            self._screen.print("", render.failure(f"{error} {advice}"), "")
            self._show_undelivered("steering", "queued")
        self._drop_turns()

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
        self.view = view = TurnView(self._screen)
        async for event in stream:
            view.show(event)
            match event:
                case pb.StepEndEvent():
                    self.meter.context = event.context_tokens
                    self.meter.window = event.context_window
                    self.meter.cost = event.session_cost_usd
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
