"""A message that has been accepted, from then until its turn is over."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from crabtalk.runtime.feed import EventFeed
from crabtalk.runtime.questions import Questions
from crabtalk.runtime.rights import Rights
from crabtalk.runtime.settings import Settings
from crabtalk.sessions.records import Accepted, RequestSettings


@dataclass(frozen=True, kw_only=True, eq=False)
class QueuedTurn:
    """A turn's message and terms, and the feed on which clients follow it."""

    session: int
    agent: str
    accepted: Accepted
    settings: Settings
    window: int
    feed: EventFeed = field(default_factory=EventFeed)
    resumed: bool = False
    """Whether an earlier daemon accepted it, so that its client has gone."""
    parked: bool = False
    """Whether it then could not be run."""
    undo_with: tuple[int, int] | None = None

    @property
    def number(self) -> int:
        return self.accepted.number

    @cached_property
    def rights(self) -> Rights:
        own = Rights.of_message(self.accepted, self.session, self.agent, self.window, self.settings)
        return replace(own, undo_with=self.undo_with)

    @cached_property
    def questions(self) -> Questions:
        return Questions(self.feed.publish)

    @property
    def request_settings(self) -> RequestSettings:
        config = self.settings.config
        agent = config.agents[self.agent]
        return RequestSettings(
            window=self.window,
            context_window=config.context_window(self.accepted.model),
            model=agent.model,
            fallback=agent.fallback,
            thinking=agent.thinking,
            compact_threshold=agent.compact_threshold,
        )
