"""Discord's calls, and its errors as the core's."""

import hashlib
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp
import discord
from discord.gateway import DiscordWebSocket
from discord.http import Route
from yarl import URL

from crabllm.transport.tls import shared_tls_context
from crabllm.transport.urls import proxy_for
from crabtalk.channels.adapter import (
    Adapter,
    Address,
    Attachment,
    Inbox,
    MessagePart,
    Throttled,
    Unreachable,
    Unusable,
)
from crabtalk.channels.discord.gateway import Gateway, channel_at
from crabtalk.channels.settings import LiveSettings
from crabtalk.channels.text.formats import DISCORD
from crabtalk.channels.web import PlatformClient, error_for_status
from crabtalk.config.channels import DiscordSettings

DOMAINS = ("discord.com", "discord.gg", "discordapp.com", "discordapp.net")
BAD_TOKEN = (
    "Discord does not accept the token. Reset it on the Bot page of the developer portal, and set "
    "`token` in [channels.discord] in keys.toml."
)
CLOSE_CODE_ADVICE = {
    4004: BAD_TOKEN,
    4014: "Turn on Message Content Intent, on the Bot page of Discord's developer portal.",
}
PERMISSIONS = discord.Permissions(
    view_channel=True,
    send_messages=True,
    send_messages_in_threads=True,
    read_message_history=True,
    attach_files=True,
)
MAX_BUTTONS = 25


class Discord(Adapter):
    """The adapter for Discord."""

    name = "discord"
    text_format = DISCORD
    has_buttons = has_edits = True
    max_download_bytes = 50 * 2**20
    max_upload_bytes = 10 * 2**20
    global_send_interval_s = 1 / 40

    def __init__(self, settings: LiveSettings[DiscordSettings]) -> None:
        super().__init__(settings)
        self._token = settings.current.token
        url = settings.current.api_url.rstrip("/")
        self._web = PlatformClient("Discord", DOMAINS, url)
        self._proxy = proxy_for(URL(url).scheme, URL(url).host)
        Route.BASE = f"{url}/v10"
        discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False
        # Apart from the gateway's client, which closes for good when its connection fails.
        self._client = self._new_client()

    async def connect(self) -> str:
        await self._client.close()
        self._client = self._new_client()
        with self._errors():
            await self._client.login(self._token)
        link = discord.utils.oauth_url(
            self._client.application_id or 0, permissions=PERMISSIONS, scopes=["bot"]
        )
        self.contact_hint = f"Add the bot to a server: {link}"
        return str(self._client.application_id)

    async def aclose(self) -> None:
        await self._client.close()
        await self._web.close()

    async def listen(self, inbox: Inbox) -> None:
        with self._errors():
            _, url, _ = await self._client.http.get_bot_gateway()
            DiscordWebSocket.DEFAULT_GATEWAY = URL(url)
            async with Gateway(inbox, self._web, self._proxy) as gateway:
                await gateway.start(self._token, reconnect=False)
        raise Unreachable("Discord closed the connection")

    async def send(self, to: Address, message: MessagePart) -> str:
        view = discord.ui.View(timeout=None)
        for b in message.buttons[:MAX_BUTTONS]:
            view.add_item(
                discord.ui.Button(label=b.label[:80], custom_id=b.value or None, url=b.url or None)
            )
        view.stop()  # Or the library keeps it for ever. Presses come through the gateway.
        nonce = hashlib.sha256(message.key.encode()).hexdigest()[:25]
        with self._errors():
            channel = await channel_at(self._client, to)
            sent = await channel.send(message.text, view=view, nonce=nonce, suppress_embeds=True)
        return str(sent.id)

    async def edit(self, to: Address, message_id: str, message: MessagePart) -> None:
        with self._errors():
            channel = await channel_at(self._client, to)
            await channel.get_partial_message(int(message_id)).edit(content=message.text)

    async def delete(self, to: Address, message_id: str) -> None:
        with self._errors():
            channel = await channel_at(self._client, to)
            await channel.get_partial_message(int(message_id)).delete()

    async def typing(self, to: Address) -> None:
        with self._errors():
            await (await channel_at(self._client, to)).typing()

    async def upload(self, to: Address, path: Path) -> None:
        with self._errors():
            await (await channel_at(self._client, to)).send(file=discord.File(path))

    def download(self, attachment: Attachment) -> AsyncIterator[bytes]:
        return self._web.stream(attachment.handle)

    def _new_client(self) -> discord.Client:
        return discord.Client(
            intents=discord.Intents(guilds=True),
            allowed_mentions=discord.AllowedMentions.none(),
            max_ratelimit_timeout=30,
            proxy=self._proxy,
            connector=aiohttp.TCPConnector(limit=0, ssl=shared_tls_context()),
        )

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            with self._web.errors():
                yield
        except discord.LoginFailure:
            raise Unusable(BAD_TOKEN) from None
        except discord.RateLimited as error:
            raise Throttled(error.retry_after) from None
        except discord.HTTPException as error:
            if error.status == 401:
                raise Unusable(BAD_TOKEN) from None
            detail = error.text[:200] if error.code else ""
            raise error_for_status(
                "Discord", error.status, detail, error.response.headers
            ) from None
        except (discord.ConnectionClosed, discord.GatewayNotFound) as error:
            if advice := CLOSE_CODE_ADVICE.get(getattr(error, "code", 0)):
                raise Unusable(advice) from None
            raise Unreachable(str(error)) from None
