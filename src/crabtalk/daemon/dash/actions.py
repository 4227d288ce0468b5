"""What the agent's pages can ask for. Most are requests of the protocol, as JSON."""

from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from msgspec import Struct

from crabllm import TextDelta, ThinkingDelta
from crabllm.server.admin.editing import validated
from crabllm.server.dash import Action, Body
from crabtalk.agent import events
from crabtalk.agent.errors import Refused
from crabtalk.daemon.handlers import handle
from crabtalk.protocol import pb

if TYPE_CHECKING:
    from crabtalk.daemon.dash import AgentDashboard

REQUESTS = (
    *("hello", "sessions", "get_session", "cancel", "list_approvals", "approve"),
    *("list_crons", "run_cron", "delete_cron", "cron_history"),
)


class WatchRequest(Struct, frozen=True):
    """Names the session that a page wants to follow."""

    session: int


async def _request(name: str, dash: "AgentDashboard", body: Body) -> Body:
    try:
        request = ParseDict({name: body}, pb.ClientMessage())
    except ParseError as error:
        raise Refused(400, str(error)[:500]) from None
    async with aclosing(handle(dash.daemon, request)) as replies:
        reply = await anext(replies)
    return MessageToDict(
        getattr(reply, reply.WhichOneof("msg") or "pong"),
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
    )


async def progress(dash: "AgentDashboard", body: Body) -> Body:
    """What the log does not hold yet of a session's latest turn. `mark` changes when it grows."""
    loaded = dash.daemon.runtime.loaded(validated(body, WatchRequest).session)
    queued = loaded.find_turn(0) if loaded else None
    text: list[str] = []
    tasks: dict[int, events.TaskChanged] = {}
    steps = earlier = 0
    for event in queued.feed.so_far if queued else ():
        match event:
            case TextDelta():
                text.append(event.text)
            case events.TaskChanged():
                tasks[earlier + event.number] = event
            case ThinkingDelta():
                pass
            case events.ToolFinished(call=call) if call.name == "delegate":
                steps, earlier = steps + 1, len(tasks)  # The next call counts from 1 again.
            case events.Notice():
                steps += 1
            case _:
                steps, text = steps + 1, []
    end = queued.feed.end if queued else None
    return {
        "mark": f"{queued.number}.{steps}.{bool(text)}" if queued else "",
        "running": bool(queued and not end),
        "text": "".join(text),
        "tasks": list(tasks.values()),
        "problem": end.message if end else "",
    }


ACTIONS: Mapping[str, Action] = {
    "agent/progress": progress,
    **{f"agent/{name}": partial(_request, name) for name in REQUESTS},
}
