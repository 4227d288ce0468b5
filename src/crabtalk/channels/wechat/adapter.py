"""WeChat lets a bot only reply: each message brings a token that is good for a few sends."""

import asyncio
import hashlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from crabtalk.channels.adapter import (
    TRANSIENT_ERRORS,
    Adapter,
    Address,
    Attachment,
    AwaitingUser,
    ChannelError,
    Inbox,
    Incoming,
    MessagePart,
)
from crabtalk.channels.settings import LiveSettings
from crabtalk.channels.text.formats import WECHAT
from crabtalk.channels.web import PlatformClient
from crabtalk.channels.wechat import api, files, login
from crabtalk.config.atomic import replace_file
from crabtalk.config.channels import WeChatSettings
from crabtalk.config.formats import refuse_newer

POLL_TIMEOUT_S = 40
MAX_REPLIES = 8
"""WeChat has been seen to take ten at most."""
TOKEN_FRESH_S = 60
MAX_PEOPLE = 1000
MORE = "There is more, which WeChat lets me send once you write again."
FILE_NAMES = {"image": "picture.jpg", "voice": "voice.silk", "file": "file", "video": "video.mp4"}
log = logging.getLogger(__name__)


class Context(Struct):
    """The token from a person's latest message, and how many replies it has been used for."""

    token: str
    at: float
    replies: int = 0
    typing_ticket: str = ""


class State(Struct):
    """What is kept in `wechat.json` across restarts."""

    account: str = ""
    logged_out: bool = False
    contexts: dict[str, Context] = {}
    format: int = 1


class WeChat(Adapter):
    """The adapter for WeChat's iLink bot API."""

    name = "wechat"
    text_format = WECHAT
    max_download_bytes = 50 * 2**20
    contact_hint = "The bot is now among your chats in WeChat."

    def __init__(self, settings: LiveSettings[WeChatSettings]) -> None:
        super().__init__(settings)
        self._config = settings.current
        config = self._config
        self._file = settings.home.channels / "wechat.json"
        self._web = PlatformClient(
            "WeChat", ("weixin.qq.com", "wechat.com"), config.base_url, config.cdn_url
        )
        self._state = State(hashlib.sha256(config.token.encode()).hexdigest()[:16])
        refuse_newer(self._file)
        with suppress(FileNotFoundError, msgspec.DecodeError):
            saved = msgspec.json.decode(self._file.read_bytes(), type=State)
            if saved.account == self._state.account:
                self._state = saved

    @property
    def needs_qr_login(self) -> bool:
        return not self._config.token or self._state.logged_out

    async def qr_login(self, show: Callable[[str], None], ask: Callable[[str], str]) -> None:
        granted = await login.scan(self._web, self._config.base_url, show, ask)
        values: dict[str, object] = {}
        if granted.baseurl not in ("", self._config.base_url):
            values["base_url"] = str(self._web.checked_url(granted.baseurl))
        if granted.ilink_user_id and not self._config.owners:
            values["bot_owner"] = [granted.ilink_user_id]
        self.settings.save(values)
        self.settings.save({"token": granted.bot_token}, secret=True)
        self._file.unlink(missing_ok=True)

    async def connect(self) -> str:
        with suppress(ChannelError, *TRANSIENT_ERRORS):
            await self._call("msg/notifystart")
        return self._state.account

    async def aclose(self) -> None:
        await self._web.close()

    async def listen(self, inbox: Inbox) -> None:
        try:
            async with asyncio.timeout(POLL_TIMEOUT_S):
                batch = await self._call("getupdates", get_updates_buf=inbox.cursor)
        except TimeoutError:
            return
        parsed = [_parse_message(raw) for raw in batch.msgs or ()]
        messages = [message for message in parsed if message]
        for message in messages:
            known = self._state.contexts.pop(message.from_user_id, Context("", 0))
            is_new = message.context_token not in ("", known.token)
            context = Context(message.context_token, time.time()) if is_new else known
            self._state.contexts[message.from_user_id] = context
        if messages:
            self._save()
        inbox.receive(list(map(_incoming, messages)), batch.get_updates_buf or None)

    async def send(self, to: Address, message: MessagePart) -> str:
        text = WECHAT.escape(message.text) if message.plain else message.text
        await self._reply(to, await self._context(to), message.key, _text_item(text))
        return message.key

    async def upload(self, to: Address, path: Path) -> None:
        context = await self._context(to)
        ask_where = partial(self._call, "getuploadurl", to_user_id=to.chat)
        item = await files.upload(self._web, self._config.cdn_url, path, ask_where)
        await self._reply(to, context, os.urandom(8).hex(), item)

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return files.download(self._web, self._config.cdn_url, attachment.handle)

    async def typing(self, to: Address) -> None:
        if context := self._state.contexts.get(to.chat):
            if not context.typing_ticket:
                await self._refresh(to, context)
            ticket = context.typing_ticket
            await self._call("sendtyping", ilink_user_id=to.chat, typing_ticket=ticket, status=1)

    async def _context(self, to: Address) -> Context:
        """A context that has a reply left. Raises `AwaitingUser`."""
        context = self._state.contexts.get(to.chat)
        if not context:
            raise AwaitingUser("this person has not written yet")
        if time.time() - context.at > TOKEN_FRESH_S:
            with suppress(ChannelError):
                await self._refresh(to, context)
        if context.replies == MAX_REPLIES:
            await self._reply(to, context, f"more-{context.token}", _text_item(MORE))
        if context.replies > MAX_REPLIES:
            raise AwaitingUser("the replies to the last message are spent")
        return context

    async def _refresh(self, to: Address, context: Context) -> None:
        reply = await self._call("getconfig", ilink_user_id=to.chat, context_token=context.token)
        context.token = reply.context_token or context.token
        context.at = time.time()
        context.typing_ticket = reply.typing_ticket

    async def _reply(self, to: Address, context: Context, key: str, item: dict[str, Any]) -> None:
        message = {
            "from_user_id": "",
            "to_user_id": to.chat,
            "client_id": f"crabtalk-{hashlib.sha256(key.encode()).hexdigest()[:24]}",
            "context_token": context.token,
            "message_type": 2,
            "message_state": 2,
            "item_list": [item],
        }
        await self._call("sendmessage", msg=message)
        context.replies += 1
        self._save()

    async def _call(self, path: str, **body: object) -> api.Reply:
        body["base_info"] = api.BASE_INFO
        try:
            return await api.call(
                self._web, self._config.base_url, path, self._config.token, json=body
            )
        except api.LoggedOut:
            self._state.logged_out = True
            self._save()
            raise

    def _save(self) -> None:
        self._state.contexts = dict(list(self._state.contexts.items())[-MAX_PEOPLE:])
        replace_file(self._file, msgspec.json.encode(self._state), 0o600)


def _text_item(text: str) -> dict[str, Any]:
    return {"type": api.TEXT, "text_item": {"text": text}}


def _parse_message(raw: object) -> api.Message | None:
    try:
        message = msgspec.convert(raw, api.Message)
    except msgspec.ValidationError as error:
        log.warning("a message cannot be read, and is skipped: %s", error)
        return None
    in_group = message.group_id or message.from_user_id.endswith("@chatroom")
    return message if message.from_user_id and message.message_type != 2 and not in_group else None


def _incoming(message: api.Message) -> Incoming:
    items, sender = message.item_list, message.from_user_id
    quotations = [item.ref_msg for item in items if item.ref_msg]
    quoted_items = [q.message_item for q in quotations if q.message_item]
    quoted_media = [item for item in quoted_items if _has_media(item)]
    return Incoming(
        id=f"{sender}:{message.message_id or message.seq}:{message.create_time_ms}",
        address=Address(sender),
        private=True,
        sender=sender,
        text="\n".join(filter(None, map(_text_of, items))),
        quoted="\n".join(_text_of(q.message_item or api.Item()) or q.title for q in quotations),
        attachments=tuple(_attachments(items)),
        quoted_files=tuple(_attachments(quoted_media)),
    )


def _has_media(item: api.Item) -> bool:
    contents = (getattr(item, f"{kind}_item") for kind in FILE_NAMES)
    return any(content and content.media for content in contents)


def _attachments(items: list[api.Item]) -> Iterator[Attachment]:
    for item in items:
        for kind, usual_name in FILE_NAMES.items():
            content = getattr(item, f"{kind}_item")
            if content and not content.text:
                handle = msgspec.json.encode(content).decode()
                yield Attachment(handle, content.file_name or usual_name)


def _text_of(item: api.Item) -> str:
    """A voice note is in SILK, which no model hears, but WeChat transcribes it."""
    return (item.text_item or item.voice_item or api.Content()).text
