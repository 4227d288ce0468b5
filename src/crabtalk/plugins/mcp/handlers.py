"""Requests about MCP servers."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from crabllm.config.checking import nearest
from crabtalk.config.edit import SettingsDraft, masked
from crabtalk.config.foreign.mcp import servers_in
from crabtalk.config.names import NAME, NAME_ADVICE
from crabtalk.config.schema import McpSettings
from crabtalk.config.text import utf8
from crabtalk.plugins.mcp import McpPlugin, alias
from crabtalk.plugins.mcp.entry import ServerEntry
from crabtalk.plugins.mcp.projects import editor_entries, id_for
from crabtalk.plugins.mcp.servers import Server
from crabtalk.protocol import pb
from crabtalk.sdk import Refused, ToolError
from crabtalk.sessions.submission import working_folder

KINDS = {
    "local": pb.LOCAL,
    "package": pb.PACKAGE,
    "command": pb.EXTERNAL,
    "project": pb.EXTERNAL,
    "editor": pb.EXTERNAL,
}
DEFAULTS: dict[str, Any] = {
    "command": "",
    "args": [],
    "env": {},
    "url": "",
    "auth": False,
    "auto_restart": True,
}


async def list_mcps(plugin: McpPlugin, request: object) -> pb.McpList:
    enabled = plugin.servers.enabled()
    entries = plugin.servers.entries()
    return pb.McpList(mcps=[_info(plugin, n, e, enabled.get(n)) for n, e in entries.items()])


async def set_local_mcps(plugin: McpPlugin, request: pb.SetLocalMcpsMsg) -> None:
    """What a client was shown is resolved and masked. Sent back unchanged, it changes nothing."""
    shown = {i.name: i for i in (await list_mcps(plugin, None)).mcps if i.source_kind == pb.LOCAL}
    wanted = {i.name: i for i in request.mcps if i.source_kind not in (pb.PACKAGE, pb.EXTERNAL)}
    for name in wanted:
        if not NAME.fullmatch(name):
            raise Refused(400, f"{name[:80]!r} cannot name an MCP server: {NAME_ADVICE}")

    def change(draft: SettingsDraft) -> None:
        for name in shown.keys() - wanted.keys():
            draft.delete_mcp(name)
        for name, info in wanted.items():
            before = _values(shown[name]) if name in shown else DEFAULTS
            changed = {key: value for key, value in _values(info).items() if value != before[key]}
            draft.set_mcp(name, changed, before["env"])

    await plugin.host.edit_settings(change)


async def set_editor_mcps(plugin: McpPlugin, request: pb.SetEditorMcpsMsg) -> None:
    """Those that are valid are taken, also if the request is refused because of the others."""
    try:
        blocks, problems = servers_in(msgspec.json.decode(request.servers, type=dict[str, Any]))
        servers = msgspec.convert(blocks, dict[str, McpSettings])
    except msgspec.DecodeError as error:
        raise Refused(400, f"The editor's MCP servers cannot be read: {error}.") from None
    cwd = Path(working_folder(request.cwd))
    plugin.servers.from_editors[cwd] = editor_entries(servers, cwd)
    plugin.servers.reload()
    if problems:
        raise Refused(400, " ".join(problems))


async def check_mcp(plugin: McpPlugin, request: pb.CheckMcpMsg) -> pb.McpList:
    enabled = plugin.servers.enabled()
    server = enabled.get(id_for(request.name, enabled))
    if not server:
        hint = nearest(request.name, list(enabled))
        raise Refused(404, f"No MCP server {request.name[:80]!r} is enabled. {hint}")
    if request.approve:
        if request.approve != server.pins.digest:
            raise Refused(409, "Its tools have changed again. Look at them once more.")
        server.pins.approve()
    else:
        await server.renew(request.reconnect)
        with suppress(ToolError):
            await server.ready()
    info = _info(plugin, server.id, server.entry, server)
    if server.pins.held:
        info.changes = server.pins.changes
        info.digest = server.pins.digest
    return pb.McpList(mcps=[info])


def _info(plugin: McpPlugin, name: str, entry: ServerEntry, server: Server | None) -> pb.McpInfo:
    settings = entry.settings
    redact = plugin.host.redact
    info = pb.McpInfo(
        name=name,
        command=settings.command,
        args=map(redact, settings.args),
        env=masked(settings.env, everything=True),
        url=redact(settings.url),
        auth=settings.auth,
        auto_restart=settings.auto_restart,
        source=entry.source,
        source_kind=KINDS[entry.kind],
        enabled=server is not None,
        state="disabled",
    )
    if server:
        if server.problem:
            info.state = "failed"
        else:
            info.state = "running" if server.is_running else "idle"
        info.problem = utf8(redact(server.problem))
        info.tools[:] = [alias(server.name, tool.name) for tool in server.pins.usable]
        info.held[:] = [alias(server.name, tool.name) for tool in server.pins.held]
    return info


def _values(info: pb.McpInfo) -> dict[str, Any]:
    plain = {key: getattr(info, key) for key in DEFAULTS}
    return plain | {"args": list(info.args), "env": dict(info.env)}
