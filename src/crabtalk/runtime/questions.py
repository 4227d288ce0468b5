"""Questions that a turn has put to its person, approvals among them."""

import asyncio
import os
from collections.abc import Callable, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from crabtalk.agent.errors import Refused
from crabtalk.agent.events import Answered, Approval, Asked, Event, Option, Question

ANSWER_TIMEOUT_S = 600
Choice = Literal["once", "session", "always", "deny"]
# An approval is also an ordinary question, so that a client that knows only those can answer it.
LABELS: dict[str, Choice] = {
    "Allow once": "once",
    "Allow for this session": "session",
    "No": "deny",
}


class Verdict(Struct, frozen=True):
    """The owner's answer to an approval."""

    choice: Choice
    reason: str = ""


class Pending(Struct, frozen=True):
    """A question that waits for its answer."""

    asked: Asked
    answer: asyncio.Future[str | Verdict | None]
    timer: asyncio.TimerHandle


class Questions:
    """The open questions of one turn. One that is not answered in time gets None."""

    def __init__(self, publish: Callable[[Event], None]) -> None:
        self._publish = publish
        self._open: dict[str, Pending] = {}
        self.of_subagents: list[Questions] = []
        """Those of the turn's subagents, which can be answered here too."""

    @property
    def unanswered(self) -> list[Asked]:
        return [pending.asked for pending in self._open.values()]

    async def ask(self, questions: Sequence[Question]) -> str | None:
        answer = await self._wait(self._post(tuple(questions), None))
        return answer if isinstance(answer, str) else None

    def open_approval(self, approval: Approval) -> Pending:
        text = f"Allow {approval.tool}: {approval.target} ({approval.reason})?"
        return self._post((Question(text, tuple(map(Option, LABELS)), "Approval"),), approval)

    async def verdict(self, pending: Pending) -> Verdict | None:
        answer = await self._wait(pending)
        return _verdict_in(answer) if isinstance(answer, str) else answer

    def holder(self, question: str) -> "Questions":
        """Those among which a question is open: the turn's own, or a subagent's."""
        for questions in (self, *(inner.holder(question) for inner in self.of_subagents)):
            if question in questions._open or (questions._open and not question):
                return questions
        return self

    def find(self, question: str) -> Asked:
        """With no id, the oldest question is meant."""
        if pending := self._open.get(question or next(iter(self._open), "")):
            return pending.asked
        raise Refused(404, "That question is not open: it was answered, or its turn has ended.")

    def answer(self, question: str, answer: str | Verdict) -> None:
        asked = self.find(question)
        if isinstance(answer, Verdict) and not asked.approval:
            raise Refused(400, "That question is not an approval. Answer it with reply_to_ask.")
        self._settle(asked.id, answer)

    def close(self, pending: Pending) -> None:
        self._settle(pending.asked.id, None)

    def _post(self, questions: tuple[Question, ...], approval: Approval | None) -> Pending:
        asked, loop = Asked(os.urandom(4).hex(), questions, approval), asyncio.get_running_loop()
        timer = loop.call_later(ANSWER_TIMEOUT_S, self._settle, asked.id, None)
        pending = self._open[asked.id] = Pending(asked, loop.create_future(), timer)
        self._publish(asked)
        return pending

    async def _wait(self, pending: Pending) -> str | Verdict | None:
        try:
            return await pending.answer
        finally:
            self.close(pending)

    def _settle(self, question: str, answer: str | Verdict | None) -> None:
        if pending := self._open.pop(question, None):
            pending.timer.cancel()
            if not pending.answer.done():
                pending.answer.set_result(answer)
            self._publish(Answered(question))


def _verdict_in(answer: str) -> Verdict:
    try:
        label = " ".join(msgspec.json.decode(answer, type=dict[str, str]).values())
    except msgspec.DecodeError:
        label = answer
    return Verdict(LABELS[label]) if label in LABELS else Verdict("deny", label)
