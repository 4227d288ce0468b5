"""Questions that come up while a command runs, such as one about a file or a host."""

import asyncio
from collections.abc import Awaitable, Callable

from crabtalk.runtime.approvals import ApprovalOutcome, PermissionRequest

TURN_HAS_ENDED = ApprovalOutcome(
    "denied", "it needs approval, and the turn that started it has ended"
)
WITHDRAWN = ApprovalOutcome("denied", "the command was stopped before the user answered")


class CommandQuestions:
    """The command waits for the answer, and its time limit does not run meanwhile."""

    def __init__(self, judge: Callable[[PermissionRequest], Awaitable[ApprovalOutcome]]) -> None:
        self._judge = judge
        self._open: set[asyncio.Future[ApprovalOutcome]] = set()
        self._is_closed = False
        self.answered = 0

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    async def ask(self, request: PermissionRequest) -> ApprovalOutcome:
        if self._is_closed:
            return TURN_HAS_ENDED
        question = asyncio.ensure_future(self._judge(request))
        self._open.add(question)
        try:
            await asyncio.wait([question])
        finally:
            question.cancel()
            self._open.discard(question)
            self.answered += 1
        return WITHDRAWN if question.cancelled() else question.result()

    async def wait(self) -> None:
        if self._open:
            await asyncio.wait(self._open)

    def withdraw(self) -> None:
        for question in self._open:
            question.cancel()

    def close(self) -> None:
        self._is_closed = True
        self.withdraw()
