"""Slack's calls, and its errors as the core's."""

import asyncio
import html
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace
from slack_sdk.errors import SlackApiError, SlackRequestError
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.async_client import AsyncBaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.web.async_client import AsyncWebClient

from crabllm.transport.tls import shared_tls_context
from crabtalk.channels.adapter import (
    TRANSIENT_ERRORS,
    Adapter,
    Address,
    Attachment,
    Button,
    ChannelError,
    Inbox,
    MessagePart,
    Rejected,
    Unreachable,
    Unusable,
)
from crabtalk.channels.settings import LiveSettings
from crabtalk.channels.slack.events import Account, Json, incoming, readable
from crabtalk.channels.text.formats import SLACK
from crabtalk.channels.web import PlatformClient, error_for_status
from crabtalk.config.channels import SlackSettings

BAD_TOKEN = (
    "Slack does not accept a token ({}). In [channels.slack] in keys.toml, `token` is the bot "
    "token (xoxb-), and `app_token` an app-level token (xapp-) with connections:write."
)
LOGGED_OUT = {
    "invalid_auth",
    "not_authed",
    "account_inactive",
    "token_revoked",
    "token_expired",
    "not_allowed_token_type",
}
OUTAGES = {"internal_error", "fatal_error", "service_unavailable", "request_timeout", "ratelimited"}
MAX_BUTTONS = 25


class Slack(Adapter):
    """The adapter for Slack."""

    name = "slack"
    text_format = SLACK
    has_buttons = has_edits = True
    max_download_bytes = max_upload_bytes = 50 * 2**20
    _me: Account

    def __init__(self, settings: LiveSettings[SlackSettings]) -> None:
        super().__init__(settings)
        self._config = config = settings.current
        self._web = PlatformClient("Slack", ("slack.com", "slack-gov.com"), config.api_url)
        self._api = AsyncWebClient(
            config.token,
            config.api_url,
            ssl=shared_tls_context(),
            session=self._web.session,
            retry_handlers=[],
        )
        self._names: dict[str, str] = {}
        self._direct: dict[str, str] = {}

    async def connect(self) -> str:
        with self._errors():
            me = await self._api.auth_test()
            await self._api.apps_connections_open(app_token=self._config.app_token)
        self._me = Account(me["team_id"], me["user_id"], me.get("bot_id", ""))
        self.contact_hint = f"The bot is @{me['user']} in {me['team']}."
        return f"{self._me.team}:{self._me.user}"

    async def aclose(self) -> None:
        await self._web.close()

    async def listen(self, inbox: Inbox) -> None:
        in_order = asyncio.Lock()
        closed = asyncio.Event()

        async def take(socket: AsyncBaseSocketModeClient, request: SocketModeRequest) -> None:
            async with in_order:
                if message := incoming(request.payload, self._me):
                    inbox.receive([replace(message, name=await self._name(message.sender))])
            with suppress(ConnectionError):  # It then comes again, and is known.
                await socket.send_socket_mode_response({"envelope_id": request.envelope_id})

        async def on_close(_: object) -> None:
            closed.set()

        # The library's own reconnecting would go on for ever with a token that was revoked.
        socket = SocketModeClient(
            self._config.app_token,
            web_client=self._api,
            auto_reconnect_enabled=False,
            on_close_listeners=[on_close],
        )
        socket.socket_mode_request_listeners.append(take)
        try:
            with self._errors():
                opened = await self._api.apps_connections_open(app_token=socket.app_token)
            socket.wss_uri = opened["url"]
            async with asyncio.timeout(30):
                await socket.connect()  # type: ignore[no-untyped-call]
            while not closed.is_set() and await socket.is_connected():
                inbox.receive([])
                with suppress(TimeoutError):
                    async with asyncio.timeout(5):
                        await closed.wait()
        finally:
            await socket.close()  # type: ignore[no-untyped-call]
        raise Unreachable("Slack closed the connection")

    async def send(self, to: Address, message: MessagePart) -> str:
        # Even in plain text, <!channel> would ping everyone.
        text = html.escape(message.text, quote=False) if message.plain else message.text
        with self._errors():
            sent = await self._api.chat_postMessage(
                channel=await self._channel(to),
                thread_ts=to.thread or None,
                text=text,
                mrkdwn=not message.plain,
                blocks=_blocks(message) if message.buttons else None,
                unfurl_links=False,
                unfurl_media=False,
            )
        return str(sent["ts"])

    async def edit(self, to: Address, message_id: str, message: MessagePart) -> None:
        with self._errors():
            await self._api.chat_update(
                channel=await self._channel(to), ts=message_id, text=message.text, parse="none"
            )

    async def delete(self, to: Address, message_id: str) -> None:
        with self._errors():
            await self._api.chat_delete(channel=await self._channel(to), ts=message_id)

    async def upload(self, to: Address, path: Path) -> None:
        with self._errors():
            await self._api.files_upload_v2(
                channel=await self._channel(to),
                thread_ts=to.thread or None,
                filename=path.name,
                file=await asyncio.to_thread(path.read_bytes),
            )

    async def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        may_be_a_page = attachment.name.lower().endswith((".html", ".htm"))
        async for chunk in self._web.stream(attachment.handle, f"Bearer {self._config.token}"):
            if not may_be_a_page and chunk[:14].lower() == b"<!doctype html":
                raise Rejected("Slack gave its sign-in page, so the app lacks files:read")
            may_be_a_page = True
            yield chunk

    async def thread_context(self, at: Address) -> str:
        if not at.thread:
            return ""
        with self._errors():
            thread = await self._api.conversations_replies(
                channel=await self._channel(at), ts=at.thread, limit=1
            )
        return readable(thread["messages"][0].get("text", ""))

    async def _channel(self, to: Address) -> str:
        if not to.chat.startswith(("U", "W")):
            return to.chat
        if to.chat not in self._direct:
            opened = await self._api.conversations_open(users=to.chat)
            self._direct[to.chat] = opened["channel"]["id"]
        return self._direct[to.chat]

    async def _name(self, person: str) -> str:
        if person not in self._names:
            self._names[person] = ""
            with suppress(ChannelError, *TRANSIENT_ERRORS), self._errors():
                async with asyncio.timeout(1):  # Slack waits three for its acknowledgement.
                    user = (await self._api.users_info(user=person))["user"]
                self._names[person] = user.get("real_name") or user["name"]
        return self._names[person]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with self._web.errors():
                yield
        except SlackRequestError:
            raise Unreachable("Slack did not take the file") from None
        except SlackApiError as error:
            reply = error.response
            data = getattr(error.response, "data", None)
            code = data.get("error", "") if isinstance(data, dict) else ""
            if code in LOGGED_OUT:
                raise Unusable(BAD_TOKEN.format(code)) from None
            status = getattr(reply, "status_code", 200)
            if status != 200:
                raise error_for_status("Slack", status, code, reply.headers) from None
            if code == "missing_scope":
                raise Rejected(f"the Slack app needs the scope {reply.get('needed')}") from None
            kind = Rejected if code and code not in OUTAGES else Unreachable
            raise kind(f"Slack answered {code or 'nothing that can be read'}") from None


def _blocks(message: MessagePart) -> list[Json]:
    def element(button: Button) -> Json:
        label = {"type": "plain_text", "text": button.label[:75]}
        does = {"url": button.url} if button.url else {"value": button.value}
        return {"type": "button", "text": label, **does}

    # Without `verbatim`, a bare @here would ping.
    return [
        {"type": "section", "text": {"type": "mrkdwn", "verbatim": True, "text": message.text}},
        {"type": "actions", "elements": list(map(element, message.buttons[:MAX_BUTTONS]))},
    ]
