"""`crabtalk skills`."""

import click
from msgspec.structs import asdict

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
from crabtalk.config.text import Unreadable
from crabtalk.plugins.skills import proposals

UNTRUSTED = "Untrusted content had entered that session. Read this one with care."


@click.group()
def skills() -> None:
    """See the skills, and decide on those that the agent proposes."""


@skills.command("list")
@json_array_option
def list_skills(as_json: bool) -> None:
    """Show the skills that can be used in this folder, and any that cannot be loaded."""
    found = run_async(Client().skills(cwd="."))
    if as_json:
        print_json(list(map(as_object, found.skills)))
    elif found.skills:
        rows = [
            (s.name, s.source if s.enabled else f"{s.source} (off)", s.description)
            for s in found.skills
        ]
        print_table(("NAME", "FROM", "DESCRIPTION"), rows)
    else:
        click.echo(f"There are no skills. Put one in {Home().skills}/NAME/SKILL.md.")
    for skill in (*found.skills, *found.unloaded):
        for warning in skill.warnings:
            click.echo(printable(f"{skill.path}: {warning}"), err=True)


@skills.command("proposals")
@json_array_option
def list_proposals(as_json: bool) -> None:
    """Show each proposed skill in full."""
    waiting = proposals.waiting(Home())
    if as_json:
        print_json([{"name": p.name, **asdict(p.origin), "path": str(p.path)} for p in waiting])
        return
    for proposal in waiting:
        click.secho(
            printable(f"{proposal.name}, from session {proposal.origin.session}"), bold=True
        )
        try:
            text = proposal.text
        except Unreadable as error:
            text = f"{proposal.path}: {error}\n"
        if proposal.origin.untrusted:
            click.echo(UNTRUSTED)
        click.echo(printable(text))
    how = "Decide with `crabtalk skills apply NAME` or `crabtalk skills reject NAME`."
    click.echo(how if waiting else "There are no proposals.")


@skills.command()
@click.argument("name")
def apply(name: str) -> None:
    """Install a proposed skill."""
    try:
        click.echo(f"Installed {proposals.apply(Home(), _proposal(name))}.")
    except FileExistsError as error:
        raise CliError(
            f"{error.filename} exists. Move it away first, or reject this one.", 2
        ) from None
    except OSError as error:
        raise CliError(f"It could not be installed: {error}.") from None


@skills.command()
@click.argument("name")
def reject(name: str) -> None:
    """Delete a proposed skill."""
    proposals.reject(_proposal(name))
    click.echo(f"Rejected {name}.")


def _proposal(name: str) -> proposals.Proposal:
    for proposal in proposals.waiting(Home()):
        if proposal.name == name:
            return proposal
    raise CliError(
        f"There is no proposal {name[:80]!r}. `crabtalk skills proposals` lists them.", 2
    )
