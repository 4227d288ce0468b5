"""Chat platforms on loopback. None uses the code under test."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field


class Refusal(Exception):
    def __init__(self, description, status=400, fault=True):
        super().__init__(description)
        self.status, self.fault = status, fault


def require(condition, complaint):
    if not condition:
        raise Refusal(f"Bad Request: {complaint}")


@dataclass
class Shown:
    """One of the bot's messages, as people see it now."""

    address: str
    text: str = ""
    """Without markup."""
    buttons: dict[str, str] = field(default_factory=dict)
    """Each label's value or link."""
    file: tuple[str, bytes] | None = None
    form: str = ""
    """The platform's own word for how it was sent."""


class Platform(ABC):
    """What the behaviour suite needs of a fake. It serves for as long as it is entered."""

    name: str
    can: frozenset[str]
    """Of: private, groups, threads, bots, buttons, edits, typing, markup, throttle. Without
    `private`, each person writes in a group alone."""
    people: tuple[str, str, str, str]
    """The ids of the owner, a guest, a stranger and another bot."""
    group: str
    thread: str = ""
    """The whole address of one."""
    secrets: tuple[tuple[str, str], ...] = ()
    """Each key of the settings with its value, in the order that the first start asks."""
    in_process = False
    """Another process cannot reach it."""

    def __init__(self):
        self.shown: list[Shown] = []
        """In order, edited in place, and without those that were deleted."""
        self.typed_in: list[str] = []
        self.faults: list[str] = []
        """Requests that the real service would refuse. Any of them fails the test."""
        self.trouble: list[str | None] = []
        """What the next sends and edits meet: None, `outage`, `markup` (a refusal of it) or
        `throttle` (a second's wait; coming back early is a fault)."""

    @abstractmethod
    def addresses(self) -> str:
        """The lines of `[channels.NAME]` that lead here."""

    @abstractmethod
    def say(self, sender, text, *, address="", mention=False, file=None):
        """In private unless `address` is `GROUP` or `GROUP/THREAD`. `file` is a name and bytes.

        Returns what `redeliver` takes.
        """

    @abstractmethod
    def redeliver(self, said): ...

    def edit(self, said, text):
        """Its sender changes the text of a message that `say` returned."""
        raise NotImplementedError

    def press(self, sender, shown, label):
        raise NotImplementedError

    def private(self, person):
        """The address of a person's own chat."""
        return person

    def prepare(self, home):
        """Leave there what a log-in would, besides the secrets."""
        return

    def is_heard(self):
        """Whether what is said now reaches the channel."""
        return True

    def remove(self, shown):
        self.shown[:] = [other for other in self.shown if other is not shown]
