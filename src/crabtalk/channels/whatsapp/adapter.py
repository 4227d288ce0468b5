"""neonize's calls, and its errors as the core's."""

import asyncio
import base64
import logging
import mimetypes
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from neonize.aioze import events
from neonize.aioze.client import NewAClient
from neonize.exc import NeonizeError
from neonize.proto.Neonize_pb2 import JID
from neonize.proto.waE2E.WAWebProtobufsE2E_pb2 import Message
from neonize.utils.enum import ChatPresence, ChatPresenceMedia, MediaType
from neonize.utils.jid import build_jid

from crabtalk.channels.adapter import (
    Adapter,
    Address,
    Attachment,
    ChannelError,
    Inbox,
    MessagePart,
    Rejected,
    Unreachable,
    Unusable,
)
from crabtalk.channels.settings import LiveSettings
from crabtalk.channels.text.formats import WHATSAPP
from crabtalk.channels.whatsapp.events import HIDDEN, PHONE, incoming
from crabtalk.config.atomic import replace_file
from crabtalk.config.channels import WhatsAppSettings

SCAN_TIMEOUT_S = 180
LOGGED_OUT = "WhatsApp has unlinked this device. Run `crabtalk whatsapp start` to scan again."
DISCONNECT_ADVICE = {
    events.StreamReplacedEv: "Another program has connected with this log-in. Stop one of them.",
    events.ClientOutdatedEv: "WhatsApp no longer takes this version of neonize. Upgrade it.",
    events.TemporaryBanEv: "WhatsApp has banned this number for a while. The phone says how long.",
}
TRANSIENT_ERROR_TEXT = re.compile(
    r"connect|logged in|time(d )?out|deadline|dial|EOF|(error|code|status) (429|5\d\d)", re.I
)
MEDIA_TYPES: dict[str, tuple[str, MediaType, dict[str, object]]] = {
    ".png": ("imageMessage", MediaType.MediaImage, {"mimetype": "image/png"}),
    ".jpg": ("imageMessage", MediaType.MediaImage, {"mimetype": "image/jpeg"}),
    ".jpeg": ("imageMessage", MediaType.MediaImage, {"mimetype": "image/jpeg"}),
    ".mp3": ("audioMessage", MediaType.MediaAudio, {"mimetype": "audio/mpeg"}),
    ".ogg": (
        "audioMessage",
        MediaType.MediaAudio,
        {"mimetype": "audio/ogg; codecs=opus", "PTT": True},
    ),
}
log = logging.getLogger(__name__)


class ConnectionOutcome(asyncio.Future[ChannelError | None]):
    """How a connection ended: with an error or without. Only the first report counts."""

    def settle(self, error: ChannelError | None) -> None:
        if not self.done():
            self.set_result(error)


class WhatsApp(Adapter):
    """The adapter for WhatsApp, which runs as a linked device."""

    name = "whatsapp"
    text_format = WHATSAPP
    max_download_bytes = max_upload_bytes = 50 * 2**20
    global_send_interval_s = 0.5
    not_authorized = ""  # The number may be a person's own, and their friends write to it.

    def __init__(self, settings: LiveSettings[WhatsAppSettings]) -> None:
        super().__init__(settings)
        self._keys = settings.home.channels / "whatsapp-device.db"
        self._number = settings.home.channels / "whatsapp.number"
        """It is there for as long as the device is linked."""
        self._client: NewAClient | None = None
        for library in ("neonize.utils.log", "whatsmeow", "Whatsmeow"):
            logging.getLogger(library).setLevel(logging.WARNING)

    @property
    def needs_qr_login(self) -> bool:
        return not (self._number.exists() and self._keys.exists())

    async def qr_login(self, show: Callable[[str], None], ask: Callable[[str], str]) -> None:
        async def on_code(_: NewAClient, code: bytes) -> None:
            show(code.decode())

        async def on_connected(client: NewAClient, _: object) -> None:
            number = (await client.get_me()).JID.User
            replace_file(self._number, number.encode())
            self.contact_hint = f"The bot is +{number}. From that phone, use Message yourself."
            outcome.settle(None)

        self._keys.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._keys.touch(0o600)
        outcome = ConnectionOutcome()
        async with asyncio.timeout(SCAN_TIMEOUT_S):
            await self._run(outcome, on_code, {events.ConnectedEv: on_connected})

    async def connect(self) -> str:
        """`listen` dials: WhatsApp hands over what was missed at once, and only once."""
        if self.needs_qr_login:
            raise Unusable(LOGGED_OUT)
        return self._number.read_text()

    async def aclose(self) -> None:
        return

    async def listen(self, inbox: Inbox) -> None:
        outcome = ConnectionOutcome()
        in_order = asyncio.Lock()

        async def on_code(_: NewAClient, code: bytes) -> None:
            outcome.settle(self._unlinked())

        async def on_connected(client: NewAClient, _: object) -> None:
            self._client = client
            inbox.receive([])

        async def on_message(client: NewAClient, event: events.MessageEv) -> None:
            self._client = client
            async with in_order:
                try:
                    sender = await _phone(client, event.Info.MessageSource)
                    if message := incoming(event, sender, await client.get_me()):
                        inbox.receive([message])
                except Exception:  # neonize would drop it without a word.
                    log.exception("a message could not be taken in")

        handlers = {events.ConnectedEv: on_connected, events.MessageEv: on_message}
        await self._run(outcome, on_code, handlers)

    async def send(self, to: Address, message: MessagePart) -> str:
        # Given a string, neonize would make a mention of every @number.
        with self._connected() as client:
            return str((await client.send_message(_jid(to), Message(conversation=message.text))).ID)

    async def upload(self, to: Address, path: Path) -> None:
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        document: dict[str, object] = {"mimetype": kind, "fileName": path.name}
        form, media, fields = MEDIA_TYPES.get(
            path.suffix.lower(), ("documentMessage", MediaType.MediaDocument, document)
        )
        data = await asyncio.to_thread(path.read_bytes)
        with self._connected() as client:
            stored = await client.upload(data, media)
        file = {
            "URL": stored.url,
            "directPath": stored.DirectPath,
            "mediaKey": stored.MediaKey,
            "fileEncSHA256": stored.FileEncSHA256,
            "fileSHA256": stored.FileSHA256,
            "fileLength": stored.FileLength,
        }
        with self._connected() as client:
            await client.send_message(_jid(to), Message(**{form: file | fields}))

    async def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        with self._connected() as client:
            data = await client.download_any(
                Message.FromString(base64.b64decode(attachment.handle))
            )
        yield data

    async def typing(self, to: Address) -> None:
        with self._connected() as client:
            await client.send_chat_presence(
                _jid(to),
                ChatPresence.CHAT_PRESENCE_COMPOSING,
                ChatPresenceMedia.CHAT_PRESENCE_MEDIA_TEXT,
            )

    async def _run(
        self,
        outcome: ConnectionOutcome,
        on_code: Callable[[NewAClient, bytes], Awaitable[None]],
        handlers: dict[Any, Any],
    ) -> None:
        """Stay connected until there is an outcome. The library mends a dropped connection."""

        async def on_end(_: NewAClient, event: object) -> None:
            if isinstance(event, events.LoggedOutEv):
                outcome.settle(self._unlinked())
            elif advice := DISCONNECT_ADVICE.get(type(event)):
                outcome.settle(Unusable(advice))
            else:
                outcome.settle(Unreachable("WhatsApp refused the connection"))

        def on_exit(task: "asyncio.Task[None]") -> None:
            if not task.cancelled():
                outcome.settle(Unreachable(f"WhatsApp is away: {task.exception() or 'closed'}"))

        # When a client is collected it stops whichever has its id, so each gets its own.
        client = NewAClient(str(self._keys), uuid=os.urandom(8).hex())
        client.qr(on_code)
        endings = dict.fromkeys(
            [*DISCONNECT_ADVICE, events.LoggedOutEv, events.ConnectFailureEv], on_end
        )
        for kind, handler in (endings | handlers).items():
            client.event(kind)(handler)
        # It keeps the first loop that it saw, and the log-in ran in another.
        events.event_global_loop = asyncio.get_running_loop()
        connection = await client.connect()
        connection.add_done_callback(on_exit)
        try:
            if error := await outcome:
                raise error
        finally:
            self._client = None
            await client.stop()
            connection.cancel()

    def _unlinked(self) -> Unusable:
        self._number.unlink(missing_ok=True)
        return Unusable(LOGGED_OUT)

    @contextmanager
    def _connected(self) -> Iterator[NewAClient]:
        if not self._client:  # A call into Go without a client would end the process.
            raise Unreachable("WhatsApp is not connected")
        try:
            yield self._client
        except NeonizeError as error:
            kind = Unreachable if TRANSIENT_ERROR_TEXT.search(str(error)) else Rejected
            raise kind(re.sub(r"https?://\S+", "WhatsApp", str(error))) from None


async def _phone(client: NewAClient, source: Any) -> JID:
    """WhatsApp names more and more people by an id that hides their number."""
    if source.Sender.Server != HIDDEN:
        return source.Sender
    if source.SenderAlt.Server == PHONE:
        return source.SenderAlt
    with suppress(NeonizeError):
        known = await client.get_pn_from_lid(source.Sender)
        if known.User:
            return known
    return source.Sender


def _jid(to: Address) -> JID:
    match = re.fullmatch(r"\+?([\d-]+)(?:@(g\.us|lid))?", str(to))
    if not match:
        raise Rejected(f"{to} is neither a phone number nor a group's ID@g.us")
    return build_jid(match[1], match[2] or PHONE)
