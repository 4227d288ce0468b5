"""The `bash` tool, and `process` for what it leaves running."""

import asyncio
import itertools
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from crabtalk.sdk import (
    Access,
    Arguments,
    Command,
    CommandContext,
    CommandFailed,
    Event,
    HarmlessArguments,
    Host,
    Interrupted,
    Plugin,
    Principal,
    Refused,
    SessionClosed,
    ShellCommand,
    Tool,
    ToolContext,
    ToolError,
)

MAX_BACKGROUND = 16
MAX_NAMED_CHANGES = 10
ADVICE = (
    "Commands run in a sandbox, whose $HOME is not the user's. "
    "Leaving it needs the user's approval."
)


class Bash(Arguments, frozen=True):
    """Run a shell command in the working folder. Each call is a fresh shell with no input."""

    aliases: ClassVar = {"description": None, "cmd": "command", "run_in_background": "background"}

    command: Annotated[str, Meta(min_length=1, max_length=30_000, pattern=r"^[^\x00]*$")]
    timeout: Annotated[float, Meta(ge=0, le=3600, description="Seconds; 120 by default.")] = 0
    background: Annotated[bool, Meta(description="For servers and long jobs.")] = False
    unsandboxed: Annotated[bool, Meta(description="Only if the sandbox blocks it.")] = False

    @classmethod
    def normalized(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Whole thousands above the limit are milliseconds, as other agents take them."""
        given = super().normalized(given)
        timeout = given.get("timeout")
        if isinstance(timeout, int) and timeout > 3600 and timeout % 1000 == 0:
            given["timeout"] = timeout // 1000
        return given

    def access(self, context: ToolContext) -> Access:
        return Access("escape" if self.unsandboxed else "execute", self.command)

    def in_sandbox(self) -> "Bash | None":
        return replace(self, unsandboxed=False) if self.unsandboxed else None


class Process(HarmlessArguments, frozen=True):
    """Get the new output of a background command, or stop it."""

    id: int
    wait: Annotated[float, Meta(ge=0, le=600, description="Seconds to wait for its end.")] = 1
    stop: bool = False


class BackgroundCommand(Struct, frozen=True):
    """A command that goes on after its call has returned."""

    text: str
    command: ShellCommand
    principal: Principal
    started: float
    is_leftover: bool = False
    """Whether its shell has ended, and has left something running, as `server &` does."""


class ShellPlugin(Plugin):
    """Runs shell commands, and keeps track of those in the background."""

    order = 20
    tool_advice = ADVICE

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._serial = itertools.count(1)
        self._background: dict[int, dict[int, BackgroundCommand]] = {}

    def tools(self) -> list[Tool[Any]]:
        return [Tool("bash", Bash, self.bash, basic=True), Tool("process", Process, self.process)]

    def commands(self) -> list[Command]:
        summary = "List the commands that run in the background, or stop one"
        return [Command("ps", summary, self.ps, "[stop ID]")]

    async def ps(self, context: CommandContext) -> str:
        jobs = self._background.get(context.session, {})
        running = {str(number): job for number, job in jobs.items() if job.command.is_running}
        match context.argument.split():
            case []:
                return _listing(running)
            case ["stop", wanted] if wanted in running or wanted == "all":
                chosen = list(running) if wanted == "all" else [wanted]
                await asyncio.gather(*(running[number].command.end() for number in chosen))
                return f"Stopped {', '.join(chosen) or 'nothing'}."
            case ["stop", _]:
                raise Refused(404, f"That is not running. {_listing(running)}")
        raise Refused(400, "Use /ps, /ps stop ID or /ps stop all.")

    async def bash(self, call: Bash, context: ToolContext) -> str:
        if call.background and len(self._running(context)) >= MAX_BACKGROUND:
            raise ToolError(f"{MAX_BACKGROUND} commands are in the background. Stop one first.")
        command = await context.environment.start_command(call.command)
        if call.background:
            number = self._keep(call, command, context)
            return f"Started in the background with id {number}. Follow it with the process tool."
        timeout = call.timeout or 120
        try:
            code = await command.wait(timeout)
            if code is None:
                await command.end()
        except asyncio.CancelledError:
            await command.end()
            raise Interrupted(await command.output()) from None
        output = await command.output()
        if command.is_running:
            self._keep(call, command, context, is_leftover=True)
        if code is None:
            advice = "Raise timeout, or run it in the background."
            raise ToolError(_with(output, f"Timed out after {timeout:g} s. {advice}"))
        if code:
            raise CommandFailed(_with(output, _ending(code)), code)
        return output or _silent_success(command.changes(), context)

    async def process(self, call: Process, context: ToolContext) -> str:
        jobs = self._jobs(context)
        if call.id not in jobs:
            known = ", ".join(map(str, jobs)) or "none"
            raise ToolError(f"No background command has the id {call.id}. There are: {known}.")
        job = jobs[call.id]
        if call.stop:
            await job.command.end()
        code = await job.command.wait(call.wait)
        output = await job.command.output(more=code is None)
        if code is None:
            return _with(output, f"Still running after {time.time() - job.started:.1f} s.")
        del self._background[context.session][call.id]
        return _with(output, "Stopped." if call.stop else _ending(code))

    async def turn_context(self, context: ToolContext) -> str:
        running = ", ".join(f"{n}: {job.text[:60]!r}" for n, job in self._running(context).items())
        return f"In the background: {running}" if running else ""

    async def on_event(self, event: Event) -> None:
        if isinstance(event, SessionClosed):
            for job in self._background.pop(event.session, {}).values():
                if not job.is_leftover:
                    await job.command.output()

    def _keep(
        self, call: Bash, command: ShellCommand, context: ToolContext, is_leftover: bool = False
    ) -> int:
        jobs = self._background.setdefault(context.session, {})
        for number, job in list(jobs.items()):
            if job.is_leftover and not job.command.is_running:
                del jobs[number]
        number = next(self._serial)
        jobs[number] = BackgroundCommand(
            call.command, command, context.principal, time.time(), is_leftover
        )
        return number

    def _jobs(self, context: ToolContext) -> dict[int, BackgroundCommand]:
        jobs = self._background.get(context.session, {}).items()
        own = ((n, job) for n, job in jobs if job.principal.is_same_person(context.principal))
        return {n: job for n, job in own if not job.is_leftover}

    def _running(self, context: ToolContext) -> dict[int, BackgroundCommand]:
        return {n: job for n, job in self._jobs(context).items() if job.command.returncode is None}


def _listing(running: dict[str, BackgroundCommand]) -> str:
    if not running:
        return "Nothing runs in the background."
    lines = [
        f"{number:>3}  {timedelta(seconds=int(time.time() - job.started))}  "
        + " ".join(job.text.replace("```", "'''").split())[:100]
        for number, job in running.items()
    ]
    return "\n".join(["In the background:", "```", *lines, "```", "Stop one with `/ps stop ID`."])


def _ending(code: int) -> str:
    return f"Exit code {code}." if code >= 0 else f"Killed by signal {-code}."


def _silent_success(changes: Mapping[Path, str], context: ToolContext) -> str:
    """Told nothing at all, a small model takes it that the command has failed."""
    named = [
        f"{change} {context.display_path(path)}"
        for path, change in changes.items()
        if ".git" not in path.parts
    ]
    if len(named) > MAX_NAMED_CHANGES:
        named[MAX_NAMED_CHANGES:] = [f"and changed {len(named) - MAX_NAMED_CHANGES} more"]
    effect = f" It {', '.join(named)}." if named else ""
    return f"[Exit code 0: it worked, and printed nothing.{effect}]"


def _with(output: str, status: str) -> str:
    return f"{output.rstrip()}\n[{status}]".lstrip("\n")
