"""Sends each request by the lightest transport that can carry it."""

from collections.abc import Coroutine
from functools import lru_cache
from typing import Any

from crabllm.transport import HttpRequest, HttpResponse, Transport
from crabllm.transport.direct import DirectTransport
from crabllm.transport.urls import parse_url, proxy_for


class AutoTransport:
    def __init__(self) -> None:
        self._direct = DirectTransport()
        self._general: Transport | None = None
        self._proxy_for = lru_cache(1024)(proxy_for)

    def send(self, request: HttpRequest) -> Coroutine[Any, Any, HttpResponse]:
        place = parse_url(request.url)
        if place.plain and not (request.proxy or self._proxy_for(place.scheme, place.host)):
            return self._direct.send(request)
        if not self._general:
            from crabllm.transport.aiohttp_client import AiohttpTransport

            self._general = AiohttpTransport()
        return self._general.send(request)

    async def aclose(self) -> None:
        await self._direct.aclose()
        if self._general:
            await self._general.aclose()
