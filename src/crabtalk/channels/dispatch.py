"""Hand a message to the daemon: into the sender's running turn, or as a new one."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from crabtalk.channels.access import agent_for, command_in
from crabtalk.channels.adapter import (
    TRANSIENT_ERRORS,
    Adapter,
    Attachment,
    ChannelError,
    Incoming,
    Rejected,
)
from crabtalk.channels.channel import Channel, Chat
from crabtalk.channels.progress import FollowedTurn
from crabtalk.client import DaemonError, TurnStream
from crabtalk.client.conversation import Prompt
from crabtalk.client.describe import one_line
from crabtalk.config.home import default_workspace

MAX_OVERHEARD = 20
MAX_EDITS = 20
MAX_QUOTE_CHARS = 40_000
MAX_BOT_QUOTE_CHARS = 500
"""Enough to tell which message is meant, since the session has the whole of it."""
DOWNLOAD_ATTEMPTS = 3
DOWNLOAD_TIMEOUT_S = 300


def observe(channel: Channel, message: Incoming) -> None:
    """Keep a message that was not for the bot, as context for the next turn in its chat."""
    chat = channel.chat(message.address)
    files = _file_labels(message.attachments)
    kind = "bot " if message.from_bot else ""
    words = message.text or " ".join(_quote(message.quoted))  # A forward has only the quote.
    if message.text and message.quoted:
        words += f" [about: {message.quoted}]"
    edited = ", editing an earlier message" if message.edit_of else ""
    line = f"{message.name[:60]!r} ({kind}{message.sender}){edited}: {words}{files}"
    chat.overheard = [*chat.overheard, one_line(line, 600)][-MAX_OVERHEARD:]
    if not message.from_bot:
        chat.bot_turns = 0
    channel.chats.put(message.address, chat)


async def pass_on_edit(channel: Channel, message: Incoming) -> None:
    """Tell the sender's running turn of an edit, or else keep it for the chat's next turn."""
    chat = channel.chat(message.address)
    heading = f"{message.name[:60] or message.sender!r} edited an earlier message. It now reads"
    text = _bracketed(heading, _quote(message.text))
    if not (chat.session and text):
        return
    client = channel.client_for(message)
    if _has_running_turn(channel, chat, message) and await client.steer(
        chat.session, text, key=_key(message)
    ):
        chat.edits.pop(message.edit_of, None)
    else:
        chat.edits[message.edit_of] = text
        chat.edits = dict(list(chat.edits.items())[-MAX_EDITS:])
    channel.chats.put(message.address, chat)


async def dispatch(
    channel: Channel, message: Incoming, is_retry: bool, prompt: Prompt | None = None
) -> None:
    """With `is_retry`, the daemon may have it already. Raises `DaemonError` and `Rejected`."""
    if message.quoted_files and not command_in(message)[0]:
        quoted = message.quoted + _file_labels(message.quoted_files)
        attachments = (*message.attachments, *message.quoted_files)
        message = replace(message, attachments=attachments, quoted=quoted.strip())
    chat = channel.chat(message.address)
    agent = agent_for(channel.settings.current, message)
    if chat.agent != agent:
        chat.switch(0)
        chat.agent = agent
    running = _has_running_turn(channel, chat, message)
    may_steer = running and not (is_retry or message.quoted or command_in(message)[0])
    client = channel.client_for(message)
    key = _key(message)
    folder = download_folder(channel)
    async with downloaded(channel.adapter, message.attachments, folder) as files:
        steered = False
        if may_steer:
            text = "\n\n".join(filter(None, [message.text, _reply_to_bot(message)]))
            steered = await client.steer(
                chat.session, text, key=key, files=files, quotes_agent=_bot_quote(message)
            )
        if not steered:
            stream = await _start(channel, message, chat, key, files, prompt)
            stream.close()
            chat.switch(stream.session)
            channel.follow(
                FollowedTurn(stream.session, stream.turn, message.address, message.sender)
            )
    chat.bot_turns = chat.bot_turns + 1 if message.from_bot else 0
    channel.chats.put(message.address, chat)


def download_folder(channel: Channel) -> Path:
    return channel.home.channels / f"{channel.adapter.name}-downloads"


def _has_running_turn(channel: Channel, chat: Chat, message: Incoming) -> bool:
    return any(
        (progress.turn.session, progress.turn.sender) == (chat.session, message.sender)
        for progress in channel.turns_at(message.address)
    )


def _key(message: Incoming) -> str:
    return hashlib.sha256(message.id.encode()).hexdigest()


def _bot_quote(message: Incoming) -> str:
    return "" if command_in(message)[0] else message.quoted_bot[:MAX_BOT_QUOTE_CHARS]


def _reply_to_bot(message: Incoming) -> str:
    return _bracketed("This replies to your words", _quote(_bot_quote(message)))


async def _start(
    channel: Channel,
    message: Incoming,
    chat: Chat,
    key: str,
    files: list[Path],
    prompt: Prompt | None,
) -> TurnStream:
    # A command must come first in the text, so what was overheard waits for the next message.
    overheard = [] if command_in(message)[0] else chat.overheard
    edits = {} if command_in(message)[0] else chat.edits
    quoted = _quote(message.quoted)
    background = []
    if not chat.session:
        with suppress(ChannelError, *TRANSIENT_ERRORS):
            background = _quote(await channel.adapter.thread_context(message.address))
    parts = [
        _bracketed("Said in this chat meanwhile, not to you", overheard),
        *edits.values(),
        prompt.text if prompt else message.text.strip(),
        _reply_to_bot(message),
        _bracketed("The message that this replies to or forwards", quoted),
        _bracketed("What this thread is about", background),
    ]
    mode = prompt.mode if prompt and prompt.mode else chat.mode
    spoken = any(attachment.voice for attachment in message.attachments)
    client = channel.client_for(message)
    try:
        stream = await client.stream(
            "\n\n".join(filter(None, parts)),
            agent=chat.agent,
            session=chat.session or None,
            cwd=chat.cwd or default_workspace(),
            model=chat.model,
            mode=mode if client.is_owner else "",
            effort=chat.effort if client.is_owner else "",
            typed=message.text.strip() if prompt else "",
            attended=not message.from_bot,
            key=key,
            deliver=f"{channel.adapter.name}:{message.address}",
            quotes_others=bool(overheard or quoted or background),
            quotes_agent=_bot_quote(message),
            files=files,
            voice=spoken and channel.settings.current.voice_replies,
        )
    except DaemonError as error:
        # Its file was deleted, or it is no longer this person's: the owner may have changed.
        if error.code not in (403, 404) or not chat.session:
            raise
        chat.switch(0)
        return await _start(channel, message, chat, key, files, prompt)
    chat.overheard = chat.overheard[len(overheard) :]
    if edits:
        chat.edits = {}
    return stream


def _file_labels(files: tuple[Attachment, ...]) -> str:
    return "".join(f" [file: {file.name}]" for file in files)


def _quote(text: str) -> list[str]:
    lines = [f"> {line}" for line in text[:MAX_QUOTE_CHARS].splitlines()]
    return [*lines, "The rest is left out."] if len(text) > MAX_QUOTE_CHARS else lines


def _bracketed(heading: str, lines: list[str]) -> str:
    return "\n".join([f"[{heading}:", *lines, "]"]) if lines else ""


@asynccontextmanager
async def downloaded(
    adapter: Adapter, attachments: Sequence[Attachment], under: Path
) -> AsyncIterator[list[Path]]:
    """Download files into a temporary folder. Raises `Rejected`, with a text for the chat."""
    with TemporaryDirectory(dir=under) as folder:
        paths = [Path(folder, str(n), _safe_filename(a.name)) for n, a in enumerate(attachments)]
        for attachment, path in zip(attachments, paths, strict=True):
            path.parent.mkdir()
            await _fetch(adapter, attachment, path)
        yield paths


async def _fetch(adapter: Adapter, attachment: Attachment, path: Path) -> None:
    limit_mb = adapter.max_download_bytes >> 20
    advice = f"Compress it to under {limit_mb} MB and send it again."
    too_large = Rejected(f"{path.name} is too large. {advice}")
    if attachment.size > adapter.max_download_bytes:
        raise too_large
    for attempt in range(1, DOWNLOAD_ATTEMPTS + 1):
        try:
            is_complete = await _download_within_limit(adapter, attachment, path)
        except (ChannelError, *TRANSIENT_ERRORS) as error:
            if attempt == DOWNLOAD_ATTEMPTS or isinstance(error, Rejected):
                why = str(error) or "it took too long"
                raise Rejected(f"{path.name} could not be fetched: {why}. Send it again.") from None
            await asyncio.sleep(attempt)
        else:
            if not is_complete:
                raise too_large
            return


async def _download_within_limit(adapter: Adapter, attachment: Attachment, path: Path) -> bool:
    with path.open("wb") as file:
        async with asyncio.timeout(DOWNLOAD_TIMEOUT_S):
            async for chunk in adapter.download(attachment):
                if file.tell() + len(chunk) > adapter.max_download_bytes:
                    return False
                file.write(chunk)
    return True


def _safe_filename(name: str) -> str:
    return re.sub(r"[^\w .()+-]", "_", name)[-60:].strip(" .") or "file"
