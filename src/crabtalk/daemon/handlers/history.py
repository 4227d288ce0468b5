"""Requests that look back over a session's turns, go back to one, or branch off from one."""

import asyncio
from collections.abc import Sequence

from crabtalk.agent.errors import Refused
from crabtalk.config.text import utf8
from crabtalk.daemon.handlers.sessions import LONGEST_TITLE, on_the_wire, records_of
from crabtalk.daemon.handlers.undo import edits_in, undo_result
from crabtalk.daemon.state import Daemon
from crabtalk.guard.undo.diff import changed_paths, diff_of
from crabtalk.protocol import pb
from crabtalk.runtime import erasure
from crabtalk.sdk import SessionForked
from crabtalk.sessions.fork import copied_places, forked_records, with_own_files
from crabtalk.sessions.outline import outline
from crabtalk.sessions.records import Record

MAX_LISTED_TURNS = 1000
WHOLE_TEXTS_CHARACTERS = 2_000_000
"""Counted from the newest turn. Beyond that, each text is cut."""
CUT_TEXT_CHARACTERS = 200
MAX_ANSWER_CHARACTERS = 1_000_000
MAX_DIFF_FILES = 500
MAX_DIFF_CHARACTERS = 3_000_000
FORK_SUFFIX = " (fork)"


async def list_turns(daemon: Daemon, request: pb.ListTurnsMsg) -> pb.TurnList:
    turns = outline(await records_of(daemon, request.session))[-MAX_LISTED_TURNS:]
    room, listed = WHOLE_TEXTS_CHARACTERS, []
    for turn in reversed(turns):
        text = turn.text[: max(room, CUT_TEXT_CHARACTERS)]
        room -= len(text)
        listed.append(pb.TurnInfo(number=turn.number, text=text, mode=turn.mode))
    if turns:
        listed[0].answer = turns[-1].answer[:MAX_ANSWER_CHARACTERS]
    return pb.TurnList(turns=reversed(listed))


async def rewind(daemon: Daemon, request: pb.RewindMsg) -> pb.UndoResult:
    if not (request.conversation or request.files):
        raise Refused(400, "Say what to rewind: the conversation, the files, or both.")
    edits = edits_in(request)
    _check_turn(await records_of(daemon, request.session), request.session, request.turn)
    session = await daemon.runtime.sessions.load(request.session)
    if session.queue:
        raise Refused(409, "A turn is running in this session. Cancel it, or let it finish.")
    done = await session.history.rewind(request.turn, request.conversation, request.files, edits)
    daemon.runtime.store.update(session.log)
    return undo_result(done)


async def fork(daemon: Daemon, request: pb.ForkMsg) -> pb.SessionInfo:
    runtime, store = daemon.runtime, daemon.runtime.store
    # Loading it applies what has been forgotten since it was last used.
    source = await runtime.sessions.load(request.session)
    unfinished = set(source.log.transcript.turns.unfinished)
    records = await records_of(daemon, request.session)
    info = runtime.info(request.session)
    unfinished |= set(source.log.transcript.turns.unfinished)
    last_turn = request.turn or None
    if last_turn:
        _check_turn(records, info.id, last_turn)
    elif unfinished:
        ended = [turn.number for turn in outline(records) if turn.number not in unfinished]
        last_turn = ended[-1] if ended else min(unfinished)
    if last_turn in unfinished:
        raise Refused(409, f"Turn {last_turn} is still running. Cancel it, or let it finish.")

    copied = forked_records(records, info.id, last_turn)
    created = store.create(info.agent, info.sender)
    new_id, output = created.transcript.id, daemon.settings.current.home.output
    try:
        folders = (output / str(info.id), output / str(new_id))
        forked = SessionForked(info.id, new_id, copied_places(records, copied))
        await runtime.plugins.emit(forked, must_be_stored=True)
        created.append(*await asyncio.to_thread(with_own_files, copied, *folders))
        await created.sync()
    except OSError:
        await erasure.delete_session(runtime, new_id)
        raise
    title = (info.title or f"Session {info.id}").removesuffix(FORK_SUFFIX)
    store.set_title(created, title[: LONGEST_TITLE - len(FORK_SUFFIX)] + FORK_SUFFIX)
    return on_the_wire(runtime.info(new_id), active=False)


async def get_diff(daemon: Daemon, request: pb.GetDiffMsg) -> pb.DiffResult:
    info, settings = daemon.runtime.info(request.session), daemon.settings.current

    def compare() -> pb.DiffResult:
        by_turn = daemon.runtime.guard.undo.standing_journals(info.id)
        turns = [turn for turn, journal in by_turn.items() if changed_paths([journal])]
        if not turns:
            return pb.DiffResult()
        result = pb.DiffResult(turn=turns[0] if request.whole_session else turns[-1])
        journals = [journal for turn, journal in by_turn.items() if turn >= result.turn]
        paths = changed_paths(journals)
        settings.env_files.read(paths)
        room = MAX_DIFF_CHARACTERS
        for place, path in enumerate(paths):
            found = diff_of(path, journals, info.cwd, settings.secrets.redact)
            if found is None:
                continue
            room -= len(found.diff)
            if room < 0 or len(result.files) == MAX_DIFF_FILES:
                result.more = len(paths) - place
                break
            result.files.add(path=utf8(found.path), diff=utf8(found.diff), remark=found.remark)
        return result

    return await asyncio.to_thread(compare)


def _check_turn(records: Sequence[Record], session: int, number: int) -> None:
    numbers = [turn.number for turn in outline(records)]
    if number not in numbers:
        latest = ", ".join(map(str, numbers[-10:]))
        advice = f"Its latest turns are: {latest}." if numbers else "It has no turns."
        raise Refused(404, f"Session {session} has no turn {number}. {advice}")
