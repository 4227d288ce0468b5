"""The agent, model, mode and folder of a conversation's next turn."""

from dataclasses import dataclass

from crabtalk.daemon.state import Daemon
from crabtalk.runtime.session import Session

UNSANDBOXED_MODE = "bypass"
"""It holds only where it was chosen, so that nobody finds themselves in it by surprise."""


@dataclass
class Choices:
    """What a page has chosen. Empty stands for the usual one, and None for the session's."""

    session: int = 0
    agent: str = ""
    model: str | None = None
    mode: str | None = None
    effort: str | None = None
    folder: str = ""

    def filled_from(self, last: "Choices") -> "Choices":
        return Choices(
            session=self.session,
            agent=self.agent,
            model=last.model if self.model is None else self.model,
            mode=last.mode if self.mode is None else self.mode,
            effort=last.effort if self.effort is None else self.effort,
            folder=self.folder,
        )

    def hand_to_session(self) -> None:
        """A turn has stored them, and from now on a terminal or another page may change them."""
        self.model = self.effort = None
        if self.mode != UNSANDBOXED_MODE:
            self.mode = None


def last_choices(daemon: Daemon, session: Session) -> Choices:
    """Those of the owner's last message, wherever it was written. Its pages must be caught up."""
    last = session.pages.last_from_owner
    if last is None:
        return Choices()
    agent = daemon.config.agents.get(daemon.runtime.info(session.id).agent)
    is_usual = agent is not None and last.model == agent.model
    return Choices(
        model="" if is_usual or not daemon.runtime.gateway.serves(last.model) else last.model,
        mode="" if last.mode == UNSANDBOXED_MODE else last.mode,
        effort=last.effort,
    )
