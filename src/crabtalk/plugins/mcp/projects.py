"""The servers in the `.mcp.json` files that the user has trusted."""

import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from crabllm import ConfigError
from crabtalk.config.foreign.mcp import ProjectServers
from crabtalk.config.home import Home, repository_top
from crabtalk.config.trust import TrustStore
from crabtalk.plugins.mcp.entry import ServerEntry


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
            mark = hashlib.sha256(subject.encode(errors="replace")).hexdigest()[:6]
            for name, settings in file.settings(environ):
                named = replace(settings, name=name)
                entries[f"{name}.{mark}"] = ServerEntry(named, "project", "project", path.parent)
    return entries


def is_offered_in(entry: ServerEntry, cwd: Path) -> bool:
    return entry.kind != "project" or entry.checkout in (cwd, repository_top(cwd))


def id_for(name: str, ids: Collection[str]) -> str:
    """A project's server may be named without its mark, if no other has the name."""
    fitting = [each for each in ids if each.rpartition(".")[0] == name]
    return fitting[0] if name not in ids and len(fitting) == 1 else name
