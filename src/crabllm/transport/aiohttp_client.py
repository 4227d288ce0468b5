"""The transport on aiohttp, for proxies and whatever else `direct` does not do."""

import asyncio
import io
from collections.abc import Mapping
from functools import cache

import aiohttp
from yarl import URL

from crabllm.transport import (
    CONNECT_TIMEOUT_S,
    DEFAULT_HEADERS,
    READ_TIMEOUT_S,
    HttpRequest,
    HttpResponse,
    failures,
)
from crabllm.transport.decompression import decompressed
from crabllm.transport.tls import tls_context
from crabllm.transport.urls import proxy_for


class AiohttpResponse:
    """An `HttpResponse` on aiohttp."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    @property
    def arrived(self) -> bool:
        return self._response.content.is_eof()

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except TimeoutError:
            raise failures.stalled() from None
        except (aiohttp.ClientError, OSError, RuntimeError):  # The last, after a malformed chunk.
            raise failures.broken() from None

    def close(self) -> None:
        self._response.release()


class AiohttpTransport:
    """A `Transport` on aiohttp."""

    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=DEFAULT_HEADERS,
            auto_decompress=False,  # It takes a gzip body that was cut short for whole.
        )
        # Resolved once a host: aiohttp's `trust_env` would do it for every request.
        self._proxy_for = cache(proxy_for)
        self._tls_context = cache(tls_context)

    async def send(self, request: HttpRequest) -> HttpResponse:
        url = URL(request.url, encoded=True)
        origin = url.origin()
        if any("\r" in value or "\n" in value for value in request.headers.values()):
            raise failures.unsendable()
        if (url.raw_user or url.raw_password) and "authorization" in request.headers:
            raise failures.unreachable(origin, failures.TWO_CREDENTIALS)
        connect, read = request.timeout or CONNECT_TIMEOUT_S, request.timeout or READ_TIMEOUT_S
        try:
            # aiohttp's own clocks stand still while a server is not reading the request.
            async with asyncio.timeout(connect + read):
                response = await self._session.request(
                    request.method,
                    url,
                    headers=request.headers,
                    # In pieces, so that aiohttp knows when a reply has cut the sending short.
                    data=io.BytesIO(request.body) if request.body else None,
                    proxy=request.proxy or self._proxy_for(url.scheme, url.host),
                    ssl=self._tls_context(request.ca_file),
                    allow_redirects=False,  # A redirect would carry the key to another host.
                    timeout=aiohttp.ClientTimeout(connect=connect, sock_read=read),
                )
        except aiohttp.ClientHttpProxyError as error:
            raise failures.unreachable(origin, f"the proxy answered {error.status}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise failures.unreachable(origin, unreachable_reason(error)) from None
        except TimeoutError:
            raise failures.silent(origin) from None
        except (aiohttp.ClientError, OSError) as error:
            raise failures.lost(origin, type(error).__name__) from None
        return decompressed(AiohttpResponse(response))

    async def aclose(self) -> None:
        await self._session.close()


def unreachable_reason(error: Exception) -> str:
    match error:
        case aiohttp.ClientSSLError():
            return failures.BAD_TLS
        case aiohttp.ClientProxyConnectionError():
            return "the proxy is not answering"
        case aiohttp.ClientConnectorDNSError():
            return failures.UNKNOWN_HOST
        case aiohttp.ClientConnectorError():
            return failures.REFUSED
        case _:
            return failures.TIMED_OUT
