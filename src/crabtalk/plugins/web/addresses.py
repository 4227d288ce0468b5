"""Which addresses a fetch may reach."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import Self

from crabtalk.config.schema import ConfigFile
from crabtalk.guard.hosts import Address
from crabtalk.guard.rules import Rule, first_touching
from crabtalk.sdk import Access

# An address in these holds an IPv4 address in its last 32 bits.
IPV4_EMBEDDINGS = tuple(map(ip_network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))
# Older Pythons call these global.
UNROUTED = tuple(map(ip_network, ("192.0.0.0/24", "fec0::/10", "64:ff9b:1::/48")))


def is_public(address: str) -> bool:
    ip = _unwrapped(address)
    special = ip.is_multicast or ip.is_reserved or any(ip in network for network in UNROUTED)
    return ip.is_global and not special


def with_scheme(url: str) -> str:
    """`example.com/a` means `https://example.com/a`, and `&amp;`, copied from HTML, `&`."""
    url = url.strip().replace("&amp;", "&")
    return url if re.match(r"[a-zA-Z][a-zA-Z0-9+-]*:(?!\d)", url) else f"https://{url}"


@dataclass(frozen=True)
class FetchPolicy:
    """Which addresses one fetch may go to, and how long it may take."""

    private: tuple[str, ...] = ()
    """Hosts and networks that may be fetched although they are not public."""
    rules: tuple[str, ...] = ()
    """The `deny` and `ask` rules, which a redirect must not get round."""
    seconds: float = 30

    @classmethod
    def of(cls, settings: ConfigFile, owner: bool, more_rules: Sequence[str] = ()) -> Self:
        web = settings.web
        permissions = settings.permissions
        rules = (*permissions.deny, *permissions.ask, *more_rules)
        return cls(web.allow_private if owner else (), rules, web.fetch_timeout)

    def admits(self, host: str, port: int, addresses: Sequence[str]) -> bool:
        """All of a name's addresses must pass, since any of them may be the one that is used."""
        hosts = [entry for entry in self.private if "/" not in entry]
        networks = [ip_network(entry, strict=False) for entry in self.private if "/" in entry]
        return Address(host.rstrip("."), port).is_listed(hosts) or all(
            is_public(address) or any(_unwrapped(address) in network for network in networks)
            for address in addresses
        )

    def rule_about(self, url: str) -> Rule | None:
        particular = [rule for rule in map(Rule.parse, self.rules) if rule.pattern]
        return first_touching(particular, "web_fetch", Access("fetch", url), Path("/"))


def literal_address(host: str) -> list[str]:
    with suppress(ValueError):
        return [str(ip_address(host))]
    return []


def _unwrapped(address: str) -> IPv4Address | IPv6Address:
    ip = ip_address(address)
    if isinstance(ip, IPv4Address) or ip.is_loopback:
        return ip
    if any(ip in network for network in IPV4_EMBEDDINGS):
        return IPv4Address(int(ip) & 0xFFFF_FFFF)
    return ip.sixtofour or ip
