"""Hosts as the settings name them: `pypi.org`, `*.example.com` or `localhost:5432`."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from crabtalk.config.checks import is_host

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
"""These are one host, since a program may turn any of them into another."""
DEFAULT_PORTS = {"http": 80, "https": 443}


class Address(NamedTuple):
    """Where a command wants to connect."""

    host: str
    port: int

    @classmethod
    def of_url(cls, url: str) -> Self:
        """Raises `ValueError` unless it has a plain host, and a port or a scheme that gives one."""
        parts = urlsplit(url)
        port = parts.port or DEFAULT_PORTS.get(parts.scheme, 0)
        address = cls((parts.hostname or "").rstrip("."), port)
        if not port or "*" in address.host or len(address.host) > 253 or not is_host(str(address)):
            raise ValueError("it names no host")
        return address

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        return self.host in LOOPBACK_NAMES

    @property
    def leads_home(self) -> bool:
        """Whether it is plainly this machine, or an address on its link."""
        try:
            ip = ip_address(self.host)
        except ValueError:
            return self.is_loopback
        ip = getattr(ip, "ipv4_mapped", None) or ip
        return bool(ip.is_loopback or ip.is_link_local or ip.is_unspecified)

    @property
    def canonical(self) -> "Address":
        return Address("localhost", self.port) if self.is_loopback else self

    def is_listed(self, entries: Iterable[str]) -> bool:
        """An entry with no port stands for every port."""
        return any(map(self._matches, entries))

    def _matches(self, entry: str) -> bool:
        with suppress(ValueError):
            listed = urlsplit(f"//{entry.removesuffix(':*')}")
            name = (listed.hostname or "").rstrip(".")
            if name.startswith("*."):
                same_host = self.host.endswith(name[1:])
            elif name in LOOPBACK_NAMES:
                same_host = self.is_loopback
            else:
                same_host = name in (self.host, "*")
            return same_host and listed.port in (None, self.port)
        return False
