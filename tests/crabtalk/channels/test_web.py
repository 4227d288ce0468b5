"""Where a token may go."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from crabtalk.channels.adapter import Rejected
from crabtalk.channels.web import PlatformClient


def test_only_the_platforms_own_and_the_configured_addresses_are_vouched_for():
    checked_url = PlatformClient("Chat", ("chat.example",), "http://127.0.0.1:81/api").checked_url
    for url in ("https://chat.example/a", "wss://eu.chat.example", "ws://127.0.0.1:81/socket"):
        assert str(checked_url(url)) == url
    for url in (
        "http://chat.example",
        "https://notchat.example",
        "https://chat.example.other.example",
        "https://chat.example@other.example",
        "http://127.0.0.1:82",
        "https://[",
        "",
    ):
        with pytest.raises(Rejected):
            checked_url(url)


async def test_a_redirect_takes_no_token_along():
    async def tell(request):
        return web.Response(text=request.headers.get("Authorization", "no token"))

    async def redirect(request):
        return web.Response(status=307, headers={"Location": str(other.make_url("/"))})

    async with RawTestServer(tell) as other, RawTestServer(redirect) as own:
        client = PlatformClient("Chat", (), url := str(own.make_url("/")))
        assert [chunk async for chunk in client.stream(url, "secret")] == [b"no token"]
        with pytest.raises(Rejected, match="307"):
            await client.json(dict, "POST", url, json={"token": "secret"})
        await client.close()
