"""A message on its way to becoming a turn."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from crabllm import Caller, Cap, Gateway, Message, Reply, Request, Text
from crabtalk.agent.feature import Feature
from crabtalk.agent.principal import Audience
from crabtalk.agent.tool import Tool
from crabtalk.config.home import Home
from crabtalk.config.load import Config
from crabtalk.config.names import CALLER_VARIABLES
from crabtalk.config.schema import AgentSettings, Limits
from crabtalk.guard.parts import Guard
from crabtalk.guard.secrets import Secrets
from crabtalk.runtime.feed import Feed
from crabtalk.runtime.questions import Questions
from crabtalk.sessions.records import Accepted, RequestSettings
from crabtalk.sessions.submission import Submission


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Everything that a reload replaces. A turn keeps the one that it was accepted under."""

    home: Home
    config: Config
    environ: Mapping[str, str]
    gateway: Gateway
    guard: Guard
    features: tuple[Feature, ...]
    loaded_at: str

    @cached_property
    def secrets(self) -> Secrets:
        return Secrets.of(self.config, self.environ, self.home.mcp_tokens, self.guard.env_files)

    @property
    def plain_environ(self) -> dict[str, str]:
        return self.secrets.withheld_from(self.environ)


@dataclass(frozen=True, kw_only=True, eq=False)
class Ticket:
    session: int
    agent: str
    accepted: Accepted
    setup: Setup
    window: int
    feed: Feed
    resumed: bool = False
    """Whether an earlier daemon accepted it, so that its client has gone."""
    parked: bool = False
    """Whether it then could not be run."""
    undo_with: tuple[int, int] | None = None
    """For a subagent, the session and turn whose undo takes back what it changes."""

    @cached_property
    def environ(self) -> Mapping[str, str]:
        """The daemon's environment, with the caller's toolchain in place of its own."""
        own, callers = self.setup.environ, self.accepted.env
        return {k: v for k, v in own.items() if not (callers and k in CALLER_VARIABLES)} | callers

    @cached_property
    def audience(self) -> Audience:
        guest_rules = self.setup.config.file.permissions.guests
        if not self.accepted.principal.owner:
            guest_rules += self.accepted.allow
        return Audience(
            principal=self.accepted.principal,
            agent=self.agent,
            cwd=Path(self.accepted.cwd),
            window=self.window,
            lineage=self.accepted.lineage,
            guest_rules=guest_rules,
        )

    @cached_property
    def features(self) -> list[Feature]:
        offered = [feature for feature in self.setup.features if feature.offered(self.audience)]
        settings = self.setup.config.agents.get(self.agent)
        return list(map(_reading, offered)) if settings and settings.read_only else offered

    @cached_property
    def tools(self) -> dict[str, Tool[Any]]:
        return {tool.name: tool for feature in self.features for tool in feature.tools}

    @cached_property
    def questions(self) -> Questions:
        return Questions(self.feed.publish)

    @property
    def settings(self) -> AgentSettings:
        return self.setup.config.agents[self.agent]

    @property
    def terms(self) -> RequestSettings:
        agent = self.settings
        return RequestSettings(
            window=self.window,
            context_window=self.setup.config.context_window(self.accepted.model),
            model=agent.model,
            fallback=agent.fallback,
            thinking=agent.thinking,
            compact_threshold=agent.compact_threshold,
        )

    @cached_property
    def caller(self) -> Caller:
        """Goes with every model call that is made for this turn."""
        budget, limits = self.accepted.budget, self.setup.config.file.limits
        labels = {"agent": self.agent, "session": str(self.session), "job": budget.job}
        caps = (Cap(budget.name, budget.usd, budget.tokens), day_cap(limits))
        return Caller(labels, caps, budget.local_only)

    async def ask(self, instruction: str, text: str, max_tokens: int | None = None) -> Reply:
        """A model call beside the conversation: a title, a summary or a verdict."""
        request = Request(
            model=self.accepted.model,
            fallback=self.settings.fallback,
            system=(Text(instruction),),
            messages=(Message.of("user", text),),
            max_tokens=max_tokens,
        )
        return await self.setup.gateway.complete(request, caller=self.caller)

    def on_behalf(self, text: str, via: Literal["subagent", "job"], taint: Set[str]) -> Submission:
        """A new session's first message, with at most this turn's rights, and with its marks."""
        accepted = self.accepted
        attended = accepted.principal.attended and via == "subagent"
        return Submission(
            text=text,
            principal=replace(accepted.principal, via=via, attended=attended),
            new=True,
            cwd=accepted.cwd,
            mode=accepted.mode,
            allow=accepted.allow,
            environ=accepted.env,
            taint=frozenset(taint),
            parent_budget=accepted.budget,
            lineage=(*accepted.lineage, self.agent),
        )


def _reading(feature: Feature) -> Feature:
    """Plan mode refuses the rest, and judges each deferred call by itself."""
    kept = (t for t in feature.tools if t.overlaps or t.deferred or t.name == "call_tool")
    return replace(feature, tools=tuple(kept))


def day_cap(limits: Limits) -> Cap:
    return Cap("day", limits.day_usd, limits.day_tokens, "day")
