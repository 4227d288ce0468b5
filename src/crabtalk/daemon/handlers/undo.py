"""Requests about undo, redo and the trash."""

import asyncio
from datetime import UTC, datetime
from itertools import islice
from typing import Literal, cast, get_args

from crabtalk.agent.errors import Refused
from crabtalk.config.text import utf8
from crabtalk.daemon.state import Daemon
from crabtalk.guard.undo.history import NothingToRevert, TrashItem
from crabtalk.guard.undo.revert import CannotUndo, Edits, Reverted
from crabtalk.protocol import pb

MAX_LISTED = 1000
MAX_NAMED = 10_000
"""Of each kind in a result, so that it fits in a frame."""


async def undo(daemon: Daemon, request: pb.UndoMsg) -> pb.UndoResult:
    return await _revert(daemon, request, "undo")


async def redo(daemon: Daemon, request: pb.UndoMsg) -> pb.UndoResult:
    return await _revert(daemon, request, "redo")


async def list_trash(daemon: Daemon, request: pb.ListTrashMsg) -> pb.TrashList:
    everything = daemon.runtime.guard.undo.items(request.session or None)
    items = (item for item in everything if request.match in item.path)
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
    daemon: Daemon, request: pb.UndoMsg, command: Literal["undo", "redo"]
) -> pb.UndoResult:
    edits, session = edits_in(request), await daemon.runtime.sessions.load(request.session)
    if session.queue:
        raise Refused(409, "A turn is running in this session. Cancel it, or let it finish.")
    history, is_redo = daemon.runtime.guard.undo, command == "redo"
    others = _others_in_folder(daemon, request.session)

    def reverse(session_id: int, edits: Edits) -> Reverted:
        try:
            return history.redo(session_id, edits) if is_redo else history.undo(session_id, edits)
        except NothingToRevert as error:
            # Each `crabtalk run` is a session, so the turn that the person means may be another's.
            other = history.latest_revertible(others, undone=is_redo)
            if other is None:
                raise
            raise CannotUndo(
                f"{error} Session {other} worked in the same folder, and has a turn to {command}. "
                f"For that, run: crabtalk {command} --session {other}"
            ) from None

    verb = "brought back" if is_redo else "undid"
    return undo_result(await session.history.revert(reverse, edits, verb))


def _others_in_folder(daemon: Daemon, session: int) -> set[int]:
    """The other recent sessions that have this one's working folder."""
    store = daemon.runtime.store
    info = store.get(session)
    if info is None:
        return set()
    return {other.id for other in store.listing(MAX_LISTED, cwd=info.cwd)} - {session}


def edits_in(request: pb.UndoMsg | pb.RewindMsg) -> Edits:
    edits = request.edits or "refuse"
    if edits not in get_args(Edits):
        raise Refused(400, f"`edits` must be one of: {', '.join(get_args(Edits))}.")
    return cast(Edits, edits)


def undo_result(reverted: Reverted) -> pb.UndoResult:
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
