"""Following a session. A page asks what is new, and the answer waits until something is."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from crabllm import TextDelta, ThinkingDelta
from crabllm.server.admin.editing import validated
from crabllm.server.dash import Body
from crabtalk.agent import events
from crabtalk.client.describe import last_frames
from crabtalk.context.size import used_tokens
from crabtalk.daemon.choices import last_choices
from crabtalk.daemon.dash import AgentDashboard
from crabtalk.daemon.dash.chat.items import cut, item_of, user_item
from crabtalk.daemon.dash.chat.markdown import render
from crabtalk.runtime.session import Session
from crabtalk.sessions.pages import Landmark, SessionPages

PAGE_ITEMS = 100
LONGEST_WAIT_S = 20
LOOK_INTERVAL_S = 0.08
"""The runtime does nothing for a watcher, who looks this often. It also paces a stream."""
Position = Annotated[int, Meta(ge=0)]


class WatchRequest(Struct, frozen=True):
    """A session, with the `end` and the `mark` of the last answer, if there was one."""

    session: int
    end: Position = 0
    mark: str = ""


class EarlierRequest(Struct, frozen=True):
    """A session, and the position of the first item that the page has."""

    session: int
    before: Position


async def watch(dash: AgentDashboard, body: Body) -> Body:
    """With `restart`, the items take the place of all that the page had."""
    wanted, runtime = validated(body, WatchRequest), dash.daemon.runtime
    session = await runtime.sessions.load(wanted.session)
    deadline = time.monotonic() + LONGEST_WAIT_S
    while wanted.mark and time.monotonic() < deadline and not dash.is_closing:
        await asyncio.sleep(LOOK_INTERVAL_S)
        if runtime.sessions.get(session.id) is not session or _mark(session) != wanted.mark:
            break
    session = await runtime.sessions.load(wanted.session)
    pages, transcript = session.pages, session.log.transcript
    await pages.catch_up()

    # There is no `await` from here to the end of `answer`, so no text is missed or shown twice.
    start, count = bisect_left(pages.landmarks, (wanted.end,)), len(pages.landmarks)
    is_behind = not wanted.end or count - start > PAGE_ITEMS
    restart = is_behind or pages.last_rewind >= wanted.end or wanted.end > pages.end
    if restart:
        start = _start_of_page(pages, count)
    landmarks, turn, info = pages.landmarks[start:], _turn(session), runtime.info(session.id)
    answer = {
        "mark": _mark(session),
        "end": pages.end,
        "restart": restart,
        "has_earlier": start > 0,
        "turn": turn,
        "about": {
            "title": info.title,
            "agent": info.agent,
            "folder": info.cwd,
            "choices": last_choices(dash.daemon, session),
            "cost_usd": transcript.cost_usd,
            "context_tokens": used_tokens(session.log.transcript),
        },
    }

    turn["text"] = await asyncio.to_thread(render, turn["text"])
    return answer | {"items": await _items(pages, landmarks)}


async def earlier(dash: AgentDashboard, body: Body) -> Body:
    wanted = validated(body, EarlierRequest)
    pages = (await dash.daemon.runtime.sessions.load(wanted.session)).pages
    await pages.catch_up()
    end = bisect_left(pages.landmarks, (wanted.before,))
    start = _start_of_page(pages, end)
    return {"has_earlier": start > 0, "items": await _items(pages, pages.landmarks[start:end])}


def _mark(session: Session) -> str:
    """It changes whenever there is something new to show."""
    queued = session.find_turn(0)
    progress = f"{queued.number}.{len(queued.feed.so_far)}" if queued else ""
    return f"{session.log.path.stat().st_size} {len(session.queue)} {progress}"


def _start_of_page(pages: SessionPages, end: int) -> int:
    """A page begins with a message, so that each result is on the page of its call."""
    start = max(end - PAGE_ITEMS, 0)
    while start and not pages.landmarks[start].stands_alone:
        start -= 1
    return start


async def _items(pages: SessionPages, landmarks: Sequence[Landmark]) -> list[Body]:
    if not landmarks:
        return []
    positions = [landmark.position for landmark in landmarks]
    found = zip(positions, await pages.read(positions), strict=True)
    return await asyncio.to_thread(
        lambda: [item_of(record, pages.typed) | {"position": at} for at, record in found]
    )


def _turn(session: Session) -> Body:
    """What the log does not hold of the latest turn."""
    queued, transcript = session.find_turn(0), session.log.transcript
    text: list[str] = []
    thinking: list[str] = []
    notices: list[str] = []
    asked: dict[str, events.Asked] = {}
    tasks: dict[int, events.TaskChanged] = {}
    todos: Sequence[events.TodoItem] = ()
    output = ""
    for event in queued.feed.so_far if queued else ():
        match event:
            case TextDelta():
                text.append(event.text)
            case ThinkingDelta():
                thinking.append(event.text)
            case events.StepEnded() | events.StepRestarted():
                text, thinking = [], []
            case events.Notice():
                notices.append(event.text)
            case events.Asked():
                asked[event.id] = event
            case events.Answered():
                asked.pop(event.id, None)
            case events.TaskChanged(state="finished" | "failed"):
                tasks.pop(event.number, None)  # It is in the log now.
            case events.TaskChanged():
                tasks[event.number] = event
            case events.CommandOutput():
                output = "\n".join(last_frames(event.text))
            case events.ToolFinished():
                output = ""
            case events.TodosChanged():
                todos = event.items
            case events.TurnEnded():
                text, thinking, todos, output = [], [], (), ""
    written = "".join(text)
    if queued and transcript.turns.so_far(queued.number).written[-1:] == (written,):
        written = ""  # A turn that is being stopped has logged it already.
    waiting = transcript.undelivered.values()
    return {
        "running": bool(session.queue),
        "text": written,
        "thinking": cut("".join(thinking)),
        "notices": notices,
        "asked": list(asked.values()),
        "tasks": list(tasks.values()),
        "todos": todos,
        "output": output,
        "waiting": [user_item(message.text, message.typed) for message in waiting],
    }
