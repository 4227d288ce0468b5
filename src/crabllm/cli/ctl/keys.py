"""`crabctl keys`."""

from typing import Any

import click

from crabllm.cli.ctl.client import AdminClient
from crabllm.cli.ctl.options import (
    changes,
    command,
    given,
    member,
    names,
    number,
    show,
    show_all,
    show_one,
    stacked,
)

PATH = "/v1/admin/keys"
RATES = ("rpm", "tpm", "concurrent")
COLUMNS = {
    "name": "NAME",
    "key_prefix": "PREFIX",
    "models": "MODELS",
    "providers": "PROVIDERS",
    "local_only": "LOCAL ONLY",
    "rate_limit": "RATE LIMIT",
    "budget": "BUDGET",
    "source": "SOURCE",
}
settings = stacked(
    click.argument("name"),
    click.option("--models", type=names, metavar="A,B", help="Names or patterns. All by default."),
    click.option("--providers", type=names, metavar="A,B", help="All by default."),
    click.option("--local-only/--no-local-only", default=None, help="Keep calls on the machine."),
    click.option("--rpm", type=number, metavar="N|none", help="Requests a minute."),
    click.option("--tpm", type=number, metavar="N|none", help="Tokens a minute."),
    click.option("--concurrent", type=number, metavar="N|none", help="Calls at one time."),
    click.option("--budget", type=number, metavar="USD|none", help="A hard cap on its spending."),
)


@click.group()
def keys() -> None:
    """The keys that clients send."""


@command(keys, "list")
def list_all(remote: AdminClient) -> None:
    """List the keys."""
    empty = "No keys. Make one with: crabctl keys create NAME"
    show_all(remote, remote.ask("GET", PATH), COLUMNS, empty)


@command(keys, "create")
@settings
def create(remote: AdminClient, /, **options: Any) -> None:
    """Make a key, and show its secret once."""
    show_one(remote, remote.ask("POST", PATH, _body(options)))
    if not remote.as_json:
        click.echo("Store the key now: it is not shown again.", err=True)


@command(keys, "get")
@click.argument("name")
def get(remote: AdminClient, name: str) -> None:
    """Show a key."""
    show_one(remote, remote.ask("GET", member(PATH, name)))


@command(keys, "update")
@settings
def update(remote: AdminClient, name: str, **options: Any) -> None:
    """Change what is given, and keep the rest."""
    show_one(remote, remote.ask("PATCH", member(PATH, name), changes(_body(options))))


@command(keys, "delete")
@click.argument("name")
def delete(remote: AdminClient, name: str) -> None:
    """Revoke a key."""
    remote.ask("DELETE", member(PATH, name))
    show(remote, {"name": name, "deleted": True}, lambda: f"Deleted the key {name!r}.")


def _body(options: dict[str, Any]) -> dict[str, Any]:
    rates = given({name: options.pop(name) for name in RATES})
    return given(options | {"rate_limit": rates or None})
