"""Requests about approvals, undo and the audit trail."""

import msgspec

from crabtalk.agent.errors import Refused
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb
from crabtalk.sessions.store import LARGEST_ID

EDITS = ("refuse", "keep", "overwrite")


async def list_approvals(daemon: Daemon, request: pb.ListApprovalsMsg) -> pb.ApprovalList:
    waiting = pb.ApprovalList()
    for session in sorted(daemon.runtime.busy_sessions):
        lane = daemon.runtime.loaded(session)
        turn = lane and lane.current
        for asked in turn.toolbox.gate.questions.unanswered if turn else ():
            if asked.approval:
                approval = msgspec.to_builtins(asked.approval)
                waiting.approvals.append(
                    pb.Waiting(session=session, id=asked.id, approval=approval)
                )
    return waiting


async def undo(daemon: Daemon, request: pb.UndoMsg) -> pb.UndoResult:
    if (edits := request.edits or "refuse") not in EDITS:
        raise Refused(400, f"`edits` must be one of: {', '.join(EDITS)}.")
    lane = await daemon.runtime.load(request.session)
    done = await lane.undo(daemon.runtime.setup.guard.checkpoints, edits)
    return pb.UndoResult(
        turn=done.turn, restored=done.restored, removed=done.removed, left=done.left
    )


async def audit(daemon: Daemon, request: pb.AuditMsg) -> pb.AuditList:
    rows = await daemon.runtime.setup.guard.audit.read(
        min(request.limit or 100, 1000),
        session=min(request.session, LARGEST_ID),
        turn=min(request.turn, LARGEST_ID),
        call_id=request.call_id,
    )
    return pb.AuditList(rows=msgspec.to_builtins(rows))
