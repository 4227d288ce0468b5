"""A board is a group, and each of its cards a thread."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
from msgspec import Struct
from yarl import URL

from crabtalk.channels.adapter import (
    Adapter,
    Address,
    Attachment,
    Inbox,
    Incoming,
    MessagePart,
    Rejected,
    Unusable,
    as_edit,
)
from crabtalk.channels.settings import LiveSettings
from crabtalk.channels.text.formats import TRELLO
from crabtalk.channels.web import PlatformClient, Unauthorized
from crabtalk.config.channels import TrelloSettings

BAD_TOKEN = (
    "Trello does not accept the key or the token. Get them at https://trello.com/power-ups/admin, "
    "and set `api_key` and `token` in [channels.trello] in keys.toml."
)
MAX_BOARDS = 50
OVERLAP = timedelta(minutes=5)
"""Each poll looks this much further back, since our clock is not Trello's."""
RECENT_UPLOAD_WINDOW = timedelta(minutes=15)
EVERYONE = re.compile(r"(?<!\w)@(?=(board|card|commenters)\b)", re.IGNORECASE)
T = TypeVar("T")
log = logging.getLogger(__name__)


class Entity(Struct, rename="camel"):
    """A Trello member, board, card or comment, with whichever of these fields it has."""

    id: str = ""
    name: str = ""
    short_link: str = ""
    username: str = ""
    full_name: str = ""


class CommentData(Struct):
    """A comment's text, and the card that it is on."""

    text: str = ""
    card: Entity | None = None


class Comment(Struct, rename="camel"):
    """A comment on a card, which Trello calls an action."""

    id: str
    date: datetime
    data: CommentData
    id_member_creator: str = ""
    member_creator: Entity | None = None


class Upload(Struct, rename="camel"):
    """An attachment of a card: an uploaded file or a link."""

    id: str
    date: datetime
    name: str = ""
    file_name: str | None = None
    id_member: str | None = None
    is_upload: bool = False
    bytes: int | None = None


class Card(Struct):
    """A card with its attachments and comments."""

    name: str = ""
    desc: str = ""
    attachments: list[Upload] = []
    actions: list[Comment] = []


class Trello(Adapter):
    """The adapter for Trello."""

    name = "trello"
    text_format = TRELLO
    max_download_bytes = 50 * 2**20
    max_upload_bytes = 10 * 2**20
    global_send_interval_s = 0.25
    _me: Entity

    def __init__(self, settings: LiveSettings[TrelloSettings]) -> None:
        super().__init__(settings)
        config = settings.current
        self._web = PlatformClient("Trello", ("trello.com",), config.api_url)
        self._url = URL(config.api_url) / "1"
        self._authorization = (
            f'OAuth oauth_consumer_key="{config.api_key}", oauth_token="{config.token}"'
        )
        self._seen: dict[str, str] = {}
        """The text of each comment of the last poll. Trello lists no edits, so they show here."""

    async def connect(self) -> str:
        self._me = await self._own(Entity, "members/me", "username")
        self._mention = re.compile(rf"(?<![\w@/])@{self._me.username}\b ?", re.IGNORECASE)
        self.contact_hint = f"Add @{self._me.username} to a board, and mention it in a comment."
        return self._me.id

    async def aclose(self) -> None:
        await self._web.close()

    async def listen(self, inbox: Inbox) -> None:
        began = datetime.now(UTC)
        since = min(datetime.fromisoformat(inbox.cursor or began.isoformat()), began) - OVERLAP
        query = {"filter": "commentCard", "limit": 1000, "since": f"{since:%Y-%m-%dT%H:%M:%SZ}"}
        messages = []
        seen = {}
        for board in await self._boards():
            try:
                path = f"boards/{board.id}/actions"
                for comment in reversed(await self._call(list[Comment], path, params=query)):
                    is_known = self._seen.get(comment.id) == comment.data.text
                    if not is_known and comment.id_member_creator != self._me.id:
                        message = await self._incoming(board, comment)
                        is_edit = comment.id in self._seen
                        messages.append(as_edit(message, began) if is_edit else message)
                    seen[comment.id] = comment.data.text
            except Rejected as error:
                log.warning("board %s cannot be read: %s", board.short_link, error)
        inbox.receive(messages, began.isoformat())
        self._seen = seen
        await asyncio.sleep(self.settings.current.poll_seconds)

    async def send(self, to: Address, message: MessagePart) -> str:
        body = {"text": EVERYONE.sub("\uff20", message.text)}
        return (await self._call(Entity, f"{_card(to)}/actions/comments", "POST", json=body)).id

    async def upload(self, to: Address, path: Path) -> None:
        form = aiohttp.FormData({"name": path.name, "setCover": "false"})
        form.add_field("file", await asyncio.to_thread(path.read_bytes), filename=path.name)
        await self._call(Entity, f"{_card(to)}/attachments", "POST", data=form)

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        # Made here, and never taken from a comment: the token goes with it.
        name = attachment.name.replace("/", "_")
        return self._web.stream(
            self._url / attachment.handle / "download" / name, self._authorization
        )

    async def thread_context(self, at: Address) -> str:
        card = await self._call(Card, _card(at), params={"fields": "name,desc"})
        return f"Trello card: {card.name}\n{card.desc}"

    async def _boards(self) -> list[Entity]:
        boards = await self._own(list[Entity], "members/me/boards?filter=open", "name,shortLink")
        wanted = set(self.settings.current.boards)
        if wanted:
            boards = [b for b in boards if wanted & {b.id, b.name, b.short_link}]
        return boards[:MAX_BOARDS]

    async def _incoming(self, board: Entity, comment: Comment) -> Incoming:
        text = comment.data.text
        author = comment.member_creator or Entity()
        at = Address(board.short_link, (comment.data.card or Entity()).short_link)
        words = self._mention.sub("", text).strip()
        if words.startswith("/"):  # The editor escapes what was typed, as in /respond\_to.
            words = re.sub(r"\\(?=[_~*])", "", words)
        addressed = bool(self._mention.search(text))
        return Incoming(
            id=comment.id,
            address=at,
            private=False,
            sender=comment.id_member_creator,
            name=author.full_name or author.username,
            text=words or text,
            addressed=addressed,
            attachments=await self._files(at, comment, addressed),
        )

    async def _files(self, at: Address, comment: Comment, recent: bool) -> tuple[Attachment, ...]:
        """Those that it links to, and that its author has attached since they last spoke to us."""
        if not (recent or "/attachments/" in comment.data.text):
            return ()
        query = {"fields": "name", "attachments": "true", "actions": "commentCard"}
        try:
            card = await self._call(Card, _card(at), params=query)
        except Rejected:
            return ()
        author = comment.id_member_creator
        spoke = [
            earlier.date
            for earlier in card.actions
            if earlier.id_member_creator == author and earlier.date < comment.date
            if self._mention.search(earlier.data.text)
        ]
        since = max([comment.date - RECENT_UPLOAD_WINDOW, *spoke])
        return tuple(
            Attachment(f"{_card(at)}/attachments/{f.id}", f.file_name or f.name, f.bytes or 0)
            for f in card.attachments
            if f.is_upload
            if f.id in comment.data.text
            or (recent and f.id_member == author and since < f.date <= comment.date)
        )

    async def _own(self, shape: type[T], path: str, fields: str) -> T:
        """Elsewhere a 401 can also mean that the bot has no right to that board."""
        try:
            return await self._call(shape, path, params={"fields": fields})
        except Unauthorized:
            raise Unusable(BAD_TOKEN) from None

    async def _call(self, shape: type[T], path: str, method: str = "GET", **options: Any) -> T:
        headers = {"Authorization": self._authorization}
        return await self._web.json(
            shape, method, f"{self._url}/{path}", headers=headers, **options
        )


def _card(at: Address) -> str:
    if not at.thread.isalnum():
        raise Rejected(f"{at} is not BOARD/CARD, each by the short link in its address")
    return f"cards/{at.thread}"
