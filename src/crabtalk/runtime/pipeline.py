"""The one way by which a tool call runs.

Its stages are: validate, hooks, decide and approve, keep for undo, run, cap the output, log.
"""

import asyncio
import dataclasses
import hashlib
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from crabllm import Message, Text, ToolCall, ToolResult
from crabllm.dialects.history import UNANSWERED
from crabtalk.agent.events import Event, ToolFinished
from crabtalk.guard.audit import KEPT_OF_TEXT, Row
from crabtalk.guard.parts import Guard
from crabtalk.runtime.approvals import MAX_DIFF_CHARACTERS, Approver, PermissionRequest
from crabtalk.runtime.attachments import EXPIRED, has_expired
from crabtalk.runtime.environment import LocalEnvironment
from crabtalk.runtime.hooks import Hooks
from crabtalk.runtime.tool_set import ToolSet
from crabtalk.runtime.workspace import Workspace
from crabtalk.sdk import (
    Access,
    Arguments,
    CommandFailed,
    Interrupted,
    Output,
    Tool,
    ToolContext,
    ToolError,
)
from crabtalk.sdk.tools import unwrapped
from crabtalk.sessions.log import Log
from crabtalk.sessions.output import capped
from crabtalk.sessions.records import Decided, MessageAdded, Tainted, ToolStarted, now
from crabtalk.sessions.transcript import links_in

CANCELLED = "Cancelled by the user while it ran; it may have had part of its effect."
KEPT_IN_SANDBOX = (
    "[This ran in the sandbox, which is enough for most work. Only if that was not enough, "
    "send the same call again, which asks the user.]"
)
log = logging.getLogger(__name__)


class ValidCall(Struct, frozen=True):
    """A call whose arguments have been read, with its paths resolved once and for all."""

    tool: Tool[Any]
    arguments: Arguments
    context: ToolContext
    request: PermissionRequest


class CallResult(Struct, frozen=True):
    """How a call ended."""

    output: Output
    failed: bool = False
    ran: bool = True
    exit_code: int | None = None
    """Of the shell command that made it fail, if one did."""


class CallInProgress(Struct):
    """One call on its way, with its row of the audit trail."""

    call: ToolCall
    row: Row
    has_started: bool = False
    started_at: float = field(default_factory=time.monotonic)


class Pipeline(Struct, kw_only=True, eq=False):
    """Runs the tool calls of one turn. Every call that enters gets exactly one result."""

    tools: ToolSet
    hooks: Hooks
    approver: Approver
    workspace: Workspace
    context: ToolContext
    log: Log
    guard: Guard
    publish: Callable[[Event], None]
    cost_per_call: float = 0.0
    """Each call's share of the model call that asked for it."""
    runs_quoted_calls: bool = True
    """False in a replay, which runs nothing."""
    quotations: dict[str, str] = field(default_factory=dict)
    """What `quote` has returned, by the call's id."""
    _in_progress: dict[ToolCall, CallInProgress] = field(default_factory=dict)
    _just_kept_in_sandbox: Access | None = None
    """What the last call did, if it wanted to leave the sandbox and was kept inside."""

    def overlaps(self, call: ToolCall) -> bool:
        tool = self.tools.get(call.name)
        return tool is not None and tool.read_only

    async def run(self, call: ToolCall) -> str:
        """Run a call that the model made, and add its result to the conversation."""
        progress = self._in_progress[call] = self._begin(call)
        return self._finish(progress, await self._perform(progress))

    async def run_aside(self, call: ToolCall) -> CallResult:
        """Run a call of the runtime's own, which is no part of the conversation."""
        progress = self._begin(call)
        result = await self._perform(progress)
        self._audit(progress, result)
        return result

    async def quote(self, name: str, arguments: Mapping[str, Any]) -> str:
        """Run a call that a plug-in makes for the turn, and give its result for the prompt."""
        if not self.runs_quoted_calls:
            return ""
        written = json.dumps(dict(arguments), ensure_ascii=False)
        digest = hashlib.sha256(f"{name}{written}".encode(errors="replace")).hexdigest()[:12]
        call = ToolCall(f"quote-{self.context.turn}-{digest}", name, written)
        if call.id in self.log.transcript.started_calls and call.id not in self.quotations:
            text = UNANSWERED  # A daemon that crashed has run it.
        else:
            self.quotations[call.id] = ""
            result = (await self.run_aside(call)).output.text
            text = capped(result, self.context.output_dir, self.context.result_limit // 4)
        text = text.strip("\n").replace("</result", "<\\/result")
        heading = self.context.redact(f"<result of {name} {written}>")
        self.quotations[call.id] = f"{heading}\n{text}\n</result>"
        return self.quotations[call.id]

    def refuse(self, call: ToolCall, reason: str) -> str:
        """Give a call its result without running it, or without waiting for it."""
        progress = self._in_progress.get(call) or self._begin(call)
        result = CallResult(Output(reason), failed=True, ran=progress.has_started)
        return self._finish(progress, result)

    def close_open_calls(self, cancelled: bool) -> None:
        """Answer the calls that a cancellation, a failure or a crash left without a result."""
        self.approver.withdraw()
        transcript = self.log.transcript
        for call in list(transcript.open_calls):
            if call.id not in transcript.started_calls:
                why = "cancelled" if cancelled else "cut short"
                self.refuse(call, f"Not run: the turn was {why}.")
            elif call in self._in_progress:
                self.refuse(call, CANCELLED if cancelled else UNANSWERED)
            else:  # An earlier daemon ran it, and its audit row says all that is known.
                self._add_result(call, CallResult(Output(UNANSWERED), failed=True))

    async def validate(self, call: ToolCall) -> ValidCall:
        """Raises `ToolError`."""
        await self.tools.look_up(call, self.context)
        return self._read(call)

    async def _perform(self, progress: CallInProgress) -> CallResult:
        try:
            valid = await self._admit(progress)
        except (ToolError, OSError) as error:
            return CallResult(Output(self._for_model(str(error))), failed=True, ran=False)

        # The start is on disk before anything changes, so that a crash never runs it twice.
        await self.guard.audit.begin(progress.row)
        self.log.append(ToolStarted(progress.call.id))
        progress.has_started = True
        if not valid.tool.read_only:
            await self.log.sync()

        progress.started_at = time.monotonic()
        try:
            result = await _invoke(valid)
        except Interrupted as interruption:
            text = self._for_model(f"{interruption}\n[{CANCELLED}]".lstrip())
            self._finish(progress, CallResult(Output(text), failed=True))
            raise asyncio.CancelledError from None
        await self.workspace.after_call(valid.request.access)
        return await self._prepare_result(valid, result)

    async def _admit(self, progress: CallInProgress) -> ValidCall:
        """Every stage before the run. Raises `ToolError` or `OSError` if the call may not run."""
        row = progress.row
        try:
            valid = await self.validate(progress.call)
        except ToolError as error:
            self.log.append(Decided(progress.call.id, "invalid", self._for_audit(str(error))[:300]))
            raise
        valid = self._sandbox_first(valid)
        request = valid.request
        self._just_kept_in_sandbox = request.access if request.kept_in_sandbox else None
        row.tool, row.arguments = request.call.name, self._for_audit(request.call.arguments)

        hooked = await self.hooks.run("before_tool", row.tool, arguments=valid.arguments.plain())
        if hooked.blocked:
            row.decision, row.rule = "blocked", "a before_tool hook"
            self.approver.note_denial(request, "a hook blocked it")
            raise ToolError(f"Blocked by the user's hook: {hooked.output}")

        ruling = await self.approver.judge(request, self._later_requests(progress.call))
        row.decision, row.rule = ruling.decision, ruling.reason
        if ruling.decision == "denied":
            refusal = f"Denied: {ruling.explanation}"
            if request.access.kind in ("write", "escape"):
                refusal = f"{refusal}\n{self.workspace.sandbox_reminder()}".rstrip()
            raise ToolError(refusal)

        was_approved = ruling.decision == "approved"
        await self.workspace.before_call(request.access, was_approved)
        approved = request.access.target if was_approved else ""
        may_read = partial(self.approver.may_read, tool=row.tool, approved=approved)
        environment = LocalEnvironment(request.access, may_read, self.workspace)
        return replace(valid, context=dataclasses.replace(valid.context, environment=environment))

    async def _prepare_result(self, valid: ValidCall, result: CallResult) -> CallResult:
        """Mask and cap it, note where it came from, and let the hooks add to it."""
        access, text = valid.request.access, result.output.text
        if result.failed and has_expired(access, self.context.output_dir):
            text = f"{text}\n{EXPIRED}"
        if valid.request.kept_in_sandbox:
            text = f"{text.rstrip()}\n{KEPT_IN_SANDBOX}"
        text = self._for_model(text)
        if access.source:
            self.log.append(
                Tainted(access.source, links_in(text) if access.source == "web" else ())
            )
        hooked = await self.hooks.run(
            "after_tool",
            valid.tool.name,
            arguments=valid.arguments.plain(),
            result=text,
            is_error=result.failed,
        )
        if hooked.output:
            text = self._for_model(f"{text}\n\n[after_tool hook]\n{hooked.output}")
        output = Output(text, result.output.diff, result.output.media)
        return replace(result, output=output, failed=result.failed or hooked.blocked)

    def _read(self, call: ToolCall) -> ValidCall:
        try:
            call = unwrapped(call)
            tool = self.tools.get(call.name)
            if tool is None:
                known = ", ".join(tool.name for tool in self.tools.in_prompt)
                raise ToolError(f"There is no tool {call.name[:80]!r}. There are: {known}.")
            arguments = tool.read(call.arguments)
        except ValueError as error:
            raise ToolError(f"Not run. {error}") from None
        # Rules and hooks see one name for a tool, whichever the model used.
        call = ToolCall(call.id, tool.name, call.arguments)
        context = dataclasses.replace(self.context, resolved={})
        preview = partial(arguments.preview, context)
        request = PermissionRequest(call, arguments.access(context), preview)
        return ValidCall(tool, arguments, context, request)

    def _sandbox_first(self, valid: ValidCall) -> ValidCall:
        """Models ask to leave the sandbox for no reason. One that insists is heard."""
        inside = valid.arguments.in_sandbox()
        if inside is None or not self.approver.is_needless_escape(valid.request):
            return valid
        access = inside.access(valid.context)
        if access == self._just_kept_in_sandbox:
            return valid
        request = replace(valid.request, access=access, kept_in_sandbox=True)
        return replace(valid, arguments=inside, request=request)

    def _later_requests(self, call: ToolCall) -> Iterator[PermissionRequest]:
        for other in list(self.log.transcript.open_calls):
            if other != call and other not in self._in_progress:
                with suppress(ToolError):
                    yield self._sandbox_first(self._read(other)).request

    def _begin(self, call: ToolCall) -> CallInProgress:
        row = Row(
            at=now(),
            session=self.context.session,
            turn=self.context.turn,
            call_id=call.id,
            agent=self.context.audience.agent,
            sender=self.context.principal.sender,
            tool=call.name[:200],
            arguments=self._for_audit(call.arguments),
            cost_usd=self.cost_per_call,
        )
        return CallInProgress(call, row)

    def _finish(self, progress: CallInProgress, result: CallResult) -> str:
        call, output = progress.call, result.output
        self._in_progress.pop(call, None)
        diff = self.context.redact(output.diff)[:MAX_DIFF_CHARACTERS]
        self._add_result(call, result, diff)
        self._audit(progress, result)
        self.publish(ToolFinished(call, output.text, result.failed, progress.row.duration_ms, diff))
        return output.text

    def _add_result(self, call: ToolCall, result: CallResult, diff: str = "") -> None:
        output = result.output
        text = (Text(output.text),) if output.text else ()
        block = ToolResult(call.id, (*text, *output.media), result.failed)
        self.log.append(MessageAdded(Message("tool", (block,)), diff=diff))

    def _audit(self, progress: CallInProgress, result: CallResult) -> None:
        row = progress.row
        if result.ran:
            row.outcome = "error" if result.failed else "ok"
            row.duration_ms = round((time.monotonic() - progress.started_at) * 1000)
        else:
            row.outcome = "not run"
        row.result = self._for_audit(result.output.text)
        self.guard.record(row)

    def _for_model(self, text: str) -> str:
        context = self.context
        return capped(context.redact(text), context.output_dir, context.result_limit)

    def _for_audit(self, text: str) -> str:
        return self.context.redact(text)[:KEPT_OF_TEXT]


async def _invoke(valid: ValidCall) -> CallResult:
    try:
        result = await valid.tool.run(valid.arguments, valid.context)
        if not isinstance(result, str | Output):
            raise TypeError(f"a tool returns text or an Output, not {type(result).__name__}")
    except CommandFailed as error:
        return CallResult(Output(str(error)), failed=True, exit_code=error.exit_code)
    except (ToolError, OSError) as error:
        return CallResult(Output(str(error)), failed=True)
    except Exception as error:
        log.exception("the tool %s failed", valid.tool.name)
        text = f"The tool failed unexpectedly: {error!r}. Try another way."
        return CallResult(Output(text), failed=True)
    return CallResult(Output(result) if isinstance(result, str) else result)
