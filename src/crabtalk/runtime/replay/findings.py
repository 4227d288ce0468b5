"""What a replay found."""

import json
from collections.abc import Callable, Iterable
from difflib import unified_diff
from typing import Literal

from msgspec import Struct, field

from crabllm import Tool

Kind = Literal["request", "permission", "turn"]


class Difference(Struct, kw_only=True):
    """One thing that today's harness would do otherwise."""

    session: int
    turn: int
    step: int
    kind: Kind
    subject: str
    recorded: str
    today: str
    diff: str
    times: int = 1
    """It is placed where it first shows."""


class Report(Struct):
    """What was compared, and what differs."""

    sessions: list[int]
    requests: int = 0
    decisions: int = 0
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Findings:
    """Adds one session's differences to a report."""

    def __init__(self, report: Report, session: int, redact: Callable[[str], str]) -> None:
        self.report, self._session, self._redact = report, session, redact
        self.turn = self.step = 0
        self._known: dict[tuple[str, str, str], Difference] = {}

    def compare(self, kind: Kind, subject: str, recorded: str, today: str) -> None:
        if recorded == today:
            return
        # Before the diff, which would split a secret of several lines.
        subject, recorded, today = map(self._redact, (subject, recorded, today))
        if known := self._known.get((subject, recorded, today)):
            known.times += 1
            return
        lines = unified_diff(recorded.split("\n"), today.split("\n"), n=1, lineterm="")
        self._known[subject, recorded, today] = found = Difference(
            session=self._session,
            turn=self.turn,
            step=self.step,
            kind=kind,
            subject=subject,
            recorded=recorded,
            today=today,
            diff="\n".join(line for line in list(lines)[3:] if line[1:]),
        )
        self.report.differences.append(found)

    def compare_tools(self, recorded: Iterable[Tool], today: Iterable[Tool]) -> None:
        old, new = ({tool.name: tool for tool in tools} for tools in (recorded, today))
        for name in old | new:
            if old.get(name) != new.get(name):
                self.compare(
                    "request", f"the tool {name}", _text(old.get(name)), _text(new.get(name))
                )
        if old.keys() == new.keys():
            self.compare("request", "the tools' order", ", ".join(old), ", ".join(new))


def _text(tool: Tool | None) -> str:
    return f"{tool.description}\n{json.dumps(tool.parameters, indent=1)}" if tool else ""
