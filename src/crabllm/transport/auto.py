"""Sends each request by the lightest transport that can carry it."""

from collections.abc import Coroutine
from functools import lru_cache
from typing import Any

from crabllm.transport import HttpRequest, HttpResponse, Transport
from crabllm.transport.direct import DirectTransport
from crabllm.transport.urls import parse_url, proxy_for


class AutoTransport:
    """Sends by `DirectTransport` where it can, and loads aiohttp only where it cannot."""

    def __init__(self) -> None:
        self._direct = DirectTransport()
        self._aiohttp: Transport | None = None
        self._proxy_for = lru_cache(1024)(proxy_for)

    def send(self, request: HttpRequest) -> Coroutine[Any, Any, HttpResponse]:
        url = parse_url(request.url)
        if url.plain and not (request.proxy or self._proxy_for(url.scheme, url.host)):
            return self._direct.send(request)
        if not self._aiohttp:
            from crabllm.transport.aiohttp_client import AiohttpTransport

            self._aiohttp = AiohttpTransport()
        return self._aiohttp.send(request)

    async def aclose(self) -> None:
        await self._direct.aclose()
        if self._aiohttp:
            await self._aiohttp.aclose()
