"""Discord's events, as the core's messages."""

import asyncio
import json
import logging
import re
from contextlib import suppress

import aiohttp
import discord
from aiohttp import ClientError, ClientWebSocketResponse
from msgspec.structs import replace

from crabllm.transport.tls import shared_tls_context
from crabtalk.channels.adapter import (
    Address,
    Attachment,
    Inbox,
    Incoming,
    Rejected,
    as_edit,
    attributed,
)
from crabtalk.channels.web import PlatformClient

INTENTS = discord.Intents(guilds=True, messages=True, message_content=True)
MAX_CHATS = 50
MAX_MISSED = 500
log = logging.getLogger(__name__)


async def channel_at(
    client: discord.Client, at: Address
) -> discord.DMChannel | discord.PartialMessageable:
    number = at.thread or at.chat.removeprefix("@")
    if not number.isdecimal():
        raise Rejected(f"{at} is not CHANNEL, CHANNEL/THREAD or @USER, each by its ID")
    if at.chat.startswith("@"):
        return await client.create_dm(discord.Object(number))
    return client.get_partial_messageable(int(number))


class Gateway(discord.Client):
    """One gateway connection. Its cursor holds the latest message id of each active chat."""

    def __init__(self, inbox: Inbox, web: PlatformClient, proxy: str | None) -> None:
        connector = aiohttp.TCPConnector(limit=0, ssl=shared_tls_context())
        super().__init__(intents=INTENTS, max_messages=None, proxy=proxy, connector=connector)
        self._inbox = inbox
        self._in_order = asyncio.Lock()
        self._latest: dict[str, int] = json.loads(inbox.cursor or "{}")
        self._behind = False
        dial = self.http.ws_connect

        async def dial_if_trusted(url: str, *, compress: int = 0) -> ClientWebSocketResponse:
            web.checked_url(url)  # The server names these addresses, and the token goes to them.
            return await dial(url, compress=compress)

        self.http.ws_connect = dial_if_trusted  # type: ignore[method-assign]

    async def on_connect(self) -> None:
        """Discord replays nothing to a new connection, so what was missed is fetched."""
        async with self._in_order:
            self._inbox.receive([])
            for written, latest in list(self._latest.items()):
                at = Address.parse(written)
                after = discord.Object(latest)
                try:
                    channel = await channel_at(self, at)
                    async for message in channel.history(limit=MAX_MISSED, after=after):
                        self._take(message, at)
                except (discord.DiscordServerError, ClientError, OSError, RuntimeError) as error:
                    # RuntimeError is a closed session. The next connection fetches from here.
                    log.warning("what was missed is not fetched yet (%s)", type(error).__name__)
                    self._behind = True
                    await self.close()
                    break
                except discord.HTTPException as error:
                    log.warning("chat %s: what was missed cannot be read: %s", at, error)

    async def on_message(self, message: discord.Message) -> None:
        async with self._in_order:
            self._take(message, await self._address(message))

    async def on_raw_message_edit(self, update: discord.RawMessageUpdateEvent) -> None:
        """It also comes when a link gets its preview, which leaves the time of the edit alone."""
        message = update.message
        if message.edited_at and message.author != self.user:
            async with self._in_order:
                parsed = self._parse_message(message, await self._address(message))
                self._inbox.receive([as_edit(parsed, message.edited_at.timestamp())])

    async def on_interaction(self, press: discord.Interaction) -> None:
        value = press.data.get("custom_id") if press.data else None
        if press.message and value:
            at = _address_of(press.channel, press.user)
            self._inbox.receive(
                [replace(_base_message(press.id, press.user, at), pressed=str(value))]
            )
            with suppress(discord.HTTPException):
                await press.response.defer()

    async def _address(self, message: discord.Message) -> Address:
        channel: object = message.channel
        if isinstance(channel, discord.PartialMessageable):  # Not cached: it may be a thread.
            with suppress(discord.HTTPException):
                channel = await self.fetch_channel(message.channel.id)
        return _address_of(channel, message.author)

    def _take(self, message: discord.Message, at: Address) -> None:
        if message.author == self.user or message.is_system():
            return
        parsed = self._parse_message(message, at)
        if parsed.private or parsed.addressed or str(at) in self._latest:
            self._latest[str(at)] = max(message.id, self._latest.pop(str(at), 0))
            self._latest = dict(list(self._latest.items())[-MAX_CHATS:])
        self._inbox.receive([parsed], None if self._behind else json.dumps(self._latest))

    def _parse_message(self, message: discord.Message, at: Address) -> Incoming:
        # The bot's role has its name, and people pick it from the list by mistake.
        ours = [self.user, *(guild.self_role for guild in self.guilds)]
        mention = re.compile(f"<@[!&]?({'|'.join(str(one.id) for one in ours if one)})> ?")
        stickers = [f"[Sticker: {sticker.name}]" for sticker in message.stickers]
        text = "\n".join([mention.sub("", message.content), *stickers, _poll(message)]).strip()
        addressed = bool(mention.search(message.content))
        forwarded = message.message_snapshots
        # Discord does not say who wrote a forwarded message.
        quoted = [attributed("somebody", _text_of(snapshot)) for snapshot in forwarded]
        if message.author.bot:
            quoted += map(_embed_text, message.embeds)
        quoted_bot = ""
        theirs: list[discord.Attachment] = []
        earlier = message.reference.resolved if message.reference else None
        if isinstance(earlier, discord.Message):
            if earlier.author == self.user:
                addressed = True
                quoted_bot = earlier.content
            else:
                words = f"{_text_of(earlier)}\n{_poll(earlier)}".strip()
                quoted.append(attributed(earlier.author.display_name, words))
                theirs = earlier.attachments
        files = [*message.attachments, *(f for snapshot in forwarded for f in snapshot.attachments)]
        if not text and not files:  # The message is a bare mention.
            text = message.content
        return replace(
            _base_message(message.id, message.author, at),
            text=text,
            addressed=addressed,
            quoted="\n".join(quoted),
            quoted_bot=quoted_bot,
            attachments=_files(files),
            quoted_files=_files(theirs),
        )


def _text_of(message: discord.Message | discord.MessageSnapshot) -> str:
    return "\n".join(filter(None, [message.content, *map(_embed_text, message.embeds)]))


def _embed_text(embed: discord.Embed) -> str:
    fields = (f"{field.name}: {field.value}" for field in embed.fields)
    return "\n".join(filter(None, [embed.title, embed.description, *fields, embed.url]))


def _poll(message: discord.Message) -> str:
    if not message.poll:
        return ""
    options = "; ".join(answer.text for answer in message.poll.answers)
    return f"[Poll: {message.poll.question} Options: {options}]"


def _files(files: list[discord.Attachment]) -> tuple[Attachment, ...]:
    return tuple(Attachment(f.url, f.filename, f.size, f.is_voice_message()) for f in files)


def _address_of(channel: object, sender: discord.abc.User) -> Address:
    match channel:
        case discord.Thread():
            return Address(str(channel.parent_id), str(channel.id))
        case discord.abc.GuildChannel() | discord.PartialMessageable():
            return Address(str(channel.id))
    return Address(f"@{sender.id}")


def _base_message(number: int, sender: discord.abc.User, at: Address) -> Incoming:
    return Incoming(
        id=str(number),
        address=at,
        private=at.chat.startswith("@"),
        sender=str(sender.id),
        name=sender.display_name,
        from_bot=sender.bot,
    )
