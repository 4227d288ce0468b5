"""Requests about stored sessions."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime

from google.protobuf.message import Message as Proto

from crabllm import Message, ToolResult
from crabtalk.agent.errors import Refused
from crabtalk.agent.principal import OWNER, OWNER_SENDER
from crabtalk.client.describe import CONTROLS
from crabtalk.config.names import DASHBOARD_CHANNEL
from crabtalk.context.size import used_tokens
from crabtalk.daemon.choices import last_choices
from crabtalk.daemon.encoding import call_info
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import MAX_FRAME, pb
from crabtalk.runtime import erasure
from crabtalk.sessions.catalog import SessionInfo
from crabtalk.sessions.log import read_records
from crabtalk.sessions.records import MessageAdded, Record

DEFAULT_LISTED = 1000
MAX_LISTED = 10_000
LONGEST_TITLE = 100


async def sessions(daemon: Daemon, request: pb.Sessions) -> pb.SessionList:
    busy = daemon.runtime.busy_sessions
    if request.key:
        keyed = daemon.runtime.store.keyed(OWNER_SENDER, request.key)
        return pb.SessionList(
            sessions=[on_the_wire(keyed[0], keyed[0].id in busy)] if keyed else []
        )
    found = daemon.runtime.store.listing_for(
        request.person or OWNER,
        min(request.limit or DEFAULT_LISTED, MAX_LISTED),
        closed=None if request.closed else False,
        cwd=request.cwd or None,
        via="" if request.cwd else None,
    )
    return pb.SessionList(sessions=[on_the_wire(info, info.id in busy) for info in found])


async def get_session(daemon: Daemon, request: pb.GetSessionMsg) -> pb.SessionDetail:
    runtime = daemon.runtime
    loaded = await runtime.sessions.load(request.session)
    pages = loaded.pages
    await pages.catch_up()
    positions, rewound = pages.messages[request.offset :], pages.rewound
    waiting = list(pages.waiting.values())[max(request.offset - len(pages.messages), 0) :]
    said = await pages.read(positions, max_bytes=MAX_FRAME // 2)
    messages = []
    for position, record in zip(positions, said, strict=False):
        assert isinstance(record, MessageAdded)
        messages.append(_history_message(record.message))
        messages[-1].rewound = position in rewound
    if len(said) == len(positions):
        messages += [pb.HistoryMessage(role="user", content=text) for text in waiting]

    info = runtime.info(request.session)
    detail = pb.SessionDetail(
        info=on_the_wire(info, info.id in runtime.busy_sessions),
        file_path=str(runtime.store.path(info)),
        context_tokens=used_tokens(loaded.log.transcript),
    )
    if pages.last_from_owner and pages.last_from_owner.principal.channel == DASHBOARD_CHANNEL:
        chosen = last_choices(daemon, loaded)
        detail.model = chosen.model or ""
        detail.mode = chosen.mode or ""
        detail.effort = chosen.effort or ""
    redact = runtime.settings.current.secrets.redactor()
    if request.redact:
        _redact(detail.info, redact)
    room = MAX_FRAME // 2
    for message in messages:
        if request.redact:
            _redact(message, redact)
        room -= message.ByteSize()
        if room < 0 and detail.messages:
            break
        detail.messages.append(message)
    detail.more = len(detail.messages) < len(positions) + len(waiting)
    return detail


async def list_conversations(
    daemon: Daemon, request: pb.ListConversationsMsg
) -> pb.ConversationList:
    store = daemon.runtime.store
    found = store.listing_for(
        OWNER, MAX_LISTED, agent=request.agent or None, sender=request.sender or None
    )
    conversations = (
        pb.ConversationInfo(
            agent=info.agent,
            sender=info.sender,
            seq=info.seq,
            title=info.title,
            file_path=str(store.path(info)),
            message_count=info.message_count,
            alive_secs=max(int(info.updated - info.created), 0),
            date=f"{datetime.fromtimestamp(info.updated):%Y-%m-%d}",
            session=info.id,
        )
        for info in found
    )
    return pb.ConversationList(conversations=conversations)


async def compact(daemon: Daemon, request: pb.CompactMsg) -> pb.CompactResponse:
    return pb.CompactResponse(summary=await daemon.runtime.compact(request.session))


async def rename(daemon: Daemon, request: pb.RenameMsg) -> None:
    title = " ".join(request.title.split())
    if not (0 < len(title) <= LONGEST_TITLE) or CONTROLS.search(title):
        raise Refused(400, f"A title is one line of 1 to {LONGEST_TITLE} characters.")
    daemon.runtime.store.set_title((await daemon.runtime.sessions.load(request.session)).log, title)


async def kill(daemon: Daemon, request: pb.KillMsg) -> None:
    await daemon.runtime.close_session(request.session)


async def delete_session(daemon: Daemon, request: pb.DeleteSessionMsg) -> pb.ErasureReport:
    try:
        # Once begun it goes on, even if the caller leaves.
        deleting = erasure.delete_session(daemon.runtime, request.session)
        deleted, notes = await asyncio.shield(deleting)
    except OSError as error:
        raise Refused(500, f"Session {request.session} is not yet fully erased. {error}") from None
    return pb.ErasureReport(sessions=deleted, notes=notes)


async def records_of(daemon: Daemon, session: int) -> list[Record]:
    runtime = daemon.runtime
    try:
        return await asyncio.to_thread(read_records, runtime.store.path(runtime.info(session)))
    except FileNotFoundError:  # It got its title, and so a new name, this very moment.
        return await asyncio.to_thread(read_records, runtime.store.path(runtime.info(session)))


def on_the_wire(info: SessionInfo, active: bool) -> pb.SessionInfo:
    return pb.SessionInfo(
        id=info.id,
        agent=info.agent,
        created_by=info.sender,
        message_count=info.message_count,
        alive_secs=max(int(time.time() - info.created), 0),
        active=active,
        title=info.title,
        cwd=info.cwd,
        updated_at=datetime.fromtimestamp(info.updated, UTC).isoformat(timespec="seconds"),
        cost_usd=info.cost_usd,
        closed=bool(info.closed),
        via=info.via,
    )


def _history_message(message: Message) -> pb.HistoryMessage:
    if message.blocks and isinstance(result := message.blocks[0], ToolResult):
        return pb.HistoryMessage(
            role="tool", content=result.text, call_id=result.call_id, is_error=result.is_error
        )
    return pb.HistoryMessage(
        role=message.role,
        content=message.text,
        thinking=message.thinking,
        calls=map(call_info, message.calls),
    )


def _redact(message: Proto, redact: Callable[[str], str]) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, redact(value))
        elif field.message_type:
            for inner in value if field.is_repeated else [value]:
                _redact(inner, redact)
