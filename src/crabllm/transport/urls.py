"""Parse a URL, and find the proxy for it."""

import os
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec import Struct

from crabllm.transport import is_loopback

PORTS = {"http": 80, "https": 443}


class ParsedUrl(Struct, frozen=True):
    """The parts of a URL that are needed to connect and to send a request."""

    scheme: str
    host: str
    port: int
    authority: str
    origin: str
    target: str
    plain: bool
    """Whether it needs no escaping, and holds no password."""


@lru_cache(1024)
def parse_url(url: str) -> ParsedUrl:
    parts = urlsplit(url)
    usual = PORTS[parts.scheme]
    authority = parts.netloc.rpartition("@")[2].lower().removesuffix(f":{usual}")
    query = f"?{parts.query}" if parts.query else ""
    return ParsedUrl(
        scheme=parts.scheme,
        host=parts.hostname or "",
        port=parts.port or usual,
        authority=authority,
        origin=f"{parts.scheme}://{authority}",
        target=(parts.path or "/") + query,
        plain=url.isascii() and url.isprintable() and " " not in url and "@" not in parts.netloc,
    )


def proxy_for(scheme: str, host: str | None) -> str | None:
    """The environment's proxy for this host."""
    if is_loopback(host or "") or not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    from urllib.request import getproxies_environment, proxy_bypass

    if proxy_bypass(host or ""):
        return None
    proxies = getproxies_environment()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
