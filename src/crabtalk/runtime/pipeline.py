"""The one way by which a tool call runs.

Validate, hooks, decide, approve, checkpoint, run, cap the output, log.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from crabllm import Message, Text, ToolCall, ToolResult
from crabllm.dialects.history import UNANSWERED
from crabtalk.agent.deferred import unwrapped
from crabtalk.agent.events import ToolFinished
from crabtalk.agent.tool import Interrupted, Output, Tool, ToolError, Turn
from crabtalk.guard.audit import KEPT_OF_TEXT, Row
from crabtalk.runtime.attachments import EXPIRED, has_expired
from crabtalk.runtime.gate import MAX_DIFF, Gate, Intent
from crabtalk.runtime.hooks import Hooks
from crabtalk.runtime.ticket import Ticket
from crabtalk.runtime.workplace import Workplace
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Decided, MessageAdded, Tainted, ToolStarted, now
from crabtalk.sessions.spool import capped
from crabtalk.sessions.transcript import links_in

CANCELLED = "Cancelled by the user while it ran; it may have had part of its effect."
log = logging.getLogger(__name__)


@dataclass
class Passage:
    """One call on its way."""

    call: ToolCall
    row: Row
    has_started: bool = False
    started: float = field(default_factory=time.monotonic)


class Pipeline:
    """Serves one turn. Every call that enters gets exactly one result."""

    def __init__(
        self,
        ticket: Ticket,
        session: SessionLog,
        turn: Turn,
        workplace: Workplace,
        gate: Gate,
        hooks: Hooks,
    ) -> None:
        self._ticket, self._session, self._turn = ticket, session, turn
        self._workplace, self._gate, self._hooks = workplace, gate, hooks
        self._tools = dict(ticket.tools)
        self._redact = ticket.setup.secrets.redact
        self._under_way: dict[ToolCall, Passage] = {}
        self.cost_per_call = 0.0

    def overlaps(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].overlaps

    async def run(self, call: ToolCall) -> str:
        passage = self._under_way[call] = self._passage(call)
        output, failed = await self._perform(passage)
        return self._finish(passage, output, failed)

    async def run_aside(self, call: ToolCall) -> tuple[str, bool]:
        """A call of the runtime's own, and no part of the conversation: its text, and if it ran."""
        passage = self._passage(call)
        output, failed = await self._perform(passage)
        self._audit(passage, output, failed)
        return output.text, passage.row.outcome != "not run"

    async def validate(self, call: ToolCall) -> Intent:
        """Raises `ToolError`."""
        await self._look_up(call)
        return self._intent(call)

    async def tool_named(self, name: str) -> Tool[Any] | None:
        with suppress(ToolError):
            await self._look_up(ToolCall("", name, "{}"))
        return self._tools.get(name)

    async def _perform(self, passage: Passage) -> tuple[Output, bool]:
        try:
            intent = await self._admit(passage)
        except (ToolError, OSError) as error:
            passage.row.outcome = "not run"
            return Output(self._fitted(str(error))), True
        tool = self._tools[intent.call.name]
        await self._ticket.setup.guard.audit.begin(passage.row)
        self._session.append(ToolStarted(passage.call.id))
        passage.has_started = True
        if not tool.overlaps:
            await self._session.sync()
        passage.started = time.monotonic()
        try:
            output, failed = await _invoke(tool, intent)
        except Interrupted as interruption:
            text = self._fitted(f"{interruption}\n[{CANCELLED}]".lstrip())
            self._finish(passage, Output(text), True)
            raise asyncio.CancelledError from None
        await self._workplace.after_call(intent.access)
        if failed and has_expired(intent.access, self._turn.output_dir):
            output = Output(f"{output.text}\n{EXPIRED}")
        text = self._fitted(output.text)
        if source := intent.access.source:
            self._session.append(Tainted(source, links_in(text) if source == "web" else ()))
        arguments = intent.arguments.plain()
        heard = await self._hooks.run(
            "after_tool", tool.name, arguments=arguments, result=text, is_error=failed
        )
        if heard.output:
            text = self._fitted(f"{text}\n\n[after_tool hook]\n{heard.output}")
        return Output(text, output.diff, output.media), failed or heard.blocked

    def refuse(self, call: ToolCall, reason: str) -> str:
        passage = self._under_way.get(call) or self._passage(call)
        if not passage.has_started:
            passage.row.outcome = "not run"
        return self._finish(passage, Output(reason), True)

    def close_open_calls(self, cancelled: bool) -> None:
        """Answer the calls that a cancellation, a failure or a crash left without a result."""
        self._gate.withdraw()
        transcript = self._session.transcript
        for call in list(transcript.open_calls):
            if call.id not in transcript.started_calls:
                self.refuse(
                    call, f"Not run: the turn was {'cancelled' if cancelled else 'cut short'}."
                )
            elif call in self._under_way:
                self.refuse(call, CANCELLED if cancelled else UNANSWERED)
            else:  # An earlier daemon ran it, and its audit row says all that is known.
                self._answer(call, Output(UNANSWERED), True)

    async def _admit(self, passage: Passage) -> Intent:
        try:
            row, intent = passage.row, await self.validate(passage.call)
        except ToolError as error:
            self._session.append(Decided(passage.call.id, "invalid", self._kept(str(error))[:300]))
            raise
        row.tool, row.arguments = intent.call.name, self._kept(intent.call.arguments)
        arguments = intent.arguments.plain()
        heard = await self._hooks.run("before_tool", row.tool, arguments=arguments)
        if heard.blocked:
            row.decision, row.rule = "blocked", "a before_tool hook"
            self._gate.note_denial(intent, "a hook blocked it")
            raise ToolError(f"Blocked by the user's hook: {heard.output}")
        ruling = await self._gate.judge(intent, self._later(passage.call))
        row.decision, row.rule = ruling.decision, ruling.reason
        if ruling.decision == "denied":
            raise ToolError(f"Denied: {ruling.reason}. Do not try it another way; tell the user.")
        await self._workplace.before_call(intent.access, ruling.decision == "approved")
        opened = intent.access.target if ruling.decision == "approved" else ""
        may_read = partial(self._gate.may_read, tool=row.tool, opened=opened)
        return replace(intent, turn=replace(intent.turn, may_read=may_read))

    async def _look_up(self, call: ToolCall) -> None:
        """A tool that is known only at run time is asked for anew each time: it may have gone."""
        with suppress(ValueError):
            if (name := unwrapped(call).name) in self._ticket.tools:
                return
            self._tools.pop(name, None)
            for feature in self._ticket.features:
                if feature.look_up and (tool := await feature.look_up(name, self._turn)):
                    self._tools[name] = self._tools[tool.name] = tool

    def _intent(self, call: ToolCall) -> Intent:
        try:
            call = unwrapped(call)
            if call.name not in self._tools:
                known = ", ".join(name for name, tool in self._tools.items() if not tool.deferred)
                raise ToolError(f"There is no tool {call.name[:80]!r}. There are: {known}.")
            tool = self._tools[call.name]
            # Rules and hooks see one name for a tool, whichever the model used.
            call, arguments = (
                ToolCall(call.id, tool.name, call.arguments),
                tool.read(call.arguments),
            )
        except ValueError as error:
            raise ToolError(f"Not run. {error}") from None
        turn = replace(self._turn, resolved={})
        return Intent(call, arguments, arguments.access(turn), turn)

    def _later(self, call: ToolCall) -> Iterator[Intent]:
        for other in list(self._session.transcript.open_calls):
            if other != call and other not in self._under_way:
                with suppress(ToolError):
                    yield self._intent(other)

    def _passage(self, call: ToolCall) -> Passage:
        row = Row(
            at=now(),
            session=self._turn.session,
            turn=self._turn.number,
            call_id=call.id,
            agent=self._ticket.agent,
            sender=self._turn.principal.sender,
            tool=call.name[:200],
            arguments=self._kept(call.arguments),
            cost_usd=self.cost_per_call,
        )
        return Passage(call, row)

    def _fitted(self, text: str) -> str:
        return capped(self._redact(text), self._turn.output_dir, self._turn.result_limit)

    def _kept(self, text: str) -> str:
        return self._redact(text)[:KEPT_OF_TEXT]

    def _finish(self, passage: Passage, output: Output, failed: bool) -> str:
        self._under_way.pop(passage.call, None)
        self._answer(passage.call, output, failed)
        self._audit(passage, output, failed)
        diff = self._redact(output.diff)[:MAX_DIFF]
        finished = ToolFinished(passage.call, output.text, failed, passage.row.duration_ms, diff)
        self._ticket.feed.publish(finished)
        return output.text

    def _answer(self, call: ToolCall, output: Output, failed: bool) -> None:
        said = (Text(output.text),) if output.text else ()
        result = ToolResult(call.id, (*said, *output.media), failed)
        self._session.append(MessageAdded(Message("tool", (result,))))

    def _audit(self, passage: Passage, output: Output, failed: bool) -> None:
        row = passage.row
        if row.outcome == "unknown":
            row.outcome = "error" if failed else "ok"
            row.duration_ms = round((time.monotonic() - passage.started) * 1000)
        row.result = self._kept(output.text)
        self._ticket.setup.guard.record(row)


async def _invoke(tool: Tool[Any], intent: Intent) -> tuple[Output, bool]:
    try:
        result = await tool.run(intent.arguments, intent.turn)
    except (ToolError, OSError) as error:
        return Output(str(error)), True
    except Exception as error:
        log.exception("the tool %s failed", tool.name)
        return Output(f"The tool failed unexpectedly: {error!r}. Try another way."), True
    return Output(result) if isinstance(result, str) else result, False
