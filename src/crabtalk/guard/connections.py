"""A connection: secrets, the hosts that they belong to, and the placeholders that commands get."""

import base64
import hmac
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote

from crabtalk.config.schema import ConnectionSettings
from crabtalk.guard.secrets import MASK, MIN_SECRET_CHARS, masked_piece

PLACEHOLDER_PREFIX = "crabtalk_placeholder_"


@dataclass(frozen=True)
class Connection:
    """One `[connections.NAME]` table, ready for a sandbox."""

    name: str
    hosts: tuple[str, ...]
    placeholders: dict[str, str]
    """By the name of each variable."""
    secrets: dict[str, str] = field(repr=False)
    """By placeholder."""

    def git_settings(self) -> Iterator[str]:
        """Git reads no variable by itself, and SSH has no key in the sandbox."""
        variable = next(iter(self.placeholders))
        helper = f'!f() {{ echo username=x-access-token; echo "password=${variable}"; }}; f'
        for host in self.hosts:
            for scheme in ("https", "http"):
                yield f"credential.{scheme}://{host}.helper\n{helper}"
            if "*" not in host and ":" not in host:
                yield f"url.https://{host}/.insteadof\ngit@{host}:"
                yield f"url.https://{host}/.insteadof\nssh://git@{host}/"


def usable_connections(tables: Mapping[str, ConnectionSettings], salt: bytes) -> list[Connection]:
    """A placeholder stays the same from day to day, since a program may save it."""
    connections = []
    for name, table in tables.items():
        if table.is_complete:
            placeholders = {v: _placeholder(salt, f"{name} {v}") for v in table.env}
            secrets = {placeholders[v]: secret.strip() for v, secret in table.env.items()}
            connections.append(Connection(name, table.hosts, placeholders, secrets))
    return connections


def _placeholder(salt: bytes, label: str) -> str:
    return PLACEHOLDER_PREFIX + hmac.new(salt, label.encode(), "sha256").hexdigest()[:32]


class SecretSwap:
    """Puts the secrets into one request, and takes them out of its reply."""

    def __init__(self, connections: list[Connection]) -> None:
        self._connections = connections
        self.used: list[str] = []
        """The names of the connections whose secrets the request now holds."""
        self._placeholders: dict[bytes, bytes] = {}
        """For each way in which the reply may spell a secret."""
        for connection in connections:
            for placeholder, secret in connection.secrets.items():
                if len(secret) >= MIN_SECRET_CHARS:
                    for spelling in _spellings(secret):
                        self._placeholders[spelling.encode()] = placeholder.encode()
        self._held = b""

    def in_target(self, target: bytes) -> bytes:
        path, mark, query = target.partition(b"?")
        return path + mark + self._swapped(query, in_url=True)

    def in_header(self, value: bytes) -> bytes:
        scheme, _, encoded = value.partition(b" ")
        if scheme.lower() == b"basic":
            with suppress(ValueError):
                login = base64.b64decode(encoded.strip(), validate=True)
                real = base64.b64encode(self._swapped(login))
                if real != encoded.strip():
                    self._placeholders[real.rstrip(b"=")] = encoded.strip().rstrip(b"=")
                return scheme + b" " + real
        return self._swapped(value)

    def out_of_header(self, value: bytes) -> bytes:
        """The placeholder comes back, so that a redirect or a link to the next page still works."""
        for secret in self._longest_first():
            value = value.replace(secret, self._placeholders[secret])
        return value

    def out_of_body(self, piece: bytes) -> bytes:
        """A mask is as long as its secret, so the reply keeps its length. `rest` must follow."""
        masks = {s: MASK.encode().ljust(len(s), b"*")[: len(s)] for s in self._longest_first()}
        clean, self._held = masked_piece(masks, self._held + piece)
        return clean

    def rest(self) -> bytes:
        return self._held

    def _longest_first(self) -> list[bytes]:
        return sorted(self._placeholders, key=len, reverse=True)

    def _swapped(self, data: bytes, in_url: bool = False) -> bytes:
        for connection in self._connections:
            for placeholder, secret in connection.secrets.items():
                if placeholder.encode() in data:
                    written = quote(secret, safe="") if in_url else secret
                    data = data.replace(placeholder.encode(), written.encode())
                    if connection.name not in self.used:
                        self.used.append(connection.name)
        return data


def _spellings(secret: str) -> set[str]:
    """As it is, in a URL, and in JSON."""
    in_json = secret.replace("\\", "\\\\").replace('"', '\\"')
    return {secret, quote(secret, safe=""), quote(secret), in_json, in_json.replace("/", "\\/")}
