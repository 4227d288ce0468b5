"""Requests about undo, redo and the trash."""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import islice
from typing import cast, get_args

from crabtalk.agent.errors import Refused
from crabtalk.config.text import utf8
from crabtalk.daemon.state import Daemon
from crabtalk.guard.undo.history import TrashItem
from crabtalk.guard.undo.revert import CannotUndo, Edits, Reverted
from crabtalk.protocol import pb

MAX_LISTED = 1000
MAX_NAMED = 10_000
"""Of each kind in a result, so that it fits in a frame."""


async def undo(daemon: Daemon, request: pb.UndoMsg) -> pb.UndoResult:
    return await _revert(daemon, request, daemon.runtime.guard.undo.undo, "undid")


async def redo(daemon: Daemon, request: pb.UndoMsg) -> pb.UndoResult:
    return await _revert(daemon, request, daemon.runtime.guard.undo.redo, "brought back")


async def list_trash(daemon: Daemon, request: pb.ListTrashMsg) -> pb.TrashList:
    items = (item for item in daemon.runtime.guard.undo.items() if request.match in item.path)
    found = await asyncio.to_thread(lambda: list(islice(items, MAX_LISTED + 1)))
    return pb.TrashList(items=map(_item, found[:MAX_LISTED]), more=len(found) > MAX_LISTED)


async def restore_trash(daemon: Daemon, request: pb.RestoreTrashMsg) -> pb.TrashList:
    try:
        item = await asyncio.to_thread(daemon.runtime.guard.undo.restore, request.id)
    except CannotUndo as error:
        raise Refused(404, str(error)) from None
    return pb.TrashList(items=[_item(item)])


async def empty_trash(daemon: Daemon, request: pb.EmptyTrashMsg) -> pb.TrashList:
    return pb.TrashList(freed=await asyncio.to_thread(daemon.runtime.guard.undo.empty))


async def _revert(
    daemon: Daemon, request: pb.UndoMsg, reverse: Callable[[int, Edits], Reverted], verb: str
) -> pb.UndoResult:
    edits, session = _edits(request), await daemon.runtime.sessions.load(request.session)
    if session.queue:
        raise Refused(409, "A turn is running in this session. Cancel it, or let it finish.")
    return _result(await session.history.revert(reverse, edits, verb))


def _edits(request: pb.UndoMsg) -> Edits:
    edits = request.edits or "refuse"
    if edits not in get_args(Edits):
        raise Refused(400, f"`edits` must be one of: {', '.join(get_args(Edits))}.")
    return cast(Edits, edits)


def _result(reverted: Reverted) -> pb.UndoResult:
    return pb.UndoResult(
        turn=reverted.turn,
        restored=map(utf8, reverted.restored[:MAX_NAMED]),
        removed=map(utf8, reverted.removed[:MAX_NAMED]),
        left=map(utf8, reverted.left[:MAX_NAMED]),
    )


def _item(item: TrashItem) -> pb.TrashItem:
    return pb.TrashItem(
        id=item.id,
        path=utf8(item.path),
        size=item.size,
        at=datetime.fromtimestamp(item.at, UTC).isoformat(timespec="seconds"),
        session=item.session,
        turn=item.turn,
    )
