"""The `delegate` tool."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from crabtalk.context.prompt import SMALL_WINDOW_TOKENS
from crabtalk.sdk import (
    Access,
    Arguments,
    Audience,
    Plugin,
    Tool,
    ToolContext,
    ToolError,
    TurnEnded,
)
from crabtalk.sessions.output import capped

WORKING_FOR = (
    "Another agent gave you this task, and nobody can answer questions. It gets only your last "
    "message, so put in that all that it needs: findings, exact paths and what is left undone."
)


class Task(Struct, frozen=True, forbid_unknown_fields=True):
    """A message for one member."""

    agent: str
    message: Annotated[str, Meta(min_length=1, max_length=100_000)]


class Delegate(Arguments, frozen=True):
    """Give tasks to members, who work in parallel. Each knows only its message."""

    tasks: Annotated[tuple[Task, ...], Meta(min_length=1, max_length=16)]

    def access(self, context: ToolContext) -> Access:
        """Its target is the members' names, so that a rule can forbid one."""
        return Access("none", f",{','.join(task.agent.lower() for task in self.tasks)},")


class DelegatePlugin(Plugin):
    """Lets an agent hand tasks to its members, and tells those whom they work for."""

    order = 90

    def tools(self) -> list[Tool[Any]]:
        return [Tool("delegate", Delegate, self.delegate)]

    def offers_tools(self, audience: Audience) -> bool:
        return bool(self._members(audience))

    def instructions(self, audience: Audience) -> str:
        if audience.window <= SMALL_WINDOW_TOKENS:
            return ""
        lines = [f"- {name}: {about[:300]}" for name, about in self._members(audience).items()]
        return "\n".join(["Members, for delegate:", *lines])

    async def turn_context(self, context: ToolContext) -> str:
        return WORKING_FOR if context.principal.via == "subagent" else ""

    async def delegate(self, call: Delegate, context: ToolContext) -> str:
        members = self._members(context.audience)
        for task in call.tasks:
            if task.agent not in members:
                names = ", ".join(members)
                raise ToolError(f"Nothing ran: {task.agent[:80]!r} is no member. Use: {names}.")
        tasks = [(task.agent, task.message) for task in call.tasks]
        ends = await self.host.run_subagents(context, tasks)
        # Each has its share, so that a long report cannot push another out.
        share = max(context.result_limit // len(ends) - 100, 500)
        text = "\n\n".join(
            f"[Task {number}, {task.agent}] {capped(_report(end), context.output_dir, share)}"
            for number, (task, end) in enumerate(zip(call.tasks, ends, strict=True), 1)
        )
        if all(end.stop != "done" for end in ends):
            raise ToolError(text)
        return text

    def _members(self, audience: Audience) -> dict[str, str]:
        """Each one's name and description."""
        config = self.host.config_in(audience.cwd) if audience.is_private else self.host.config
        agents = config.agents
        if (
            len(audience.lineage) >= config.file.system.tasks.max_depth
            or audience.agent not in agents
        ):
            return {}
        named = agents[audience.agent].members or ()
        return {name: agents[name].description for name in named if name in agents}


def _report(end: TurnEnded) -> str:
    if end.stop == "done":
        return f"Finished:\n{end.content or '(It said nothing.)'}"
    return f"Failed: {end.message}" + (f"\nIts last words: {end.content}" if end.content else "")
