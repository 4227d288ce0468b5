"""Who a turn is for."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from msgspec import Struct

OWNER_SENDER = "user"
OWNER = "owner"
"""The owner's name among the people of the household."""
MEMBER_PREFIX = "person:"
GUEST_PREFIX = "guest:"
INSTRUCTIONS_RULE = "instructions"
"""As in `instructions(Crab.md)`, which shares that file with guests. It names no tool."""


def address_of(person: str) -> str:
    """`owner` or `person:NAME`: a person's memory scope, and the destination of their letters."""
    return OWNER if person == OWNER else f"{MEMBER_PREFIX}{person}"


def person_at(address: str) -> str:
    """The reverse of `address_of`. Empty for a scope or a destination that is no person's."""
    if address.startswith(MEMBER_PREFIX):
        return address.removeprefix(MEMBER_PREFIX)
    return OWNER if address == OWNER else ""


class Principal(Struct, frozen=True, kw_only=True):
    """Who sent a message, and from where."""

    sender: str = OWNER_SENDER
    channel: str = ""
    owner: bool = True
    attended: bool = False
    """Whether somebody is there to answer a question."""
    via: Literal["", "subagent", "job", "task", "report"] = ""
    """Set when the turn was started on that person's behalf. A `report` brings a task's result."""
    group: str = ""
    """The shared chat that the turn is in, if others can read the answer."""
    name: str = ""
    """What the sender calls themselves."""
    bot: bool = False
    member: str = ""
    """Their name in `[people]`. On the machine, a member of the household has a guest's rights."""

    @property
    def person(self) -> str:
        """`owner`, a member's name, or empty for a guest."""
        return OWNER if self.owner else self.member

    @property
    def is_delegated(self) -> bool:
        """Whether the turn's answer goes to another agent or a program, and not to the person."""
        return self.via in ("subagent", "task")

    @property
    def is_personal(self) -> bool:
        """Whether this is a person of the household, in a conversation that is theirs alone."""
        return bool(self.person) and not self.group

    @property
    def scope(self) -> str:
        """Whose memory and past conversations this turn may see."""
        if self.group:
            return f"group:{self.group}"
        return address_of(self.person) if self.person else GUEST_PREFIX + self.sender

    def is_same_person(self, other: "Principal") -> bool:
        return (self.sender, self.person) == (other.sender, other.person)


class Audience(Struct, frozen=True, kw_only=True):
    """Who a prompt is for."""

    principal: Principal
    agent: str
    cwd: Path
    window: int
    lineage: tuple[str, ...] = ()
    """The agents that this one works for. It has at most the rights of each."""
    guest_rules: tuple[str, ...] = ()
    """The permission rules by which the owner shares things with guests."""

    @property
    def is_private(self) -> bool:
        """Whether only the owner will ever speak in this conversation, or read it."""
        return self.principal.scope == "owner"

    def is_shared(self, tool: str, name: str = "") -> bool:
        """Whether a rule gives guests the tool, or `name` through it, as `skill(recipes)` does."""
        for rule in self.guest_rules:
            rule_tool, _, pattern = rule.lower().removesuffix(")").partition("(")
            if fnmatchcase(tool.lower(), rule_tool) and fnmatchcase(name.lower(), pattern or "*"):
                return True
        return False
