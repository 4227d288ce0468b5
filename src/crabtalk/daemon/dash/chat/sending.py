"""What the person sends: a command, a message for the running turn, or a turn of its own."""

import asyncio
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct, field

from crabllm.server.dash import Body
from crabtalk.agent.errors import Refused
from crabtalk.client import DaemonError
from crabtalk.client.commands import commands_for, find_command, run_command
from crabtalk.client.conversation import CommandError, ConversationState, Prompt, Reply
from crabtalk.config.home import default_workspace
from crabtalk.config.names import DASHBOARD_CHANNEL, DEFAULT_AGENT
from crabtalk.config.slash import parse_slash
from crabtalk.daemon.choices import Choices, last_choices
from crabtalk.daemon.dash import AgentDashboard
from crabtalk.daemon.dash.bridge import request
from crabtalk.daemon.dash.chat.commands import BrowserConversation, client_of
from crabtalk.daemon.dash.chat.markdown import render

OWNER = {"channel": DASHBOARD_CHANNEL, "owner": True, "attended": True}
MAX_FILES = 10
MAX_NAME_CHARACTERS = 60


class Upload(Struct, frozen=True):
    """A file from the browser. JSON has its content in base64."""

    name: str
    data: bytes


class SendRequest(Struct, frozen=True):
    """What was in the message box."""

    text: str = ""
    files: tuple[Upload, ...] = ()
    key: str = ""
    """A message that is sent again with the same key, after a lost reply, runs only once."""
    choices: Choices = field(default_factory=Choices)


async def send(dash: AgentDashboard, body: Body) -> Body:
    """Answers with the `choices` as they now are, and with a command's `reply`."""
    try:
        sent = msgspec.convert(body, SendRequest)
    except msgspec.ValidationError as error:
        raise Refused(400, str(error)) from None
    if len(sent.files) > MAX_FILES:
        raise Refused(413, f"A message has at most {MAX_FILES} files. Send them in parts.")
    if not sent.key:
        return await _carry_out(dash, sent)
    # A session knows its messages by their keys, but a command such as /undo leaves none there.
    sending = dash.sends.get(sent.key)
    if sending is None:
        sending = asyncio.create_task(_carry_out(dash, sent))
        dash.sends.put(sent.key, sending)
        sending.add_done_callback(partial(_forget_if_failed, dash, sent.key))
    return await asyncio.shield(sending)


def _forget_if_failed(dash: AgentDashboard, key: str, sending: asyncio.Task[Body]) -> None:
    if sending.cancelled() or sending.exception():
        dash.sends.forget(key)


async def _carry_out(dash: AgentDashboard, sent: SendRequest) -> Body:
    conversation = await _conversation(dash, sent.choices)
    try:
        commands = await commands_for(sent.text, conversation.client)
        found = find_command(sent.text, commands, "browser")
        reply = await run_command(conversation, *found) if found else None
    except (CommandError, DaemonError) as error:
        raise Refused(400, str(error)) from None
    prompt = reply.prompt if reply else Prompt(sent.text)
    if prompt:
        output = dash.daemon.home.output
        output.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="incoming-", dir=output) as folder:
            files = await asyncio.to_thread(_saved, sent.files, Path(folder))
            may_steer = conversation.state.busy and not parse_slash(sent.text)[0]
            if not (may_steer and await _steer(dash, sent, files)):
                state = conversation.state
                sent.choices.session = await _start_turn(dash, sent, state, prompt, files)
                sent.choices.folder = ""  # The session has it now, and a terminal may change it.
                if prompt.text == sent.text:
                    sent.choices.hand_to_session()
    return {
        "choices": sent.choices,
        "reached_agent": prompt is not None,
        "reply": reply and await _shown(reply),
        "draft": conversation.draft,
    }


async def _conversation(dash: AgentDashboard, choices: Choices) -> BrowserConversation:
    runtime = dash.daemon.runtime
    info = runtime.info(choices.session) if choices.session else None
    if info:
        session = await runtime.sessions.load(info.id)
        await session.pages.catch_up()
        in_force = choices.filled_from(last_choices(dash.daemon, session))
    else:
        in_force = choices
    state = ConversationState(
        session=choices.session,
        agent=info.agent if info else choices.agent or DEFAULT_AGENT,
        model=in_force.model or "",
        mode=in_force.mode or "",
        effort=in_force.effort or "",
        folder=Path(choices.folder or (info and info.cwd) or default_workspace()),
        busy=choices.session in runtime.busy_sessions,
    )
    return BrowserConversation(client_of(dash), state, choices)


def _saved(uploads: Sequence[Upload], folder: Path) -> list[str]:
    """Each gets a folder of its own, since two may have one name."""
    paths = []
    for number, upload in enumerate(uploads):
        name = Path(upload.name.replace("\0", "")).name[-MAX_NAME_CHARACTERS:].lstrip(".")
        path = folder / str(number) / (name or "file")
        path.parent.mkdir()
        path.write_bytes(upload.data)
        paths.append(str(path))
    return paths


async def _steer(dash: AgentDashboard, sent: SendRequest, files: list[str]) -> bool:
    """False if the turn has just ended, or is somebody else's."""
    message = {"content": sent.text, "principal": OWNER, "key": sent.key, "files": files}
    try:
        await request("steer", dash, message | {"session": sent.choices.session})
    except Refused as error:
        if error.code != 409:
            raise
        return False
    return True


async def _start_turn(
    dash: AgentDashboard,
    sent: SendRequest,
    state: ConversationState,
    prompt: Prompt,
    files: list[str],
) -> int:
    """Returns the session, once the message is on disk."""
    choices = sent.choices
    options = {
        "principal": OWNER,
        "model": state.model,
        "mode": prompt.mode or state.mode,
        "effort": state.effort,
        "typed": "" if prompt.text == sent.text else sent.text,
        "env": dash.environ,
        "key": sent.key,
        "files": files,
    }
    message = {
        "session": choices.session or None,
        "new_chat": True,
        "agent": choices.agent,
        "cwd": choices.folder,
        "content": prompt.text,
        "options": options,
    }
    return int((await request("stream", dash, message))["start"]["session"])


async def _shown(reply: Reply) -> Body:
    link = f"<{reply.link}>" if reply.link and reply.link not in reply.markdown else ""
    return {
        "lines": [*reply.items, *reply.files],
        "table": list(reply.table.items()),
        "text": reply.text,
        "markdown": await asyncio.to_thread(render, f"{reply.markdown}\n\n{link}"),
        "diff": reply.diff,
    }
