"""HTTP for the adapters: the core's errors, and only the platform's own hosts."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import Any, TypeVar

import aiohttp
import msgspec
from yarl import URL

from crabllm.transport.tls import shared_tls_context
from crabllm.transport.urls import proxy_for
from crabtalk.channels.adapter import ChannelError, Rejected, Throttled, Unreachable

MAX_REPLY_BYTES = 32 * 2**20
TIMEOUT = aiohttp.ClientTimeout(total=300, connect=30, sock_read=60)
T = TypeVar("T")


class Unauthorized(Rejected):
    """HTTP 401. Only the adapter knows whether that means the token, or this one request."""


def error_for_status(
    platform: str, status: int, detail: str, headers: Mapping[str, str]
) -> ChannelError:
    if status == 429:
        wait = headers.get("Retry-After", "")
        return Throttled(int(wait) if wait.isdecimal() else 10)
    text = f"{platform} answered {status} {detail}".strip()
    if status in (408, 425) or status >= 500:
        return Unreachable(text)
    if status == 401:
        return Unauthorized(text)
    return Rejected(text)


class PlatformClient:
    """An HTTP client that reaches only a platform's own domains and its configured addresses."""

    def __init__(self, platform: str, domains: tuple[str, ...], *configured: str) -> None:
        self._platform = platform
        self._domains = domains
        self._configured = [_origin(URL(address)) for address in configured]

    @cached_property
    def session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=shared_tls_context()),
            timeout=TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self.session.close()

    def checked_url(self, address: str | URL) -> URL:
        """Raises `Rejected`, unless it is a configured address or one of the platform's own."""
        try:
            url = URL(address)
            secure, host, port = _origin(url)
        except ValueError:
            raise Rejected(f"{self._platform} named an address that is none") from None
        own = secure and any(f".{host}".endswith(f".{domain}") for domain in self._domains)
        if not own and (secure, host, port) not in self._configured:
            raise Rejected(f"{url.scheme}://{host[:100]} is not {self._platform}'s own address")
        return url

    @asynccontextmanager
    async def request(
        self, method: str, address: str | URL, **options: Any
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = self.checked_url(address)
        options = {"allow_redirects": False, "proxy": proxy_for(url.scheme, url.host), **options}
        with self.errors():
            async with self.session.request(method, url, **options) as reply:
                if reply.status >= 300:
                    detail = ""
                    if reply.content_type == "text/plain":
                        detail = (await reply.content.read(200)).decode(errors="replace")
                    raise error_for_status(self._platform, reply.status, detail, reply.headers)
                yield reply

    async def json(self, shape: type[T], method: str, address: str | URL, **options: Any) -> T:
        body = bytearray()
        async with self.request(method, address, **options) as reply:
            async for chunk in reply.content.iter_any():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise Unreachable(f"{self._platform}'s answer has no end")
        try:
            return msgspec.json.decode(body, type=shape)
        except msgspec.DecodeError as error:
            raise Unreachable(f"no proper answer from {self._platform} ({error})") from None

    async def stream(self, address: str | URL, authorization: str = "") -> AsyncIterator[bytes]:
        """Files are often behind a redirect. aiohttp takes no `Authorization` to another origin."""
        headers = {"Authorization": authorization} if authorization else {}
        async with self.request("GET", address, headers=headers, allow_redirects=True) as reply:
            async for chunk in reply.content.iter_any():
                yield chunk

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except aiohttp.ClientError as error:  # Its text may hold an address, and so a secret.
            kind = type(error).__name__
            raise Unreachable(f"no proper answer from {self._platform} ({kind})") from None


def _origin(url: URL) -> tuple[bool, str, int | None]:
    return url.scheme in ("https", "wss"), url.host or "", url.port
