"""The user's own commands, run in the sandbox around turns and tool calls."""

import asyncio
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from crabtalk.config.foreign.claude_settings import ClaudeHook
from crabtalk.config.schema import Hook
from crabtalk.runtime import claude_hooks
from crabtalk.runtime.rights import Rights
from crabtalk.runtime.workspace import Workspace

BLOCKING_EXIT_CODE = 2


class HookResult(Struct, frozen=True):
    """What the hooks of one event printed, and whether one of them blocked it."""

    output: str = ""
    blocked: bool = False


class Hooks:
    """Runs the hooks of one turn."""

    def __init__(
        self,
        hooks: Sequence[Hook],
        warning: str,
        rights: Rights,
        workspace: Workspace,
        tell: Callable[[str], None],
    ) -> None:
        self.hooks = hooks
        self.warning = warning
        self._rights = rights
        self._workspace = workspace
        self._tell = tell

    async def run(self, event: str, tool: str = "", **details: Any) -> HookResult:
        outputs: list[str] = []
        for hook in self.hooks:
            if hook.event == event and self._applies(hook, tool):
                result = await self._run(hook, self._payload(event, tool, details))
                if result.blocked:
                    return HookResult("\n".join([*outputs, result.output]), blocked=True)
                if result.output:
                    outputs.append(result.output)
        return HookResult("\n".join(outputs))

    def _applies(self, hook: Hook, tool: str) -> bool:
        if isinstance(hook, ClaudeHook):
            return claude_hooks.applies(hook, tool, self._rights.turn)
        return not tool or bool(re.fullmatch(hook.match or ".*", tool))

    def _payload(self, event: str, tool: str, details: dict[str, Any]) -> dict[str, Any]:
        rights = self._rights
        facts = {
            "event": event,
            "session": rights.session,
            "turn": rights.turn,
            "cwd": str(rights.audience.cwd),
            "agent": rights.audience.agent,
            "sender": rights.principal.sender,
        }
        if tool:
            facts["tool"] = tool
        return facts | details

    async def _run(self, hook: Hook, payload: dict[str, Any]) -> HookResult:
        script = hook.command
        if isinstance(hook, ClaudeHook):
            script, payload = claude_hooks.command_of(hook), claude_hooks.payload_for(hook, payload)
        try:
            command = await self._workspace.start_hook(script, msgspec.json.encode(payload))
        except OSError as error:
            return HookResult(f"The hook `{hook.command}` could not run: {error}.", blocked=True)
        try:
            code = await command.wait(hook.timeout)
        except asyncio.CancelledError:
            await command.end()
            raise
        if code is None:
            await command.end()
            await command.output()
            return HookResult(f"The hook `{hook.command}` took over {hook.timeout:g} s.", True)
        output = (await command.output()).strip()
        if code == 0 and isinstance(hook, ClaudeHook):
            return HookResult(*claude_hooks.answer_of(hook, output))
        if code not in (0, BLOCKING_EXIT_CODE) and hook.event != "after_tool":
            failure = f"The hook `{hook.command}` failed with exit code {code}. {output[-500:]}"
            self._tell(failure.rstrip())
            return HookResult()
        if code and not output:
            output = f"`{hook.command}` exited with {code}."
        return HookResult(output, blocked=code == BLOCKING_EXIT_CODE)
