"""Requests about approvals and the audit trail."""

import msgspec

from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb
from crabtalk.sessions.store import LARGEST_ID


async def list_approvals(daemon: Daemon, request: pb.ListApprovalsMsg) -> pb.ApprovalList:
    waiting = pb.ApprovalList()
    for session in sorted(daemon.runtime.busy_sessions):
        loaded = daemon.runtime.loaded(session)
        turn = loaded and loaded.turn
        for asked in turn.queued.questions.unanswered if turn else ():
            if asked.approval:
                approval = msgspec.to_builtins(asked.approval)
                waiting.approvals.append(
                    pb.Waiting(session=session, id=asked.id, approval=approval)
                )
    return waiting


async def audit(daemon: Daemon, request: pb.AuditMsg) -> pb.AuditList:
    rows = await daemon.runtime.guard.audit.read(
        min(request.limit or 100, 1000),
        session=min(request.session, LARGEST_ID),
        turn=min(request.turn, LARGEST_ID),
        call_id=request.call_id,
    )
    return pb.AuditList(rows=msgspec.to_builtins(rows))
