"""Who is told what, through the outbox."""

import json
from collections.abc import Mapping

from msgspec.structs import replace

from crabtalk.agent.events import Asked, TurnEnded
from crabtalk.agent.silence import is_silent
from crabtalk.config.load import Config
from crabtalk.runtime.outbox import Letter, Outbox
from crabtalk.runtime.ticket import Ticket
from crabtalk.sessions.records import now


class Post:
    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox

    async def send(self, config: Config, *letters: Letter) -> None:
        owner = config.file.system.notify
        await self.outbox.put(*(replace(x, to=owner) if x.to == "owner" else x for x in letters))

    async def turn_ended(self, ticket: Ticket, ended: TurnEnded) -> None:
        accepted, principal = ticket.accepted, ticket.accepted.principal
        text = ended.content if ended.stop == "done" else ended.message
        about = (ticket.session, accepted.number, ended.stop, ended.files)
        letters = []
        silent = principal.via == "job" and ended.stop == "done" and is_silent(text)
        if accepted.deliver and not silent:
            letters.append(Letter(_name(ticket, "answer"), accepted.deliver, text, *about))
        orphan = not (accepted.deliver or principal.via) and principal.scope == "owner"
        if ticket.resumed and ended.stop != "cancelled" and (orphan or ticket.parked):
            text = f"A turn in session {ticket.session} was cut short by a crash. " + (
                f"It has now finished:\n\n{text}" if ended.stop == "done" else text
            )
            letters.append(Letter(_name(ticket, "resumed"), "owner", text, *about))
        if principal.via != "subagent" and ended.stop != "cancelled":
            event = "turn.finished" if ended.stop == "done" else "turn.failed"
            facts = {"stop": ended.stop, "cost_usd": round(ended.cost_usd, 9)}
            letters += _notices(ticket, event, "ended", facts)
        await self.send(ticket.setup.config, *letters)

    def approval_notices(self, ticket: Ticket, asked: Asked) -> list[Letter]:
        if not asked.approval or ticket.accepted.principal.via == "subagent":
            return []  # A subagent's question is put in its parent's turn too.
        facts = {"approval": asked.id, "tool": asked.approval.tool}
        return _notices(ticket, "turn.needs_approval", asked.id, facts)


def _name(ticket: Ticket, what: str) -> str:
    # With the time, since ids start again in a home whose sessions were all deleted.
    stamp = "".join(filter(str.isdigit, ticket.accepted.at))
    return f"turn-{ticket.session}-{ticket.accepted.number}-{stamp}-{what}"


def _notices(ticket: Ticket, event: str, what: str, facts: Mapping[str, object]) -> list[Letter]:
    """They point at the turn and hold none of its words: the far side may log them."""
    session, turn = ticket.session, ticket.accepted.number
    data = {"session": session, "turn": turn, "agent": ticket.agent, **facts}
    data |= {"job": job} if (job := ticket.accepted.budget.job) else {}
    return [
        Letter(
            _name(ticket, f"{what}-{name}"),
            f"webhook:{name}",
            json.dumps({"type": event, "timestamp": now(), "data": data}),
            session,
            turn,
        )
        for name, hook in ticket.setup.config.file.webhooks.outbound.items()
        if event in hook.events
    ]
