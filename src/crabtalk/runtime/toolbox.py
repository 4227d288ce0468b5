"""Everything that one turn needs to run tools, put together."""

from functools import partial
from pathlib import Path
from typing import cast

from crabllm import ToolCall
from crabtalk.agent.tool import Access, Arguments, Command, Grant, Turn
from crabtalk.config.names import Mode
from crabtalk.context.prompt import result_limit
from crabtalk.guard.boundary import Boundary, draw
from crabtalk.guard.policy import Policy
from crabtalk.guard.redacted import RedactedCapture
from crabtalk.guard.rules import Rule
from crabtalk.runtime.gate import Gate, Intent, SessionApprovals
from crabtalk.runtime.hooks import Hooks
from crabtalk.runtime.pipeline import Pipeline
from crabtalk.runtime.ticket import Ticket
from crabtalk.runtime.workplace import Workplace
from crabtalk.sessions.log import SessionLog
from crabtalk.sessions.records import Granted, Seen, Todos
from crabtalk.sessions.transcript import Transcript


class Toolbox:
    def __init__(self, ticket: Ticket, session: SessionLog, approved: SessionApprovals) -> None:
        transcript, limit = session.transcript, result_limit(ticket.window)
        output_dir = ticket.setup.home.output / str(ticket.session)
        self.ticket, self._session = ticket, session
        self.tell = ticket.feed.tell
        self.policy = _policy(ticket, transcript, approved)
        capture = partial(RedactedCapture, output_dir, limit, ticket.setup.secrets)
        self.workplace = Workplace(ticket, self.policy, capture, self._confirm)
        self.gate = Gate(self.policy, self.workplace, ticket.questions, approved, session.append)
        self.turn = Turn(
            session=ticket.session,
            number=ticket.accepted.number,
            principal=ticket.accepted.principal,
            audience=ticket.audience,
            cwd=self.policy.cwd,
            text=ticket.accepted.text,
            output_dir=output_dir,
            result_limit=limit,
            may_read=self.gate.may_read,
            ask=self.gate.ask,
            shell=self._shell,
            taint=transcript.taint,
            in_context=transcript.holds,
            redact=ticket.setup.secrets.redact,
            seen_files=transcript.seen_files,
            note_seen=lambda view: session.append(Seen(view)),
            caller=ticket.caller,
            keep_todos=lambda text: session.append(Todos(text)),
            grant=self._grant,
            tell=self.tell,
        )
        self.hooks = Hooks(ticket, self.turn, self.workplace, self.gate)
        self.pipeline = Pipeline(ticket, session, self.turn, self.workplace, self.gate, self.hooks)

    def _grant(self, grant: Grant) -> None:
        self._session.append(Granted(str(grant.source), grant.rules, grant.asked_for))
        self.policy.take(grant)

    async def _confirm(self, access: Access, concern: str) -> str:
        tool = "write" if access.kind == "write" else "bash"
        intent = Intent(ToolCall("command", tool, "{}"), Arguments(), access, self.turn, concern)
        ruling = await self.gate.judge(intent)
        return ruling.reason if ruling.decision == "denied" else ""

    async def _shell(self, command: str, unsandboxed: bool) -> Command:
        return await self.workplace.shell(command, unsandboxed or self.policy.bypasses)


def _policy(ticket: Ticket, transcript: Transcript, approved: SessionApprovals) -> Policy:
    accepted, settings = ticket.accepted, ticket.setup.config.file
    permissions, cwd, writable = settings.permissions, Path(accepted.cwd), settings.sandbox.writable
    granted = (*accepted.allow, *(() if accepted.principal.owner else permissions.guests))
    if not accepted.principal.owner:  # The rest of what they sent, or of a long result.
        granted += (f"read({ticket.setup.home.output / str(ticket.session)})",)

    def boundary() -> Boundary:
        shown = [path for feature in ticket.features for path in feature.readable(ticket.audience)]
        home, hidden = ticket.setup.home, settings.sandbox.hidden
        readable = settings.sandbox.readable if accepted.principal.owner else ()
        return draw(home, ticket.session, cwd, writable, ticket.environ, shown, hidden, readable)

    return Policy(
        principal=accepted.principal,
        mode=cast(Mode, accepted.mode) or permissions.mode,
        cwd=cwd,
        draw=boundary,
        allow=[Rule.parse(rule) for rule in permissions.allow],
        ask=[Rule.parse(rule) for rule in permissions.ask],
        deny=[Rule.parse(rule) for rule in permissions.deny],
        granted=[Rule.parse(rule) for rule in granted],
        taint=transcript.taint,
        links=transcript.links,
        opened_folders=approved.folders if accepted.principal.owner else frozenset(),
        environ=ticket.environ,
    )
