"""The session browser."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from crabtalk.client.describe import count, one_line
from crabtalk.protocol import pb
from crabtalk.repl import render
from crabtalk.repl.dialogs import Action, Dialog
from crabtalk.repl.screen import Screen

MAX_ROWS = 16


class SessionBrowser(Dialog):
    """The list of sessions that `/resume` opens, filtered by what is typed."""

    prompt = "filter: "
    cursor = 0
    is_optional = True
    is_filtered = True

    def __init__(
        self,
        sessions: Sequence[pb.SessionInfo],
        resume: Callable[[int], Awaitable[None]],
        screen: Screen,
    ) -> None:
        """`sessions` come newest first; so do the groups, and the sessions within each."""
        groups: dict[str, list[pb.SessionInfo]] = {}
        for info in sessions:
            groups.setdefault(_group(info), []).append(info)
        self._sessions = [(info, _search_text(info)) for group in groups.values() for info in group]
        self._resume = resume
        self._screen = screen

    def rows(self, typed: str, height: int) -> list[RenderableType]:
        matching = self._matching(typed)
        room = max(min(height - 2, MAX_ROWS) - len(set(map(_group, matching))), 3)
        start = max(min(self.cursor - room // 2, len(matching) - room), 0)
        rows = list[RenderableType]()
        group = ""
        for number, info in enumerate(matching[start : start + room], start):
            if _group(info) != group:
                group = _group(info)
                rows.append(render.row((group, "bold")))
            rows.append(self._choice(number, self._describe(info)))
        place = f"{self.cursor + 1} of {len(matching):,}" if matching else "No session matches"
        return [*rows, render.row((f"{place} · arrows move · Enter resumes · Esc closes", "dim"))]

    def choices(self, typed: str) -> int:
        return len(self._matching(typed))

    def edited(self) -> None:
        self.cursor = 0

    def enter(self, typed: str) -> Action | None:
        matching = self._matching(typed)
        return partial(self._resume, matching[self.cursor].id) if matching else None

    def _matching(self, typed: str) -> list[pb.SessionInfo]:
        wanted = typed.casefold().split()
        return [info for info, words in self._sessions if all(w in words for w in wanted)]

    def _describe(self, info: pb.SessionInfo) -> Text:
        columns = self._screen.size.columns
        title = Text(one_line(info.title, 200) or "(no title)")
        title.truncate(max(min(columns - 44, 50), 10), overflow="ellipsis", pad=True)
        updated = datetime.fromisoformat(info.updated_at).astimezone()
        when = "running now" if info.active else f"{updated:%Y-%m-%d %H:%M}"
        where = one_line(render.folder(info.cwd), 200) if columns >= 110 and info.cwd else ""
        details = f" {count(info.message_count, 'message'):>14}  {when:<16}  {where}"
        return Text.assemble((f"{info.id:>4}  ", "dim"), title, (details.rstrip(), "dim"))


def _group(info: pb.SessionInfo) -> str:
    return f"{one_line(info.agent, 40)} · {one_line(info.created_by, 40)}"


def _search_text(info: pb.SessionInfo) -> str:
    return f"{info.id} {info.agent} {info.created_by} {info.title}".casefold()
