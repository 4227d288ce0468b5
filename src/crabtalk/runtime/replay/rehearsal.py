"""A real turn, whose model, tools, hooks and person are played by the tape."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from crabllm import Reply, Tool, ToolCall, ToolResult
from crabtalk.agent.deferred import unwrapped
from crabtalk.agent.events import Event, Stopped
from crabtalk.agent.feature import CannotStart
from crabtalk.agent.loop import HANDED_BACK
from crabtalk.agent.tool import Grant, ToolError
from crabtalk.runtime.compactor import Compactor
from crabtalk.runtime.finishing import UNMET, Finishing
from crabtalk.runtime.gate import SessionApprovals
from crabtalk.runtime.hooks import Heard, Hooks
from crabtalk.runtime.replay.findings import Findings
from crabtalk.runtime.replay.tape import Tape
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.runtime.ticket import Ticket
from crabtalk.runtime.toolbox import Toolbox
from crabtalk.runtime.turn import RunningTurn
from crabtalk.sessions.records import Context, Decided, Granted, MessageAdded, Note, Record

OWN_STOPS = ("done", "max_iterations", "loop")
"""The others come from outside the harness, and cut the recording off wherever it is."""


class SilentHooks(Hooks):
    async def run(self, event: str, tool: str = "", **details: Any) -> Heard:
        return Heard()


class RecordedJudge(Finishing):
    def __init__(self, ticket: Ticket, tape: Tape) -> None:
        super().__init__(ticket, tape.transcript)
        self._tape = tape

    async def _judge(self) -> Stopped | str:
        notes = (record.text for record in self._tape.ahead if isinstance(record, Note))
        return next((note for note in notes if note.startswith(UNMET)), "")


class Rehearsal(RunningTurn):
    """It never reaches the gateway, and takes a call no further than the policy's decision."""

    def __init__(self, ticket: Ticket, tape: Tape, findings: Findings) -> None:
        toolbox = Toolbox(ticket, tape, SessionApprovals())
        toolbox.hooks = SilentHooks(ticket, toolbox.turn, toolbox.workplace, toolbox.gate)
        idle = Compactor(tape, Supervisor(), tape.sync)
        super().__init__(toolbox, tape, idle)
        self._finishing = RecordedJudge(ticket, tape)
        self._tape, self._findings = tape, findings
        self._calls: dict[str, ToolCall] = {}
        self._results: dict[str, str] = {}
        self._ran_out = False
        findings.turn, findings.step = ticket.accepted.number, self.outcome.steps

    async def rehearse(self) -> None:
        await self.play()
        ended, today = self._tape.take.ended, self._stopped
        if self._tape.reply:
            self._findings.compare("turn", "its end", "goes on", f"{today.stop} {today.message}")
        elif self._ran_out and ended and ended.stop in OWN_STOPS:
            self._findings.compare("turn", "its end", f"{ended.stop} {ended.message}", "goes on")

    async def ask_model(self) -> AsyncGenerator[Event | Reply]:
        if self._unheard_answer:
            reply, self._unheard_answer = self._unheard_answer, None
            yield reply
            return
        tape, said = self._tape, self._tape.reply
        if not (said and said.step):
            self._ran_out = True
            raise CannotStart
        self._findings.step += 1
        await self._compare_request(list(tape.play()))
        tape.play_reply()
        self._calls, self._results = {call.id: call for call in said.message.calls}, {}
        yield said.step.reply(said.message)

    def overlaps(self, call: ToolCall) -> bool:
        return False

    async def run(self, call: ToolCall) -> str:
        """In the recorded order, since what entered the session before a decision bears on it."""
        for record in self._tape.play() if call.id not in self._results else ():
            if call.id in self._results:
                break
            match record:
                case Decided(call_id) if call_id in self._calls:
                    await self._compare_decision(self._calls.pop(call_id), record)
                case Granted(source, rules, asked_for):
                    self.toolbox.policy.take(Grant(Path(source), rules, asked_for))
                case MessageAdded(message) if message.role == "tool":
                    for block in message.blocks:
                        if isinstance(block, ToolResult):
                            self._results[block.call_id] = block.text
        if call.name == "find_tools":
            await self._compare_found(self._results.get(call.id, ""))
        return self._results.get(call.id, "")

    def hands_back(self) -> bool:
        ended = self._tape.take.ended
        return bool(ended and ended.message == HANDED_BACK.message and not self._tape.reply)

    def take_steering(self) -> bool:
        tape = self._tape
        heard = (
            record.accepted
            for record in tape.ahead
            if isinstance(record, MessageAdded) and tape.reply
        )
        self.steering = [tape.accepted[n] for n in heard if n in tape.accepted and n]
        return super().take_steering()

    async def _compare_request(self, recorded: list[Record]) -> None:
        tape, findings = self._tape, self._findings
        written, tape.written = tape.written, []
        self._freeze_head()
        request, head = self._request(), tape.recorded.head
        findings.report.requests += 1
        findings.compare("request", "the model", tape.take.accepted.model, request.model)
        if head:
            system = "".join(part.text for part in request.system)
            findings.compare("request", "the system prompt", head.system, system)
            findings.compare_tools(head.tools, request.tools)
        for subject, text in (("the settings", _settings), ("the added text", _added)):
            findings.compare("request", subject, *("\n".join(text(r)) for r in (recorded, written)))

    async def _compare_decision(self, call: ToolCall, recorded: Decided) -> None:
        try:
            today = await self.toolbox.gate.decide(await self.toolbox.pipeline.validate(call))
        except ToolError as error:
            today = Decided(call.id, "invalid", str(error))
        self._findings.report.decisions += 1
        if today.verdict != recorded.verdict:
            with suppress(ValueError):
                call = unwrapped(call)
            words = (f"{decided.verdict}: {decided.reason}" for decided in (recorded, today))
            self._findings.compare("permission", f"{call.name} {call.arguments}", *words)

    async def _compare_found(self, result: str) -> None:
        """A deferred tool's description reaches the model in a result, not in the head."""
        with suppress(msgspec.DecodeError):
            found = msgspec.json.decode(result.partition("\n")[0], type=list[Tool])
            today = [await self.toolbox.pipeline.tool_named(tool.name) for tool in found]
            self._findings.compare_tools(found, [tool.spec for tool in today if tool])


def _settings(records: list[Record]) -> Iterable[str]:
    for record in records:
        if isinstance(record, Context) and record.terms:
            terms = msgspec.structs.asdict(record.terms).items()
            yield from (
                f"{k} = {msgspec.json.encode(v).decode()}"
                for k, v in terms
                if k not in ("model", "window")
            )


def _added(records: list[Record]) -> Iterable[str]:
    """What the harness has put into the history, less the time and what it looked up."""
    for record in records:
        match record:
            case Context(text):
                for start, end in sorted(set(record.looked_up), reverse=True):
                    text = text[:start] + text[end:]
                yield from (line for line in text.split("\n") if not line.startswith("Time: "))
            case Note(text):
                yield text
            case MessageAdded(message) if message.role == "user":
                yield message.text
