"""`crabtalk approvals`."""

import click

from crabtalk.cli.common import CliError, as_object, json_array_option, print_json, run_async
from crabtalk.client import Client
from crabtalk.client.describe import printable
from crabtalk.protocol import pb


@click.group(invoke_without_command=True)
@json_array_option
@click.pass_context
def approvals(ctx: click.Context, as_json: bool) -> None:
    """List the calls that wait for your approval, and answer them."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_approvals, as_json=as_json)


@approvals.command("list")
@json_array_option
def list_approvals(as_json: bool) -> None:
    """Show each waiting call in full."""
    waiting = run_async(Client().approvals())
    if as_json:
        print_json([{"id": w.id, "session": w.session, **as_object(w.approval)} for w in waiting])
        return
    for each in waiting:
        approval = each.approval
        click.secho(f"{each.id}  session {each.session}: {printable(approval.reason)}", bold=True)
        cut = "\n(The rest of the change is too long to show.)" if approval.diff_is_cut else ""
        click.echo(
            printable(f"{approval.tool}: {approval.target}\n{approval.diff}{cut}").rstrip() + "\n"
        )
    how = "Answer with `crabtalk approvals allow ID...` or `crabtalk approvals deny ID...`."
    click.echo(how if waiting else "Nothing is waiting for approval.")


@approvals.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--session", "verdict", flag_value="session", help="And again in its session.")
@click.option("--always", "verdict", flag_value="always", help="And save a rule for it.")
def allow(ids: tuple[str, ...], verdict: str | None) -> None:
    """Let these calls run."""
    run_async(_answer(ids, verdict or "once", ""))


@approvals.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@click.option("--reason", default="", help="Told to the agent.")
def deny(ids: tuple[str, ...], reason: str) -> None:
    """Refuse these calls."""
    run_async(_answer(ids, "deny", reason))


async def _answer(ids: tuple[str, ...], verdict: str, reason: str) -> None:
    client = Client()
    waiting: dict[str, pb.Waiting] = {each.id: each for each in await client.approvals()}
    if unknown := [name for name in ids if name not in waiting]:
        raise CliError(
            f"No approval {unknown[0]!r} is waiting. `crabtalk approvals` lists them.", 2
        )
    for name in dict.fromkeys(ids):
        await client.approve(waiting[name].session, name, verdict, reason)
