"""`crabtalk mcp`."""

import os
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from crabllm import ConfigError
from crabllm.config.checking import nearest
from crabllm.config.source import REFERENCE
from crabtalk.cli.common import (
    CliError,
    as_object,
    json_array_option,
    print_json,
    print_table,
    run_async,
)
from crabtalk.client import Client
from crabtalk.client.describe import printable
from crabtalk.config.home import Home
from crabtalk.config.names import NAME, NAME_ADVICE
from crabtalk.protocol import pb
from crabtalk.services.launch import is_claimed

if TYPE_CHECKING:
    from crabtalk.config.edit import SettingsDraft

MAX_IMPORTED_BYTES = 64 << 20


@click.group()
def mcp() -> None:
    """Give the agent the tools of MCP servers."""


@mcp.command("list")
@json_array_option
def list_servers(as_json: bool) -> None:
    """Show the servers, without starting any."""
    servers = run_async(Client().mcps())
    if as_json:
        print_json([_object(server) for server in servers])
        return
    if not servers:
        click.echo("There are no MCP servers. `crabtalk mcp add --help` says how to add one.")
        return
    rows = [
        (s.name, s.source, s.state, len(s.tools) or "-", s.url or " ".join([s.command, *s.args]))
        for s in servers
    ]
    print_table(("NAME", "FROM", "STATE", "TOOLS", "SERVER"), rows)
    for warning in filter(None, map(_warning, servers)):
        click.echo(warning, err=True)


@mcp.command(context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("server", nargs=-1, required=True)
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable for the command.")
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="A header for the URL.")
@click.option("--auth", is_flag=True, help="The URL needs `crabtalk mcp login`.")
def add(
    name: str, server: tuple[str, ...], env: tuple[str, ...], header: tuple[str, ...], auth: bool
) -> None:
    """Add a server by its URL, or by its command after --.

    \b
    crabtalk mcp add docs https://example.com/mcp
    crabtalk mcp add files -- npx -y @modelcontextprotocol/server-filesystem ~/docs
    """
    if not NAME.fullmatch(name):
        raise CliError(f"That cannot name a server: {NAME_ADVICE}", 2)
    first, *rest = server
    values: dict[str, Any]
    if "://" in first:
        if rest or env:
            raise CliError("A URL takes no arguments and no --env. Use --header.", 2)
        values = {"url": first, "auth": auth, "headers": _pairs(header, ":")}
    elif header or auth or first.startswith("-"):
        raise CliError("Give a URL, or -- and a command. --header and --auth go with a URL.", 2)
    else:
        _check_command(first)
        command = str(Path(first).absolute()) if "/" in first else first
        values = {
            "command": command,
            "args": list(map(_absolute_if_path, rest)),
            "env": _pairs(env, "="),
        }

    def change(draft: "SettingsDraft") -> None:
        if draft.has_mcp(name):
            raise CliError(f"There is a server {name}. `crabtalk mcp remove {name}` removes it.", 2)
        draft.set_mcp(name, {key: value for key, value in values.items() if value})

    _edit(change, new_environment=bool(REFERENCE.search(str(values))))
    click.echo(f"Added {name}. `crabtalk mcp {'login' if auth else 'check'} {name}` tries it now.")


@mcp.command("import")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True))
def import_servers(file: str) -> None:
    """Add the servers in another program's JSON or TOML file. With -, paste a block.

    \b
    crabtalk mcp import ~/.claude.json
    crabtalk mcp import ~/.codex/config.toml
    """
    from crabtalk.config.foreign.mcp import servers_for

    try:
        with click.open_file(file, "rb") as opened:
            data = opened.read(MAX_IMPORTED_BYTES + 1)
    except OSError as error:
        raise CliError(printable(f"{file} cannot be read ({error.strerror})."), 2) from None
    servers, problems = servers_for(_document(data), Path.cwd())
    added: list[str] = []

    def change(draft: "SettingsDraft") -> None:
        for name, values in servers.items():
            if draft.has_mcp(name):
                problems.append(f"There is a server {name} already, which stays as it is.")
            else:
                draft.set_mcp(name, values)
                added.append(name)

    if servers:
        _edit(change, new_environment="${" in str(servers), allow_unset=True)
    for problem in problems:
        click.echo(printable(problem), err=True)
    if not servers:
        raise CliError("It has no usable server under `mcpServers`, `mcp_servers` or `servers`.", 2)
    if added:
        click.echo(f"Added {', '.join(added)}. `crabtalk mcp check {added[0]}` tries one now.")


def _document(data: bytes) -> dict[str, Any]:
    import json
    import tomllib

    from crabllm.text import decode

    if len(data) > MAX_IMPORTED_BYTES:
        raise CliError("It is over 64 MiB. Copy its servers into a file of their own.", 2)
    text = decode(data).strip()
    try:
        if text.startswith('"'):  # Pasted without the braces around it.
            text = f"{{{text.rstrip(',')}}}"
        return dict(json.loads(text)) if text.startswith("{") else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise CliError(f"It is neither valid JSON nor valid TOML: {error}.", 2) from None


@mcp.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a server, with its login and its pinned tools."""

    def change(draft: "SettingsDraft") -> None:
        if not draft.has_mcp(name):
            raise CliError(
                f"Your settings have no server {name[:80]!r}. One from a package or a command "
                "goes with that, or can be listed under [disabled] in local/CrabTalk.toml.",
                2,
            )
        draft.delete_mcp(name)

    _edit(change)
    if NAME.fullmatch(name):
        for folder in (Home().mcp, Home().mcp_tokens):
            (folder / f"{name}.json").unlink(missing_ok=True)
    click.echo(f"Removed {name}.")


@mcp.command()
@click.argument("name")
def check(name: str) -> None:
    """Start a server now, and list its tools."""
    server = _checked(name)
    click.echo("\n".join(server.tools) or f"{name} has no tools that can be used.")
    if warning := _warning(server):
        click.echo(warning, err=True)


@mcp.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Do not ask.")
def approve(name: str, yes: bool) -> None:
    """Show how a server's tools have changed since they were pinned, and accept that."""
    server = _checked(name)
    if not server.held:
        click.echo(f"The tools of {name} have not changed.")
        return
    click.echo(printable(server.changes))
    if not (yes or sys.stdin.isatty()):
        raise CliError("Nothing was approved: there is no terminal to ask in. Add --yes.", 2)
    if yes or click.confirm("Approve?", abort=True):
        _checked(name, approve=server.digest)
        click.echo(f"Approved: {', '.join(server.held)}.")


@mcp.command()
@click.argument("name")
def login(name: str) -> None:
    """Log in to a server with OAuth, in your browser."""
    import webbrowser

    from crabtalk.config.load import load_config
    from crabtalk.plugins.mcp.entry import Unavailable
    from crabtalk.plugins.mcp.login import log_in
    from crabtalk.plugins.mcp.oauth import TokenStore
    from crabtalk.plugins.mcp.projects import id_for, project_entries

    def show(url: str) -> None:
        click.echo(printable(f"Open this page to log in:\n{url}"), err=True)
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    try:
        servers = {n: server.settings for n, server in load_config(Home(), os.environ).mcps.items()}
        servers |= {n: e.settings for n, e in project_entries(Home(), os.environ).items()}
        name = id_for(name, servers)
        if name not in servers:
            raise CliError(f"There is no server {name[:80]!r}. {nearest(name, list(servers))}", 2)
        settings = servers[name]
        if not settings.url or settings.oauth.grant == "client_credentials":
            raise CliError(f"{name} takes its credentials from its settings, not from a login.", 2)
        run_async(log_in(TokenStore(Home(), name, settings), show))
    except ConfigError as error:
        raise CliError(str(error), 2) from None
    except Unavailable as error:
        raise CliError(printable(f"The MCP server {name} {error}.")) from None
    click.echo(f"Logged in to {name}. Its tools: {len(_checked(name, reconnect=True).tools)}.")


def _checked(name: str, **options: Any) -> pb.McpInfo:
    request = Client().request(check_mcp=pb.CheckMcpMsg(name=printable(name), **options))
    server: pb.McpInfo = run_async(request).mcp_list.mcps[0]
    if server.problem:
        raise CliError(_warning(server))
    return server


def _warning(server: pb.McpInfo) -> str:
    if server.problem:
        return printable(f"The MCP server {server.name} {server.problem}")
    if server.held:
        waiting = f"has tools that wait for `crabtalk mcp approve {server.name}`."
        return printable(f"The MCP server {server.name} {waiting}")
    return ""


def _object(server: pb.McpInfo) -> dict[str, Any]:
    environ = dict(server.env)
    server.ClearField("env")
    return {k: v for k, v in as_object(server).items() if k not in ("changes", "digest")} | {
        "env": environ
    }


def _edit(
    change: "Callable[[SettingsDraft], None]",
    new_environment: bool = False,
    allow_unset: bool = False,
) -> None:
    from crabtalk.config.edit import editing

    try:
        with editing(Home(), os.environ, allow_unset) as draft:
            change(draft)
    except ConfigError as error:
        raise CliError(str(error), 2) from None
    if is_claimed(Home()):
        client = Client()
        run_async(client.reload() if new_environment else client.request(reload=pb.ReloadMsg()))


def _check_command(written: str) -> None:
    """One that is only not installed yet is let through."""
    if os.path.lexists(written):
        return
    if re.match(r"(localhost|[\w-]+(\.[\w-]+)+)(:\d+|/)", written):
        raise CliError("A server's URL starts with https:// or http://.", 2)
    if re.match(r"[\w.-]+\s", written):
        raise CliError("Write the command after --, with no quotes around the whole of it.", 2)


def _pairs(written: tuple[str, ...], separator: str) -> dict[str, str]:
    parts = [text.partition(separator) for text in written]
    if not all(name.strip() and found for name, found, _ in parts):
        raise CliError(f"Write each as a name, {separator} and a value.", 2)
    return {name.strip(): value.strip() for name, _, value in parts}


def _absolute_if_path(argument: str) -> str:
    """A server does not run in this folder, so a path that is relative to it is made whole."""
    relative = argument in (".", "..") or argument.startswith(("./", "../"))
    script = "." in argument and os.path.isfile(argument)  # noqa: PTH113
    return os.path.abspath(argument) if relative or script else argument  # noqa: PTH100
