"""A configured MCP server, and the ways in which using one fails."""

from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct

from crabllm.transport import is_loopback
from crabtalk.config.schema import McpSettings


class Unavailable(Exception):
    """A server cannot be used. The message completes the sentence "The MCP server NAME ..."."""


class SessionExpired(Unavailable):
    """The server no longer knows the session, and so has not run the call."""


class ServerEntry(Struct, frozen=True):
    """A server's settings, and where they come from."""

    settings: McpSettings
    kind: Literal["local", "package", "command", "project", "editor"]
    source: str
    checkout: Path | None = None
    """The package's folder, which is where its command runs."""
    project: Path | None = None
    """The working folder that it is for, if it is not offered everywhere."""
    is_sandboxed: bool = False
    """Whether it may load code from that folder, which the agent can write."""


def is_remote(settings: McpSettings) -> bool:
    return bool(settings.url) and not is_loopback(urlsplit(settings.url).hostname or "")
