"""One turn: the loop's harness over a session's log, the gateway and the tools."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from crabllm import (
    Fault,
    GatewayError,
    Message,
    Reasoning,
    Reply,
    Request,
    Text,
    TextDelta,
    ToolCall,
)
from crabtalk.agent.events import Event, Steered, StepEnded, StepRestarted, Stopped, TurnEnded
from crabtalk.agent.feature import CannotStart
from crabtalk.agent.loop import run_loop
from crabtalk.context.prompt import build_head, turn_context
from crabtalk.context.size import used
from crabtalk.runtime.compactor import Compactor
from crabtalk.runtime.failures import explained
from crabtalk.runtime.finishing import Finishing
from crabtalk.runtime.post import Post
from crabtalk.runtime.senses import Senses
from crabtalk.runtime.step import ask_patiently
from crabtalk.runtime.toolbox import Toolbox
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Accepted, Context, Ended, MessageAdded, Note, Step

CANCELLED_NOTE = "[The user cancelled that turn. Do not take it up again unless asked.]"
FAILED_NOTE = "[That turn was given up: {} Do not take it up again unless asked.]"
CANCELLED = Stopped("cancelled", "Cancelled.")
REFUSALS = 3


class RunningTurn:
    def __init__(self, toolbox: Toolbox, session: SessionLog, compactor: Compactor) -> None:
        self.ticket = ticket = toolbox.ticket
        self.toolbox = toolbox
        number, undelivered = ticket.accepted.number, session.transcript.undelivered
        self.steering: list[Accepted] | None = [
            accepted for accepted in undelivered.values() if accepted.steers == number
        ]
        """Messages for the next step. None once it is too late for any."""
        self._session, self._transcript = session, session.transcript
        self._compactor = compactor
        self._finishing = Finishing(ticket, session.transcript)
        self._senses = Senses(ticket, session)
        self._partial: list[str] = []
        self._late: list[Accepted] = []
        self._unheard_answer = session.transcript.turns.final_reply(number)
        """One that was stored just before a crash."""
        self._stopped = CANCELLED
        self._last_word = CANCELLED_NOTE

    @property
    def outcome(self) -> TurnEnded:
        so_far = self._transcript.turns.so_far(self.ticket.accepted.number)
        return replace(
            so_far,
            stop=self._stopped.stop,
            message=self._stopped.message,
            content=self._finishing.json or so_far.content,
            model=so_far.model or self.ticket.accepted.model,
            denied=tuple(self.toolbox.gate.denied[:1000]),
        )

    def give_up(self, why: Stopped) -> None:
        """In place of `play`."""
        self._stopped = why
        if why.stop != "cancelled":
            self._last_word = FAILED_NOTE.format(why.message)

    async def play(self) -> None:
        """Run the loop. However this ends, `finish` must follow."""
        try:
            if not await self._begin():
                return
            most = self.ticket.accepted.max_steps or self.ticket.settings.max_iterations or 1
            async with aclosing(run_loop(self, most, self._steps_behind())) as events:
                async for event in events:
                    if isinstance(event, Stopped):
                        self._stop(event)
                    else:
                        self.ticket.feed.publish(event)
            self._late, self.steering = self.steering or [], None
            outcome, hooks = self.outcome, self.toolbox.hooks
            heard = await hooks.run("turn_end", stop=outcome.stop, content=outcome.content)
            self.toolbox.tell(heard.output)
            if self.ticket.accepted.voice and outcome.stop == "done":
                await self._senses.speak(outcome.content)
        except CannotStart as error:
            self.give_up(Stopped("error", str(error)))
        except Exception as error:
            self._stop(explained(error, self.ticket.setup))

    async def finish(self, post: Post) -> TurnEnded:
        """Leave the log whole: every call answered, and every accepted message in the history."""
        cancelled, accepted = self._stopped.stop == "cancelled", self.ticket.accepted
        unheard = [*self._left_over(), accepted, *self._late, *(self.steering or [])]
        self.steering = None
        try:
            await self.toolbox.workplace.leave(cancelled)
            self.toolbox.pipeline.close_open_calls(cancelled)
            if cancelled and (said := "".join(self._partial)).strip():
                self._session.append(MessageAdded(Message.of("assistant", said)))
            self._deliver([a for a in unheard if a.number in self._transcript.undelivered])
            if self._last_word:
                self.note(self._last_word)
            # Letters first: a crash between the two resumes the turn, and one is posted only once.
            await post.turn_ended(self.ticket, self.outcome)
            stopped, judging = self._stopped, self._finishing.cost_usd
            self._session.append(Ended(accepted.number, stopped.stop, stopped.message, judging))
            await self._session.sync()
        except Exception as error:
            self._stop(explained(error, self.ticket.setup))
        return self.outcome

    async def ask_model(self) -> AsyncGenerator[Event | Reply]:
        if self._unheard_answer:
            reply, self._unheard_answer = self._unheard_answer, None
            yield TextDelta(reply.message.text)
            yield reply
            return
        self.toolbox.gate.withdraw()
        await self._senses.prepare()
        await self._compactor.make_room(self.toolbox)
        for last_try in (False, True):
            self._freeze_head()
            request = self._request()
            try:
                async with aclosing(ask_patiently(self.ticket, request)) as events:
                    async for event in events:
                        if step := self._take_in(event):
                            yield step
                        yield event
                return
            except GatewayError as error:
                if last_try or self._partial:
                    raise
                if error.fault is Fault.OVERFLOW:
                    await self._compactor.make_room(self.toolbox, overflowed=True)
                if self._request() == request and not await self._senses.recover(error):
                    raise

    def overlaps(self, call: ToolCall) -> bool:
        return self.toolbox.pipeline.overlaps(call)

    async def run(self, call: ToolCall) -> str:
        return await self.toolbox.pipeline.run(call)

    def refuse(self, call: ToolCall, reason: str) -> str:
        return self.toolbox.pipeline.refuse(call, reason)

    def note(self, text: str) -> None:
        self._session.append(Note(text))

    async def review(self, answer: str) -> Stopped | None:
        verdict = await self._finishing.review(answer)
        if isinstance(verdict, Stopped):
            return verdict
        self.note(verdict)
        self.toolbox.tell(verdict)
        return None

    def hands_back(self) -> bool:
        return self.toolbox.gate.refusals_running >= REFUSALS

    def take_steering(self) -> bool:
        waiting = self.steering or []
        self._deliver(waiting)
        self.steering = []
        for accepted in waiting:
            self.ticket.feed.publish(Steered(accepted.text))
        return bool(waiting)

    async def _begin(self) -> bool:
        accepted, toolbox = self.ticket.accepted, self.toolbox
        # What a crash left behind comes first: calls with no result, and messages never heard.
        toolbox.pipeline.close_open_calls(cancelled=False)
        if accepted.number not in self._transcript.undelivered:
            toolbox.tell("Going on with a turn that was cut short.")
            return True
        self._deliver(self._left_over())
        self._freeze_head()
        toolbox.tell(toolbox.hooks.warning)
        heard = await toolbox.hooks.run("turn_start", message=accepted.text)
        if heard.blocked:
            self._session.append(MessageAdded(Message("user", ()), accepted.number))
            self._stop(Stopped("error", f"A turn_start hook blocked the message: {heard.output}"))
            return False
        self._session.append(await self._context(heard.output), _said(accepted))
        return True

    async def _context(self, from_hooks: str) -> Context:
        ticket, turn = self.ticket, self.toolbox.turn
        facts = [(await f.context(turn), f.context_drifts) for f in ticket.features if f.context]
        facts.append((from_hooks, True))
        extra = [*(fact for fact, _ in facts), *self._finishing.instructions]
        zone = ticket.setup.config.file.system.timezone
        text = turn_context(ticket.audience, self.toolbox.policy.mode, zone, extra)
        looked_up = [f"\n{fact}" for fact, drifts in facts if fact and drifts]
        starts = (text.rindex(f"{part}\n") for part in looked_up)
        spans = tuple((at, at + len(part)) for at, part in zip(starts, looked_up, strict=True))
        return Context(text, ticket.terms, spans)

    def _steps_behind(self) -> int:
        return self.outcome.steps - bool(self._unheard_answer)

    def _freeze_head(self) -> None:
        """It changes only for another model, a compaction or a reload, so that the cache holds."""
        ticket, transcript, turn = self.ticket, self._transcript, self.toolbox.turn
        setup, model, old = ticket.setup, ticket.accepted.model, transcript.head
        fits = old and (old.model, old.scope) == (model, turn.principal.scope)
        if old and fits and old.at >= setup.loaded_at and not transcript.head_is_due:
            return
        new = build_head(
            setup.home,
            ticket.audience,
            model,
            ticket.features,
            basic_only=setup.config.runs_itself(model),
            prompt=setup.config.prompts.get(ticket.agent),
        )
        if old and new == replace(old, at=new.at):
            transcript.apply(new)
        else:
            self._session.append(new)

    def _request(self) -> Request:
        head, settings = self._transcript.head, self.ticket.settings
        assert head
        return Request(
            model=self.ticket.accepted.model,
            fallback=settings.fallback,
            system=(Text(head.system),),
            tools=head.tools,
            messages=tuple(self._transcript.history),
            reasoning=Reasoning() if settings.thinking else None,
            conversation=f"session-{self.ticket.session}",
        )

    def _take_in(self, event: Event | Reply) -> StepEnded | None:
        if isinstance(event, TextDelta):
            self._partial.append(event.text)
        elif isinstance(event, StepRestarted):
            self._partial.clear()
        if not isinstance(event, Reply):
            return None
        message, transcript = event.message, self._transcript
        step = Step(event.provider, event.model, event.usage, event.cost_usd, event.stop)
        self._session.append(MessageAdded(message, step=step))
        self._partial.clear()
        self.toolbox.pipeline.cost_per_call = (event.cost_usd or 0) / (len(message.calls) or 1)
        return StepEnded(event.model, used(transcript), self.ticket.window, transcript.cost_usd)

    def _left_over(self) -> list[Accepted]:
        undelivered = self._transcript.undelivered
        return [undelivered[n] for n in undelivered if n < self.ticket.accepted.number]

    def _deliver(self, messages: list[Accepted]) -> None:
        if messages:
            self._session.append(*map(_said, messages))

    def _stop(self, stopped: Stopped) -> None:
        self._stopped, self._last_word = stopped, ""


def _said(accepted: Accepted) -> MessageAdded:
    return MessageAdded(Message("user", (Text(accepted.text), *accepted.images)), accepted.number)
