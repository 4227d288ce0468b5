"""A real turn, whose model, tools, hooks and person are played by a session's log."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from crabllm import Reply, Tool, ToolCall, ToolResult
from crabtalk.agent.events import Event, Stopped
from crabtalk.runtime.answer_check import AnswerCheck, schema_complaint
from crabtalk.runtime.approvals import SessionApprovals
from crabtalk.runtime.history import History
from crabtalk.runtime.model import Model
from crabtalk.runtime.output_schema import check_answer
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.runtime.replay.findings import Findings
from crabtalk.runtime.replay.recorded_log import RecordedLog
from crabtalk.runtime.services import Services
from crabtalk.runtime.turn import Turn
from crabtalk.sdk import CannotStart, Grant, ToolError
from crabtalk.sdk.tools import unwrapped
from crabtalk.sessions.records import Context, Decided, Granted, MessageAdded, Note, Record

OWN_STOPS = ("done", "max_iterations", "loop")
"""The others come from outside the harness, and cut the recording off wherever it is."""


class RecordedAnswerCheck(AnswerCheck):
    """Takes the verdict on a goal from the log."""

    def __init__(self, goal: str, schema: str, model: Model, recorded: RecordedLog) -> None:
        super().__init__(goal, schema, model, recorded.transcript)
        self._recorded = recorded

    async def _judge(self, answer: str) -> Stopped | str:
        """A note between an answer and the next reply is the judge's, unless it is the schema's."""
        notes = (r.text for r in self._recorded.ahead if isinstance(r, Note) and not r.letter)
        note = next(notes, "") if self._recorded.reply or self._recorded.ran_out_of_steps else ""
        if note and self._schema:
            verdict = await check_answer(self._schema, answer)
            if note == schema_complaint(verdict.text):
                return ""
        return note


class ReplayTurn(Turn):
    """A turn that never reaches the gateway, and takes a call only as far as the policy."""

    def __init__(
        self, queued: QueuedTurn, recorded: RecordedLog, findings: Findings, services: Services
    ) -> None:
        compactor = History(recorded, services).compactor
        super().__init__(queued, recorded, compactor, SessionApprovals(), services)
        accepted = queued.accepted
        self.pipeline.hooks.hooks = ()
        self.pipeline.runs_quoted_calls = False
        self._wants_varying_context = False
        self._answer_check = RecordedAnswerCheck(
            accepted.goal, accepted.schema, self.model, recorded
        )
        self._recorded = recorded
        self._findings = findings
        self._calls: dict[str, ToolCall] = {}
        self._results: dict[str, str] = {}
        self._step_asked = False
        self._ran_out = False
        findings.turn, findings.step = accepted.number, self.outcome.steps

    async def replay(self) -> None:
        await self.play()
        ended, today = self._recorded.run.ended, self._stopped
        if self._recorded.reply:
            self._findings.compare("turn", "its end", "goes on", f"{today.stop} {today.message}")
        elif self._ran_out and ended and ended.stop in OWN_STOPS:
            self._findings.compare("turn", "its end", f"{ended.stop} {ended.message}", "goes on")

    async def ask_model(self) -> AsyncGenerator[Event | Reply]:
        if reply := self._take_stored_answer():
            yield reply
            return
        played, said = self._recorded, self._recorded.reply
        if not (said and said.step):
            self._ran_out = True
            raise CannotStart
        self._findings.step += 1
        await self._compare_request(list(played.play()))
        played.play_reply()
        self._step_asked = False
        self._calls, self._results = {call.id: call for call in said.message.calls}, {}
        yield said.step.reply(said.message)

    def overlaps(self, call: ToolCall) -> bool:
        return False

    async def run(self, call: ToolCall) -> str:
        """In the recorded order, since what entered the session before a decision bears on it."""
        for record in self._recorded.play() if call.id not in self._results else ():
            if call.id in self._results:
                break
            match record:
                case Decided(call_id) if call_id in self._calls:
                    self._step_asked = self._step_asked or record.verdict == "ask"
                    await self._compare_decision(self._calls.pop(call_id), record)
                case Granted(source, rules, asked_for):
                    self.pipeline.context.grant(Grant(Path(source), rules, asked_for))
                case MessageAdded(message) if message.role == "tool":
                    for block in message.blocks:
                        if isinstance(block, ToolResult):
                            self._results[block.call_id] = block.text
        if call.name == "find_tools":
            await self._compare_found(self._results.get(call.id, ""))
        return self._results.get(call.id, "")

    def was_refused_too_often(self) -> bool:
        ended = self._recorded.run.ended
        is_last_step = self._recorded.reply is None
        return bool(ended and ended.stop == "loop" and is_last_step and self._step_asked)

    def take_steering(self) -> bool:
        played = self._recorded
        heard = (
            record.accepted
            for record in played.ahead
            if isinstance(record, MessageAdded) and played.reply
        )
        self.steering = [played.accepted[n] for n in heard if n in played.accepted and n]
        return super().take_steering()

    async def _catch_up_with_chat(self) -> None:
        """The recording has what was sent then, and what waits now is for the real session."""

    async def _compare_request(self, recorded: list[Record]) -> None:
        played, findings = self._recorded, self._findings
        written, played.written = played.written, []
        self._freeze_head()
        request, head = self._request(), played.recorded.head
        findings.report.requests += 1
        findings.compare("request", "the model", played.run.accepted.model, request.model)
        if head:
            system = "".join(part.text for part in request.system)
            findings.compare("request", "the system prompt", head.system, system)
            findings.compare_tools(head.tools, request.tools)
        for subject, text in (("the settings", _settings), ("the added text", _added)):
            findings.compare("request", subject, *("\n".join(text(r)) for r in (recorded, written)))

    async def _compare_decision(self, call: ToolCall, recorded: Decided) -> None:
        try:
            valid = await self.pipeline.validate(call)
            request, inside = valid.request, valid.arguments.in_sandbox()
            if inside and recorded.kept_in_sandbox:
                request = replace(request, access=inside.access(valid.context))
            today = await self.pipeline.approver.decide(request)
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
            for tool in found:
                with suppress(ToolError):
                    call = ToolCall("", tool.name, "{}")
                    await self.pipeline.tools.look_up(call, self.pipeline.context)
            today = [self.pipeline.tools.get(tool.name) for tool in found]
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
            case Note(text, letter=""):
                yield text
            case MessageAdded(message) if message.role == "user":
                yield message.text
