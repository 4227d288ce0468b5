"""`crabtalk connect`."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import click

from crabllm import ConfigError, keychain
from crabllm.config.source import Source, overlay
from crabtalk.cli.common import CliError, json_array_option, print_json, print_table
from crabtalk.config.connection_presets import PRESETS
from crabtalk.config.edit import SettingsDraft, editing, table_at
from crabtalk.config.home import Home
from crabtalk.config.load import load_config
from crabtalk.config.names import NAME, NAME_ADVICE

MAX_TOKEN_CHARACTERS = 8000


@click.command()
@click.argument("name", required=False)
@click.option("--host", "hosts", multiple=True, help="A host that may get the token. Repeatable.")
@click.option("--env", "variables", multiple=True, help="A variable for a token. Repeatable.")
@click.option("--list", "listing", is_flag=True, help="List the connections.")
@click.option("--remove", metavar="NAME", help="Remove a connection, and its stored token.")
@json_array_option
def connect(
    name: str | None,
    hosts: tuple[str, ...],
    variables: tuple[str, ...],
    listing: bool,
    remove: str | None,
    as_json: bool,
) -> None:
    """Let commands use an account without seeing its token."""
    if [bool(name), listing, bool(remove)].count(True) != 1:
        raise CliError(f"Give one of NAME, --list and --remove. Known: {', '.join(PRESETS)}.", 2)
    try:
        if name:
            _add(Home(), name, hosts, variables)
        elif remove:
            _remove(Home(), remove)
        else:
            _list(Home(), as_json)
    except ConfigError as error:
        raise CliError(str(error), 2) from None


def _add(home: Home, name: str, hosts: tuple[str, ...], variables: tuple[str, ...]) -> None:
    if not (name.isascii() and NAME.fullmatch(name)):
        raise CliError(f"That is no name for a connection: {NAME_ADVICE}", 2)
    before, preset = _written(home).get(name, {}), PRESETS.get(name.lower())
    hosts = hosts or tuple(before.get("hosts", ())) or (preset.hosts if preset else ())
    # Each group of variables holds one token.
    groups: list[tuple[str, ...]] = [(v,) for v in variables or before.get("env", ())]
    if preset and not variables and set(before.get("env", ())) in (set(), set(preset.variables)):
        groups = [preset.variables]
    if not (hosts and groups):
        raise CliError(
            f"Say where the token of {name} goes, as in `crabtalk connect {name} --host "
            f"api.example.com --env EXAMPLE_TOKEN`. These need neither: {', '.join(PRESETS)}.",
            2,
        )
    if preset and hosts == preset.hosts and sys.stdin.isatty():
        click.echo(f"You can make a token at {preset.token_page}")
    tokens = {group: _read_token(group[0]) for group in groups}
    stored = _save(home, name, hosts, tokens)
    _forget(before.get("env", {}))
    place = "the keychain" if _is_in_keychain(stored) else f"{home.keys}, as there is no keychain"
    click.echo(f"Commands can now use ${', $'.join(stored)} for {', '.join(hosts)}.")
    click.echo(f"The token is in {place}.")


def _read_token(variable: str) -> str:
    if sys.stdin.isatty():
        token = str(click.prompt(f"The token for {variable}", hide_input=True))
    else:
        token = sys.stdin.readline(MAX_TOKEN_CHARACTERS + 3)
    token = token.removeprefix("\ufeff").strip()
    if not token:
        raise CliError(f"No token was given for {variable}. Type it, or pipe it in.", 2)
    if "${" in token or token.startswith(keychain.PREFIX):
        raise CliError("Give the token itself. A reference to one belongs in config.toml.", 2)
    return token


def _save(
    home: Home, name: str, hosts: tuple[str, ...], tokens: Mapping[tuple[str, ...], str]
) -> dict[str, str]:
    """Returns what each variable is set to. If it fails, nothing stays in the keychain."""
    stored: dict[str, str] = {}
    try:
        for group, token in tokens.items():
            stored |= dict.fromkeys(group, keychain.keep(f"connection-{name}", token) or token)
        with editing(home, os.environ) as draft:
            _delete_from(draft, name)
            table_at(draft.config, "connections", name)["hosts"] = list(hosts)
            holder = draft.config if _is_in_keychain(stored) else draft.keys
            table_at(holder, "connections", name)["env"] = stored
    except keychain.KeychainLocked:
        _forget(stored)
        raise CliError("The keychain did not take the token. Unlock it, and try again.") from None
    except BaseException:
        _forget(stored)
        raise
    return stored


def _remove(home: Home, name: str) -> None:
    written = _written(home)
    if name not in written:
        known = ", ".join(written) or "none"
        raise CliError(f"There is no connection {name[:80]!r}. There are: {known}.", 2)
    with editing(home, os.environ) as draft:
        _delete_from(draft, name)
    _forget(written[name].get("env", {}))
    click.echo(f"Removed {name}. The token itself is valid until you revoke it at the service.")


def _list(home: Home, as_json: bool) -> None:
    connections = load_config(home, os.environ).file.connections
    if as_json:
        print_json(
            [
                {"name": name, "hosts": c.hosts, "env": list(c.env), "ready": c.is_complete}
                for name, c in connections.items()
            ]
        )
    elif connections:
        rows = [
            (name, ", ".join(c.hosts), ", ".join(c.env), "ready" if c.is_complete else "no token")
            for name, c in connections.items()
        ]
        print_table(("NAME", "HOSTS", "VARIABLES", "STATE"), rows)
    else:
        click.echo("There are no connections. Add one with `crabtalk connect NAME`.")


def _written(home: Home) -> dict[str, dict[str, Any]]:
    """As the files have them, so that one whose token has gone from the keychain can be mended."""
    both = overlay(Source.read(home.config).table, Source.read(home.keys).table)
    tables = both.get("connections", {})
    is_well_formed = isinstance(tables, dict) and all(
        isinstance(table, dict)
        and isinstance(table.get("env", {}), dict)
        and isinstance(table.get("hosts", []), list)
        for table in tables.values()
    )
    if not is_well_formed:
        load_config(home, os.environ)  # It raises an error that names the line.
    return dict(tables)


def _delete_from(draft: SettingsDraft, name: str) -> None:
    for file in (draft.config, draft.keys):
        file.get("connections", {}).pop(name, None)


def _is_in_keychain(stored: Mapping[str, str]) -> bool:
    return all(value.startswith(keychain.PREFIX) for value in stored.values())


def _forget(stored: Mapping[str, object]) -> None:
    for value in set(map(str, stored.values())):
        keychain.forget(value)
