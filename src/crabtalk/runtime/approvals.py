"""Where an approval is decided: the policy judges a call, and if need be the owner is asked."""

import asyncio
import logging
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from crabllm import ToolCall
from crabtalk.agent.events import Approval, Denial, Question
from crabtalk.config.text import utf8
from crabtalk.guard.policy import Policy
from crabtalk.guard.rules import NETWORK_RULE, Rule, covering, rules_for, rules_for_folder
from crabtalk.runtime.call_sentence import as_sentence
from crabtalk.runtime.questions import Pending, Questions
from crabtalk.sdk import Access, ToolError
from crabtalk.sessions.records import Decided

MAX_DIFF_CHARACTERS = 200_000
TELL_THE_USER = "Do not try it another way; tell the user."
NAME_THE_RULE = "Do not try it another way; tell the user that the allow rule {} would permit it."
FOLLOW_THE_USER = "Do as they say, and do not try it another way."
PUT_IT_IN_THE_PLAN = "Put it in your plan; the user can then leave plan mode."
log = logging.getLogger(__name__)


class SessionApprovals(Struct):
    """What the owner has allowed for the rest of one session."""

    calls: set[tuple[str, Access]] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)
    """Hidden folders that may be read."""
    rules: set[Rule] = field(default_factory=set)
    sandbox_has_blocked: bool = False
    """Until it has, a command has no cause to leave the sandbox."""

    def __bool__(self) -> bool:
        return bool(self.calls or self.folders or self.rules or self.sandbox_has_blocked)


class PermissionRequest(Struct, frozen=True):
    """A call, with what it would touch."""

    call: ToolCall
    access: Access
    preview: Callable[[], str] = str
    """Gives the change that it would make, as a diff. It blocks."""
    concern: str = ""
    """Why it goes beyond the sandbox, if that came to light only while a command ran."""
    rules: tuple[str, ...] = ()
    """What an answer for the session or for always allows, if that is more than this call."""
    note: str = ""
    """Goes with the question, to say so."""
    kept_in_sandbox: bool = False
    """Whether the call wanted to leave the sandbox, and is tried inside first."""

    @property
    def key(self) -> tuple[ToolCall, Access]:
        return self.call, self.access


class ApprovalOutcome(Struct, frozen=True):
    """What became of a request. `ask` is only ever a stage on the way."""

    decision: Literal["allowed", "approved", "denied", "ask"]
    reason: str
    way_on: str = TELL_THE_USER
    """What the model should do after a denial."""

    @property
    def explanation(self) -> str:
        return f"{self.reason}. {self.way_on}"


class Approver:
    """Decides whether each call of one turn may run."""

    def __init__(
        self,
        policy: Policy,
        sandbox_gap: Callable[[Access], Awaitable[str]],
        questions: Questions,
        approved: SessionApprovals,
        record: Callable[[Decided], None],
    ) -> None:
        self._policy = policy
        self._sandbox_gap = sandbox_gap
        self._questions = questions
        self._approved = approved
        self._record = record
        self._asked: dict[tuple[ToolCall, Access], Pending] = {}
        self._folder_locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.denied: list[Denial] = []
        self.refusals_in_a_row = 0

    async def judge(
        self, request: PermissionRequest, later: Iterable[PermissionRequest] = ()
    ) -> ApprovalOutcome:
        """If it must ask, it asks about the `later` calls of the same reply in one go."""
        try:
            # Reads run side by side, and the answer about one may open the folder of the next.
            folder = self._folder_to_open(request.access)
            async with self._folder_locks[folder] if folder else nullcontext():
                ruling = await self._judge(request, later)
        except ToolError:
            raise
        except Exception as error:
            log.exception("the permission check for %s failed", request.call.name)
            ruling = ApprovalOutcome("denied", f"the permission check failed ({error})")
        if ruling.decision == "denied":
            self.note_denial(request, ruling.reason)
        return ruling

    async def without_asking(self, request: PermissionRequest) -> ApprovalOutcome:
        """By the policy and the session's earlier answers. Nothing is recorded."""
        return self._without_asking(request, await self.decide(request))

    @property
    def approved_hosts(self) -> list[str]:
        rules = self._approved.rules if self._policy.principal.owner else ()
        return sorted(rule.pattern for rule in rules if rule.tool == NETWORK_RULE and rule.pattern)

    async def decide(self, request: PermissionRequest) -> Decided:
        """By the policy alone."""
        gap = request.concern or await self._sandbox_gap(request.access)
        decision = self._policy.decide(request.call.name, request.access, gap)
        return Decided(request.call.id, decision.verdict, decision.reason, request.kept_in_sandbox)

    def note_blocked(self) -> None:
        self._approved.sandbox_has_blocked = True

    def is_needless_escape(self, request: PermissionRequest) -> bool:
        """Whether leaving the sandbox would take a question, before it has blocked anything."""
        name, access = request.call.name, request.access
        if not self._policy.principal.owner:
            return False  # Nobody is asked for a guest, who is refused at once.
        if self._approved.sandbox_has_blocked or self._was_approved(request):
            return False
        return self._policy.decide(name, access).verdict != "allow"

    def note_denial(self, request: PermissionRequest, reason: str) -> None:
        self.denied.append(Denial(request.call.name, utf8(request.access.target[:2000]), reason))

    async def ask(self, questions: Sequence[Question]) -> str:
        """A tool's own questions to the person."""
        reason = "nobody is there to answer"
        if self._policy.principal.attended:
            answer = await self._questions.ask(questions)
            if answer is not None:
                return answer
            reason = "nobody answered"
        self.denied.append(Denial("ask_user", questions[0].question, reason))
        raise ToolError(
            f"No answer: {reason}. Do not ask again. Decide, do the task with your other tools, "
            "and then say what you assumed."
        )

    def may_read(self, path: Path, tool: str = "read", approved: str = "") -> bool:
        """For a file that a search comes across. `approved` is the folder that it was let into."""
        real = Path(os.path.realpath(path)) if path.is_symlink() else path
        verdict = self._policy.decide(tool, Access("read", str(real))).verdict
        if verdict == "ask":
            return bool(approved) and real.is_relative_to(approved)
        return verdict == "allow"

    def withdraw(self) -> None:
        """Close the questions about calls that never came to run."""
        while self._asked:
            self._questions.close(self._asked.popitem()[1])

    async def _judge(
        self, request: PermissionRequest, later: Iterable[PermissionRequest]
    ) -> ApprovalOutcome:
        decision = await self.decide(request)
        self._record(decision)
        ruling, principal = self._without_asking(request, decision), self._policy.principal
        if ruling.decision != "ask":
            if request.key in self._asked:  # An answer about another call has settled it.
                self._questions.close(self._asked.pop(request.key))
            return ruling
        if not (principal.attended and principal.owner):
            nobody = "nobody is there to give it" if principal.owner else "a guest cannot give it"
            reason = f"it needs approval ({ruling.reason}), and {nobody}"
            return ApprovalOutcome("denied", reason, self._way_on(request))
        if request.key not in self._asked:
            await self._ask_together(request, ruling.reason, later)
        return await self._await_answer(request, ruling.reason)

    async def _await_answer(self, request: PermissionRequest, reason: str) -> ApprovalOutcome:
        pending = self._asked.pop(request.key)
        verdict = await self._questions.verdict(pending)
        if verdict is None or verdict.choice == "deny":
            self.refusals_in_a_row += 1
            if verdict is None:
                return ApprovalOutcome("denied", "nobody answered in time")
            if verdict.reason:
                return ApprovalOutcome(
                    "denied", f"the user said no ({verdict.reason})", FOLLOW_THE_USER
                )
            return ApprovalOutcome("denied", "the user said no")
        self.refusals_in_a_row = 0
        if verdict.choice == "once" or request.access.kind == "configure":
            shown = pending.asked.approval
            if shown and shown.diff != (await self._approval(request, reason)).diff:
                return await self._judge(request, ())  # The file has changed since it was shown.
        else:
            self._approved.calls.add((request.call.name, request.access))
            # The turn keeps its settings, so it does not see the rules that "always" has saved.
            saved = pending.asked.approval if verdict.choice == "always" else None
            self._approved.rules.update(map(Rule.parse, saved.rules if saved else request.rules))
            if folder := self._folder_to_open(request.access):
                self._approved.folders.add(folder)
        return ApprovalOutcome("approved", f"{reason}; the user said {verdict.choice}")

    def _without_asking(self, request: PermissionRequest, decision: Decided) -> ApprovalOutcome:
        if decision.verdict == "allow":
            return ApprovalOutcome("allowed", decision.reason)
        if decision.verdict != "ask":
            return ApprovalOutcome("denied", decision.reason, self._way_on(request))
        if self._was_approved(request):
            return ApprovalOutcome("approved", "approved earlier in this session")
        return ApprovalOutcome("ask", decision.reason)

    def _was_approved(self, request: PermissionRequest) -> bool:
        name, access, approved = request.call.name, request.access, self._approved
        if not self._policy.principal.owner or access.kind == "configure":
            return False
        rule = covering(list(approved.rules), name, access, self._policy.cwd)
        return (name, access) in approved.calls or rule is not None

    def _way_on(self, request: PermissionRequest) -> str:
        """For a call that is denied without the user having been asked."""
        policy = self._policy
        if not policy.principal.owner or policy.denying_rule(request.call.name, request.access):
            return TELL_THE_USER
        if policy.mode == "plan":
            return PUT_IT_IN_THE_PLAN
        rules = request.rules or rules_for(request.call.name, request.access)
        if rules and policy.would_allow(rules, request.call.name, request.access, request.concern):
            return NAME_THE_RULE.format(", ".join(f"`{rule}`" for rule in rules))
        return TELL_THE_USER

    async def _ask_together(
        self, first: PermissionRequest, reason: str, later: Iterable[PermissionRequest]
    ) -> None:
        approvals = {first.key: await self._approval(first, reason)}
        # One question a subject: a change to a file cannot be shown before an earlier one to it
        # has been made, and one answer may open the folder that several reads are in.
        subjects = {self._subject_of(first)}
        for request in later:
            ruling = self._without_asking(request, await self.decide(request))
            is_new = self._subject_of(request) not in subjects and request.key not in self._asked
            if ruling.decision == "ask" and is_new:
                try:
                    approvals[request.key] = await self._approval(request, ruling.reason)
                except (ToolError, OSError):
                    continue
                subjects.add(self._subject_of(request))
        for key, approval in approvals.items():
            self._asked[key] = self._questions.open_approval(approval)

    def _subject_of(self, request: PermissionRequest) -> object:
        if request.access.kind == "undeclared":
            return request.call
        return self._folder_to_open(request.access) or request.access

    def _folder_to_open(self, access: Access) -> Path | None:
        if access.kind != "read":
            return None
        return self._policy.boundary.folder_to_open(Path(access.target))

    async def _approval(self, request: PermissionRequest, reason: str) -> Approval:
        call, access = request.call, request.access
        diff = await asyncio.to_thread(request.preview)
        rules = list(request.rules) or rules_for(call.name, access)
        if request.note:
            reason += f"; {request.note}"
        if folder := self._folder_to_open(access):
            reason += f"; allowing it for the session or always opens all of {folder}"
            rules = rules_for_folder(folder)
        names_its_object = access.target and access.kind != "none"
        return Approval(
            call_id=call.id,
            tool=call.name,
            target=utf8(access.target if names_its_object else as_sentence(call)),
            reason=utf8(reason),
            diff=diff[:MAX_DIFF_CHARACTERS],
            diff_is_cut=len(diff) > MAX_DIFF_CHARACTERS,
            rules=tuple(rules),
        )
