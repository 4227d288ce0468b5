"""Which person of the household a message is from, and what they may spend."""

from msgspec.structs import replace

from crabllm import Caller, Cap
from crabllm.config.checking import nearest
from crabtalk.agent.errors import Refused
from crabtalk.agent.principal import (
    GUEST_PREFIX,
    MEMBER_PREFIX,
    OWNER,
    Principal,
    address_of,
    person_at,
)
from crabtalk.config.load import Config
from crabtalk.config.schema import PersonSettings


def principal_for(config: Config, person: str, channel: str = "api") -> Principal:
    """For a message from that person, in private. Raises `Refused` if there is no such person."""
    if person == OWNER:
        return Principal(channel=channel)
    require_member(config, person)
    return Principal(sender=address_of(person), channel=channel, owner=False, member=person)


def identified(config: Config, principal: Principal) -> Principal:
    """With `member` filled in, if the sender is one. Raises `Refused`."""
    is_for_guest = principal.via and not principal.member  # Such as a job from before they joined.
    if principal.owner or principal.bot or is_for_guest:
        return principal
    member = principal.member or config.members.get(principal.sender, "")
    if not member and config.file.people and principal.sender.startswith(MEMBER_PREFIX):
        member = person_at(principal.sender)
    if not member:
        return principal
    require_member(config, member)
    return replace(principal, member=member)


def require_member(config: Config, name: str) -> None:
    if name not in config.file.people:
        advice = nearest(name, list(config.file.people)) if config.file.people else ""
        raise Refused(404, f"config.toml has no [people.{name[:80]}]. {advice}".rstrip())


def charged_to(config: Config, principal: Principal, caller: Caller) -> Caller:
    """A member's calls count against their cap. The ledger says whose a member's or guest's are."""
    member = principal.member
    if not member:
        return caller if principal.owner else replace(caller, user=GUEST_PREFIX + principal.sender)
    # A turn that goes on after its member was removed has the default cap.
    person = config.file.people.get(member, PersonSettings())
    cap = Cap(f"person {member}", person.day_usd, person.day_tokens, "day")
    return replace(caller, caps=(*caller.caps, cap), user=address_of(member))
