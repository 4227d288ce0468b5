"""The servers in the `.mcp.json` files that the user has trusted, and those of editors."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from crabllm import ConfigError
from crabtalk.config.foreign.mcp import ProjectServers
from crabtalk.config.foreign.project_code import may_load_from
from crabtalk.config.home import Home, repository_top
from crabtalk.config.schema import McpSettings
from crabtalk.config.trust import TrustStore
from crabtalk.plugins.mcp.entry import ServerEntry
from crabtalk.sdk import Audience


def project_entries(home: Home, environ: Mapping[str, str]) -> dict[str, ServerEntry]:
    """By an id of the form `NAME.MARK`, since two projects may use one name."""
    entries: dict[str, ServerEntry] = {}
    try:
        trusted = TrustStore(home).digests()
    except ConfigError:
        return entries
    for subject, digest in trusted.items():
        path = Path(subject)
        if path.name != ProjectServers.FILE or not path.is_absolute():
            continue
        with suppress(ConfigError):
            file = ProjectServers.read(path)
            if file.trust_request().digest != digest:
                continue
            for name, settings in file.settings(environ):
                entry = _entry(name, settings, "project", path.parent)
                entries[f"{name}.{_mark(subject)}"] = entry
    return entries


def editor_entries(servers: Mapping[str, McpSettings], cwd: Path) -> dict[str, ServerEntry]:
    mark = _mark(f"editor:{cwd}")
    return {f"{name}.{mark}": _entry(name, each, "editor", cwd) for name, each in servers.items()}


def is_offered_to(entry: ServerEntry, audience: Audience) -> bool:
    if entry.kind == "editor":
        return audience.principal.channel == "editor" and entry.project == audience.cwd
    return entry.project is None or entry.project in (audience.cwd, repository_top(audience.cwd))


def _entry(
    name: str, settings: McpSettings, kind: Literal["project", "editor"], project: Path
) -> ServerEntry:
    return ServerEntry(
        replace(settings, name=name),
        kind,
        kind,
        project=project,
        is_sandboxed=may_load_from(project, settings),
    )


def _mark(subject: str) -> str:
    return hashlib.sha256(subject.encode(errors="replace")).hexdigest()[:6]


def id_for(name: str, ids: Collection[str]) -> str:
    """A project's server may be named without its mark, if no other has the name."""
    fitting = [each for each in ids if each.rpartition(".")[0] == name]
    return fitting[0] if name not in ids and len(fitting) == 1 else name
