"""The slash commands that show what the agent has changed, and take it back."""

import re

from crabtalk.client import DaemonError
from crabtalk.client.conversation import CommandError, Conversation, Reply
from crabtalk.client.describe import count, describe_undo, one_line

UNDO_OPTIONS = {"--keep-edited": "keep", "--force": "overwrite"}
REWOUND_PARTS = ("both", "conversation", "files")
MAX_LISTED_TURNS = 15
REWIND_USAGE = "/rewind TURN goes back to before it. Add `conversation` or `files` for only that."


async def undo(conversation: Conversation, option: str) -> Reply:
    return await _reverse(conversation, "undo", option)


async def redo(conversation: Conversation, option: str) -> Reply:
    return await _reverse(conversation, "redo", option)


async def _reverse(conversation: Conversation, name: str, option: str) -> Reply:
    """Undo or redo. A group is not told the names of the owner's files."""
    if option and option not in UNDO_OPTIONS:
        raise CommandError(f"/{name} takes --keep-edited, --force or nothing.")
    client, state = conversation.client, conversation.state
    request, verb = (client.undo, "Undid") if name == "undo" else (client.redo, "Redid")
    try:
        result = await request(conversation.idle_session(), UNDO_OPTIONS.get(option, "refuse"))
    except DaemonError as error:
        if state.is_group and error.code == 409:
            advice = f"`crabtalk {name} --session {state.session}` says why."
            raise CommandError(f"That cannot be done as things stand. {advice}") from None
        raise
    if state.is_group:
        changed = count(len(result.restored) + len(result.removed), "file")
        return Reply(text=f"{verb} turn {result.turn}, which changed {changed}.")
    return Reply(text="\n".join(describe_undo(result, state.folder, verb)))


async def rewind(conversation: Conversation, argument: str) -> Reply:
    session, client, state = conversation.idle_session(), conversation.client, conversation.state
    turns = await client.turns(session)
    if not turns:
        raise CommandError("This conversation has no turn to go back to.")
    if not argument:
        if conversation.choose_turn(turns):
            return Reply()
        listed = turns[-MAX_LISTED_TURNS:]
        return Reply([f"{t.number} {one_line(t.text, 100)}" for t in listed], text=REWIND_USAGE)

    number, part, edits = _read_rewind(argument)
    try:
        result = await client.rewind(
            session, number, conversation=part != "files", files=part != "conversation", edits=edits
        )
    except DaemonError as error:
        if state.is_group and error.code == 409:
            advice = f"`crabtalk run --session {session} /rewind {number}` says why."
            raise CommandError(f"That cannot be done as things stand. {advice}") from None
        raise
    if part != "files":
        await conversation.rewound(next((t.text for t in turns if t.number == number), ""))
    what = "the conversation and the files" if part == "both" else f"the {part}"
    lines = describe_undo(result, state.folder, f"Rewound {what} to before")
    return Reply(text=lines[0] if state.is_group else "\n".join(lines))


def _read_rewind(argument: str) -> tuple[int, str, str]:
    """The turn, what to rewind, and what to do about files that were edited since."""
    number, *words = argument.split()
    parts = [word for word in words if word in REWOUND_PARTS]
    options = [UNDO_OPTIONS[word] for word in words if word in UNDO_OPTIONS]
    is_clear = len(parts) <= 1 and len(options) <= 1 and len(parts) + len(options) == len(words)
    if not (re.fullmatch(r"[0-9]{1,15}", number) and is_clear):
        raise CommandError(f"{REWIND_USAGE} /rewind alone lists the turns.")
    return int(number), parts[0] if parts else "both", options[0] if options else "refuse"


async def diff(conversation: Conversation, scope: str) -> Reply:
    if scope not in ("", "turn", "session"):
        raise CommandError("/diff takes `turn`, `session` or nothing.")
    if conversation.state.is_group:
        raise CommandError("/diff would show your files to this group. Use it in a private chat.")
    whole = scope == "session"
    result = await conversation.client.diff(conversation.session(), whole_session=whole)
    if not result.files:
        since = "this session began" if whole or not result.turn else f"before turn {result.turn}"
        return Reply(text=f"The agent's work has left no file changed since {since}.")
    who = "This session" if whole else f"Turn {result.turn}"
    lines = [f"{who} changed {count(len(result.files) + result.more, 'file')}."]
    lines += [f"{one_line(file.path, 300)}: {file.remark}" for file in result.files if file.remark]
    if result.more:
        lines.append(f"The last {count(result.more, 'file')} would make this too long to show.")
    return Reply(text="\n".join(lines), diff="".join(file.diff for file in result.files))
