"""Requests that start, follow, steer and end turns."""

from collections.abc import AsyncGenerator
from typing import cast, get_args

from crabtalk.agent.errors import Refused
from crabtalk.agent.principal import OWNER_SENDER, Principal
from crabtalk.daemon.encoding import stream_event, token_usage
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb
from crabtalk.runtime.questions import Choice, Questions, Verdict
from crabtalk.runtime.queued_turn import QueuedTurn
from crabtalk.sessions.submission import Submission

MAX_ANSWER = 100_000


async def send(daemon: Daemon, request: pb.SendMsg) -> pb.SendResponse:
    queued = await _submit(daemon, request, sees_questions=False)
    ended = await queued.feed.ended()
    if ended.stop != "done":
        raise Refused(500, ended.message)
    return pb.SendResponse(
        agent=queued.agent,
        content=ended.content,
        session=queued.session,
        provider=ended.provider,
        model=ended.model,
        usage=token_usage(ended.usage),
    )


async def stream(daemon: Daemon, request: pb.StreamMsg) -> AsyncGenerator[pb.StreamEvent]:
    queued = await _submit(daemon, request, sees_questions=True)
    async for event in _follow(daemon, queued, 0, extended=request.HasField("options")):
        yield event


async def attach(daemon: Daemon, request: pb.AttachMsg) -> AsyncGenerator[pb.StreamEvent]:
    loaded = daemon.runtime.loaded(request.session)
    queued = loaded.find_turn(request.turn) if loaded else None
    if queued is None:
        advice = f"`crabtalk sessions show {request.session}` has what was said."
        raise Refused(410, f"That turn is not running, and its events are no longer kept. {advice}")
    async for event in _follow(daemon, queued, request.after, extended=True):
        yield event


async def steer(daemon: Daemon, request: pb.SteerMsg) -> None:
    stated = request.principal if request.HasField("principal") else None
    principal = principal_of(request.sender, stated)
    message = Submission(
        text=request.content,
        principal=principal,
        key=request.key,
        files=tuple(request.files),
        quotes_agent=request.quotes_agent,
    )
    await daemon.runtime.sessions.steer(request.session, message)


async def cancel(daemon: Daemon, request: pb.CancelMsg) -> None:
    if loaded := daemon.runtime.loaded(request.session):
        await loaded.cancel(request.turn)


async def approve(daemon: Daemon, request: pb.ApproveMsg) -> None:
    if request.verdict not in get_args(Choice) or not request.id:
        raise Refused(400, f"Give the approval's id, and a verdict: {', '.join(get_args(Choice))}.")
    verdict = Verdict(cast(Choice, request.verdict), request.reason[:MAX_ANSWER])
    questions = _questions(daemon, request.session, request.id)
    approval = questions.find(request.id).approval
    if verdict.choice == "always" and approval:
        if not approval.rules:
            raise Refused(400, "No rule can say exactly this. Allow it once, or for the session.")
        await daemon.settings.edit(lambda draft: draft.allow(approval.rules))
    questions.answer(request.id, verdict)


async def reply_to_ask(daemon: Daemon, request: pb.ReplyToAsk) -> None:
    if len(request.content) > MAX_ANSWER:
        raise Refused(413, f"An answer has at most {MAX_ANSWER:,} characters.")
    _questions(daemon, request.session, request.id).answer(request.id, request.content)


def _questions(daemon: Daemon, session: int, question: str) -> Questions:
    loaded = daemon.runtime.loaded(session)
    if not loaded or not loaded.turn:
        raise Refused(404, f"Session {session} has no open question.")
    return loaded.turn.queued.questions.holder(question)


def principal_of(
    sender: str, stated: pb.Principal | None, sees_questions: bool = False
) -> Principal:
    sender = sender or OWNER_SENDER
    if stated is None:
        return Principal(sender=sender, owner=sender == OWNER_SENDER, attended=sees_questions)
    return Principal(
        sender=sender,
        channel=stated.channel[:200],
        group=stated.group[:200],
        owner=stated.owner,
        attended=stated.attended,
        name=stated.name[:100],
        bot=stated.bot,
    )


async def _submit(
    daemon: Daemon, request: pb.SendMsg | pb.StreamMsg, sees_questions: bool
) -> QueuedTurn:
    options = request.options
    stated = options.principal if options.HasField("principal") else None
    submission = Submission(
        text=request.content,
        principal=principal_of(request.sender, stated, sees_questions),
        agent=request.agent,
        session=request.session if request.HasField("session") else None,
        file=request.resume_file,
        new=request.new_chat,
        same_folder=options.same_folder,
        cwd=request.cwd,
        model=options.model,
        mode=options.mode,
        allow=tuple(options.allow),
        max_cost_usd=options.max_cost_usd,
        schema=options.schema,
        environ=dict(options.env),
        key=options.key,
        files=tuple(options.files),
        voice=options.voice,
        effort=options.effort,
        typed=options.typed,
        deliver=options.deliver,
        quotes_agent=options.quotes_agent,
        taint=frozenset({"guest"} if options.quotes_others else ()),
    )
    queued = await daemon.runtime.sessions.submit(submission)
    if daemon.settings.problem and not queued.feed.end:
        queued.feed.tell(daemon.settings.problem)
    if submission.principal.scope == "owner" and not queued.feed.end:
        for warning in daemon.new_warnings():
            queued.feed.tell(warning)
    return queued


async def _follow(
    daemon: Daemon, queued: QueuedTurn, after: int, extended: bool
) -> AsyncGenerator[pb.StreamEvent]:
    loaded = daemon.runtime.loaded(queued.session)
    yield pb.StreamEvent(
        start=pb.StreamStart(
            agent=queued.agent,
            session=queued.session,
            turn=queued.number,
            model=queued.accepted.model,
            content=queued.accepted.text[:2000],
            queued=loaded is not None and queued in loaded.queue[1:],
        )
    )
    async for seq, event in queued.feed.read(after):
        if encoded := stream_event(event, queued, extended):
            encoded.seq = seq
            yield encoded
