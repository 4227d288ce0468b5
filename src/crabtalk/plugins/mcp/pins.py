"""A server's tools as they were approved, and as it last listed them."""

import difflib
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from crabtalk.config.atomic import replace_file
from crabtalk.config.formats import refuse_newer
from crabtalk.config.schema import McpSettings


class ToolDefinition(Struct, frozen=True):
    """All that the model or the permission stage is told about a tool."""

    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool


class PinFile(Struct):
    """The file `mcp/NAME.json`."""

    format: int = 1
    server: str = ""
    pinned: dict[str, ToolDefinition] = field(default_factory=dict)
    listed: dict[str, ToolDefinition] | None = None


class ToolPins:
    """A server's approved tools. One that is new or changed is held until the user approves it."""

    def __init__(self, path: Path, identity: str) -> None:
        self._path = path
        self._stored = PinFile(server=identity)
        self.is_new = False
        try:
            refuse_newer(path)
            stored = msgspec.json.decode(path.read_bytes(), type=PinFile)
        except FileNotFoundError:
            stored = PinFile()
        except (OSError, ValueError):
            return  # Nothing is known to have been approved, so everything waits.
        if stored.server == identity:
            self._stored = stored
        else:
            self.is_new = True

    @property
    def listed(self) -> dict[str, ToolDefinition] | None:
        """None until the server has been asked."""
        return self._stored.listed

    @property
    def usable(self) -> list[ToolDefinition]:
        pinned = self._stored.pinned
        return [tool for name, tool in (self.listed or {}).items() if pinned.get(name) == tool]

    @property
    def held(self) -> list[ToolDefinition]:
        pinned = self._stored.pinned
        return [tool for name, tool in (self.listed or {}).items() if pinned.get(name) != tool]

    @property
    def changes(self) -> str:
        """What approving would accept, as a diff."""
        pinned = self._stored.pinned
        return "\n".join(
            line
            for tool in self.held
            for line in difflib.unified_diff(
                _lines(pinned.get(tool.name)), _lines(tool), "approved", "now", n=1000, lineterm=""
            )
        )

    @property
    def digest(self) -> str:
        return _digest(self.held)

    def update(self, tools: Iterable[ToolDefinition], first_use: bool) -> None:
        """Store the server's latest list. On its first use, new tools are approved at once."""
        listed = {tool.name: tool for tool in tools}
        pinned = listed | self._stored.pinned if first_use else self._stored.pinned
        self._save(pinned, listed)
        self.is_new = False

    def approve(self) -> None:
        self._save(self._stored.pinned | (self.listed or {}), self.listed)

    def _save(
        self, pinned: dict[str, ToolDefinition], listed: dict[str, ToolDefinition] | None
    ) -> None:
        stored = PinFile(server=self._stored.server, pinned=pinned, listed=listed)
        if stored != self._stored:
            refuse_newer(self._path)
            replace_file(self._path, msgspec.json.format(msgspec.json.encode(stored)), 0o600)
            self._stored = stored


def identity_of(settings: McpSettings) -> str:
    """A server that the user has pointed at something else is a new one."""
    return _digest([settings.command, settings.args, settings.url.partition("?")[0]])


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def _lines(tool: ToolDefinition | None) -> list[str]:
    # In ASCII, so that characters which a model reads and a person cannot see are spelled out.
    text = json.dumps(msgspec.to_builtins(tool), indent=2) if tool else ""
    return text.splitlines()
