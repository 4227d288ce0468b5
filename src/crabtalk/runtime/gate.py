"""The permission stage: decide about a call, and where that says so, ask the owner."""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from crabllm import ToolCall
from crabtalk.agent.events import Approval, Denial
from crabtalk.agent.tool import Access, Arguments, Question, ToolError, Turn
from crabtalk.config.text import utf8
from crabtalk.guard.policy import Policy
from crabtalk.guard.rules import rules_for, rules_for_folder
from crabtalk.runtime.questions import Pending, Questions
from crabtalk.runtime.workplace import Workplace
from crabtalk.sessions.records import Decided

MAX_DIFF = 200_000
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intent:
    """A valid call, with its paths resolved once and for all in `turn`."""

    call: ToolCall
    arguments: Arguments
    access: Access
    turn: Turn
    concern: str = ""
    """Why it goes beyond the sandbox, if that came to light only while a command ran."""


@dataclass
class SessionApprovals:
    """What the owner has allowed for the rest of one session."""

    calls: set[tuple[str, Access]] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)
    """Hidden folders that may be read."""

    def __bool__(self) -> bool:
        return bool(self.calls or self.folders)


class Ruling(Struct, frozen=True):
    decision: str
    """allowed, approved or denied."""
    reason: str


class Gate:
    def __init__(
        self,
        policy: Policy,
        workplace: Workplace,
        questions: Questions,
        approved: SessionApprovals,
        record: Callable[[Decided], None],
    ) -> None:
        self._policy = policy
        self._workplace = workplace
        self._approved = approved
        self._record = record
        self._asked: dict[tuple[ToolCall, Access], Pending] = {}
        self._folder_locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.questions = questions
        self.denied: list[Denial] = []
        self.refusals_running = 0

    async def judge(self, intent: Intent, later: Iterable[Intent] = ()) -> Ruling:
        """If it must ask, it asks about the `later` calls of the same reply in one go."""
        try:
            # Reads run side by side, and the answer about one may open the folder of the next.
            folder = self._folder_to_open(intent.access)
            async with self._folder_locks[folder] if folder else nullcontext():
                ruling = await self._judge(intent, later)
        except ToolError:
            raise
        except Exception as error:
            log.exception("the permission check for %s failed", intent.call.name)
            ruling = Ruling("denied", f"the permission check failed ({error})")
        if ruling.decision == "denied":
            self.note_denial(intent, ruling.reason)
        return ruling

    async def decide(self, intent: Intent) -> Decided:
        """By the policy alone."""
        gap = intent.concern or await self._workplace.gap(intent.access)
        decision = self._policy.decide(intent.call.name, intent.access, gap)
        return Decided(intent.call.id, decision.verdict, decision.reason)

    def note_denial(self, intent: Intent, reason: str) -> None:
        self.denied.append(Denial(intent.call.name, utf8(intent.access.target[:2000]), reason))

    async def ask(self, questions: Sequence[Question]) -> str:
        attended = self._policy.principal.attended
        if attended and (answer := await self.questions.ask(questions)) is not None:
            return answer
        reason = "nobody answered" if attended else "nobody is there to answer"
        self.denied.append(Denial("ask_user", questions[0].question, reason))
        raise ToolError(f"No answer: {reason}. Do not ask again; decide, and say what you assumed.")

    def may_read(self, path: Path, tool: str = "read", opened: str = "") -> bool:
        """For a file that a search comes across. `opened` is the folder of an approved one."""
        real = Path(os.path.realpath(path)) if path.is_symlink() else path
        verdict = self._policy.decide(tool, Access("read", str(real))).verdict
        return verdict == "allow" or (
            verdict == "ask" and bool(opened) and real.is_relative_to(opened)
        )

    def withdraw(self) -> None:
        """Close the questions about calls that never came to run."""
        while self._asked:
            self.questions.close(self._asked.popitem()[1])

    async def _judge(self, intent: Intent, later: Iterable[Intent]) -> Ruling:
        self._record(decision := await self.decide(intent))
        ruling, principal = self._unasked(intent, decision), self._policy.principal
        if ruling.decision != "ask":
            if pending := self._asked.pop((intent.call, intent.access), None):
                self.questions.close(pending)  # An answer about another call has settled it.
            return ruling
        if not (principal.attended and principal.owner):
            nobody = "nobody is there to give it" if principal.owner else "a guest cannot give it"
            return Ruling("denied", f"it needs approval ({ruling.reason}), and {nobody}")
        if (intent.call, intent.access) not in self._asked:
            await self._ask_together(intent, ruling.reason, later)
        pending = self._asked.pop((intent.call, intent.access))
        verdict = await self.questions.verdict(pending)
        if verdict is None or verdict.choice == "deny":
            self.refusals_running += 1
            why = f" ({verdict.reason})" if verdict and verdict.reason else ""
            return Ruling(
                "denied", f"the user said no{why}" if verdict else "nobody answered in time"
            )
        self.refusals_running = 0
        if verdict.choice == "once":
            shown = pending.asked.approval
            if shown and shown.diff != (await self._approval(intent, ruling.reason)).diff:
                return await self._judge(intent, ())  # The file has changed since it was shown.
        else:
            self._approved.calls.add((intent.call.name, intent.access))
            if folder := self._folder_to_open(intent.access):
                self._approved.folders.add(folder)
        return Ruling("approved", f"{ruling.reason}; the user said {verdict.choice}")

    def _unasked(self, intent: Intent, decision: Decided) -> Ruling:
        name, access = intent.call.name, intent.access
        remembered = self._policy.principal.owner and (name, access) in self._approved.calls
        if decision.verdict == "ask" and remembered:
            return Ruling("approved", "approved earlier in this session")
        words = {"allow": "allowed", "deny": "denied", "ask": "ask"}
        return Ruling(words[decision.verdict], decision.reason)

    async def _ask_together(self, first: Intent, reason: str, later: Iterable[Intent]) -> None:
        approvals = [(first, await self._approval(first, reason))]
        for intent in later:
            ruling = self._unasked(intent, await self.decide(intent))
            # A change to a file cannot be shown before an earlier one to it has been made.
            # And one answer may open the folder that several reads are in.
            subject = self._folder_to_open(intent.access) or intent.access
            subjects = (self._folder_to_open(e.access) or e.access for e, _ in approvals)
            fresh = subject not in subjects
            if (
                ruling.decision == "ask"
                and fresh
                and (intent.call, intent.access) not in self._asked
            ):
                try:
                    approvals.append((intent, await self._approval(intent, ruling.reason)))
                except (ToolError, OSError):
                    continue
        for intent, approval in approvals:
            self._asked[intent.call, intent.access] = self.questions.open_approval(approval)

    def _folder_to_open(self, access: Access) -> Path | None:
        if access.kind != "read":
            return None
        return self._policy.boundary.folder_to_open(Path(access.target))

    async def _approval(self, intent: Intent, reason: str) -> Approval:
        call, access = intent.call, intent.access
        diff = await asyncio.to_thread(intent.arguments.preview, intent.turn)
        rules = rules_for(call.name, access)
        if folder := self._folder_to_open(access):
            reason += f"; allowing it for the session or always opens all of {folder}"
            rules = rules_for_folder(folder)
        return Approval(
            call_id=call.id,
            tool=call.name,
            target=utf8(access.target or call.arguments),
            reason=utf8(reason),
            diff=diff[:MAX_DIFF],
            diff_is_cut=len(diff) > MAX_DIFF,
            rules=tuple(rules),
        )
