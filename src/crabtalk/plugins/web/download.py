"""Get the bytes behind a URL, checking each address on the way."""

import asyncio
import re
import socket
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from crabllm.transport.aiohttp_client import unreachable_reason
from crabllm.transport.tls import shared_tls_context
from crabllm.transport.urls import proxy_for
from crabtalk import __version__
from crabtalk.plugins.web.addresses import FetchPolicy, literal_address
from crabtalk.sdk import ToolError

MAX_BYTES = 20 << 20
MAX_REDIRECTS = 10
HEADER_BYTES = 1 << 16
PUBLIC_NAME = re.compile(r".+\.(?!(localhost|local|internal|lan|arpa)\b)[a-z][a-z0-9-]+\.?")
SENT_AS_IT_IS = "%/:?@!$&'()*+,;=[]|^{}"
HEADERS = {
    "User-Agent": f"Mozilla/5.0 (compatible; crabtalk/{__version__})",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Language": "en, *;q=0.5",
}


@dataclass(frozen=True)
class Download:
    """The body of a response, and what its headers say about it."""

    url: str
    """After redirects."""
    media_type: str
    charset: str
    body: bytes
    is_cut: bool


class NeedsPermissionCheck(Exception):
    """A redirect, or another spelling, leads to this URL, which a permission rule names."""


class PinnedResolver(AbstractResolver):
    """Gives the addresses that were checked, so that a second look-up cannot give others."""

    def __init__(self, addresses: list[str]) -> None:
        self._addresses = addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        return None


async def download(address: str, policy: FetchPolicy) -> Download:
    url = _parsed(address)
    cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False)  # As a browser keeps them.
    if not policy.rule_about(address):  # If one does, the call itself has been judged by it.
        _check_rules(url, policy)
    try:
        async with asyncio.timeout(policy.seconds):
            for _ in range(MAX_REDIRECTS + 1):
                outcome = await _get(url, policy, cookies)
                if isinstance(outcome, Download):
                    return outcome
                url = _parsed(outcome, url)
                _check_rules(url, policy)
    except TimeoutError:
        raise ToolError(f"{url.host} did not finish answering in {policy.seconds:g} s.") from None
    except aiohttp.ClientConnectorError as error:
        reason = unreachable_reason(error).partition(";")[0]
        raise ToolError(f"Cannot reach {url.host} ({reason}).") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ToolError(f"The exchange with {url.host} broke ({type(error).__name__}).") from None
    raise ToolError(f"It redirects more than {MAX_REDIRECTS} times. Try another source.")


async def read_at_most(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """Counted after decompression."""
    body = bytearray()
    while len(body) < limit and (piece := await response.content.read(1 << 16)):
        body += piece
    return bytes(body[:limit])


async def look_up(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _check_rules(url: URL, policy: FetchPolicy) -> None:
    url = URL(str(url))  # In its plainest spelling, so that an escape gets round no rule.
    origin = url.origin().with_host((url.host or "").rstrip(".") or ".")
    plain = f"{origin}{url.raw_path_qs}"
    if policy.rule_about(plain):
        raise NeedsPermissionCheck(plain)


def _parsed(address: str, base: URL | None = None) -> URL:
    """As a browser sends it: an escape stays as written, since a signature may cover it."""
    try:
        written = re.sub(r"[\t\r\n]", "", address.strip()).partition("#")[0]
        exact = URL(quote(written, SENT_AS_IT_IS, errors="surrogateescape"), encoded=True)
        url = base.join(URL(written)) if base else URL(written)
        if url.scheme in ("http", "https") and url.host and url.port:
            exact = base.join(exact) if base else exact
            path = _without_dots(exact.raw_path)
            return URL.build(
                scheme=url.scheme,
                authority=url.raw_authority,
                path=path,
                query_string=exact.raw_query_string,
                encoded=True,
            )
    except ValueError:
        pass
    what = "It redirects to something that" if base else repr(address[:200])
    raise ToolError(f"{what} is not an http or https URL.")


def _without_dots(path: str) -> str:
    parts = path.split("/")[1:]
    kept: list[str] = []
    for index, part in enumerate(parts, 1):
        dots = part.lower().replace("%2e", ".")
        if dots == "..":
            kept = kept[:-1]
        if dots not in (".", ".."):
            kept.append(part)
        elif index == len(parts):
            kept.append("")
    return "/" + "/".join(kept)


async def _get(url: URL, policy: FetchPolicy, cookies: aiohttp.CookieJar) -> Download | str:
    """The document, or where it has moved to."""
    host = url.raw_host or ""
    proxy = proxy_for(url.scheme, url.host)
    try:
        addresses = literal_address(host) or await look_up(host)
    except (OSError, UnicodeError):
        # Behind a proxy, public names often do not resolve here.
        if not (proxy and PUBLIC_NAME.fullmatch(host)):
            raise ToolError(f"Cannot reach {host} (unknown host).") from None
        addresses = []
    if not policy.admits(host, url.port or 0, addresses):
        raise ToolError(
            f"{host} is a private or link-local address, so it was not fetched. For their own "
            "turns, the owner can list it under `allow_private` in [web] of config.toml."
        )
    async with (
        aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                resolver=None if proxy else PinnedResolver(addresses), ssl=shared_tls_context()
            ),
            cookie_jar=cookies,
            timeout=aiohttp.ClientTimeout(),
            max_field_size=HEADER_BYTES,
            max_line_size=HEADER_BYTES,
        ) as session,
        session.get(url, headers=HEADERS, proxy=proxy, allow_redirects=False) as response,
    ):
        if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
            return response.headers["Location"]
        if response.status >= 300:
            refused = response.status in (401, 403, 429)
            advice = " It refuses this client; try another source." if refused else ""
            raise ToolError(f"{host} answered with HTTP {response.status}.{advice}")
        body = await read_at_most(response, MAX_BYTES + 1)
        kind = response.content_type
        charset = response.charset or ""
        return Download(str(url), kind, charset, body[:MAX_BYTES], len(body) > MAX_BYTES)
