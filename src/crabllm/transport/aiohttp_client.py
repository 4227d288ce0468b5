"""The transport on aiohttp, for proxies and whatever else `direct` does not do."""

import asyncio
import io
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import aiohttp
from yarl import URL

from crabllm.transport import (
    CONNECT_TIMEOUT_S,
    DEFAULT_HEADERS,
    READ_TIMEOUT_S,
    HttpRequest,
    HttpResponse,
    PieceTaker,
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

    async def read(self, take: PieceTaker | None = None) -> bytes:
        try:
            return await self._response.content.readany()
        except TimeoutError:
            raise failures.stalled() from None
        except (aiohttp.ClientError, OSError, RuntimeError):  # The last, after a malformed chunk.
            raise failures.broken() from None

    def close(self) -> None:
        self._response.release()


@dataclass
class Attempt:
    """Whether a request went out on a connection from the pool."""

    is_reused: bool = False


class AiohttpTransport:
    """A `Transport` on aiohttp."""

    def __init__(self) -> None:
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        self._pooled = _session(aiohttp.TCPConnector(limit=0), [tracing])
        self._unpooled = _session(aiohttp.TCPConnector(limit=0, force_close=True), [])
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

        async def send(session: aiohttp.ClientSession, **options: Any) -> aiohttp.ClientResponse:
            return await session.request(
                request.method,
                url,
                headers=request.headers,
                # In pieces, so that aiohttp knows when a reply has cut the sending short.
                data=io.BytesIO(request.body) if request.body else None,
                proxy=request.proxy or self._proxy_for(url.scheme, url.host),
                ssl=self._tls_context(request.ca_file),
                allow_redirects=False,  # A redirect would carry the key to another host.
                timeout=aiohttp.ClientTimeout(connect=connect, sock_read=read),
                **options,
            )

        try:
            # aiohttp's own clocks stand still while a server is not reading the request.
            async with asyncio.timeout(connect + read):
                attempt = Attempt()
                try:
                    response = await send(self._pooled, trace_request_ctx=attempt)
                except aiohttp.ClientConnectionError as error:
                    if not (attempt.is_reused and _was_closed_unanswered(error)):
                        raise
                    # A server may close an idle connection at any moment, and others with it.
                    response = await send(self._unpooled)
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
        await self._pooled.close()
        await self._unpooled.close()


def _session(
    connector: aiohttp.TCPConnector, tracing: list[aiohttp.TraceConfig]
) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=DEFAULT_HEADERS,
        auto_decompress=False,  # It takes a gzip body that was cut short for whole.
        trace_configs=tracing,
    )


async def _note_reuse(session: object, context: SimpleNamespace, parameters: object) -> None:
    context.trace_request_ctx.is_reused = True


def _was_closed_unanswered(error: aiohttp.ClientConnectionError) -> bool:
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return isinstance(error.message, str)  # Else it is the part of the head that had come.
    return isinstance(error, aiohttp.ClientOSError | aiohttp.ClientConnectionResetError)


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
