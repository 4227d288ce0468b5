"""`crabtalk undo`, `crabtalk redo` and `crabtalk trash`."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from crabtalk.cli.common import (
    SESSION_ID,
    CliError,
    as_object,
    json_array_option,
    print_json,
    run_async,
)
from crabtalk.client import Client, DaemonError
from crabtalk.client.describe import describe_undo, one_line
from crabtalk.protocol import pb

F = TypeVar("F", bound=Callable[..., Any])
Reverse = Callable[[Client, int, str], Awaitable[pb.UndoResult]]


def _reversing_options(command: F) -> F:
    options = (
        click.option(
            "--force",
            "edits",
            flag_value="overwrite",
            help="Move files changed since to the trash.",
        ),
        click.option("--keep-edited", "edits", flag_value="keep", help="Skip files changed since."),
        click.option(
            "--session",
            type=SESSION_ID,
            metavar="ID",
            help="This session, not this folder's latest.",
        ),
    )
    for option in options:
        command = option(command)
    return command


@click.command()
@_reversing_options
def undo(session: int | None, edits: str | None) -> None:
    """Put back the files that the last turn changed. Run it again for the turn before."""
    result = run_async(_reverse(Client.undo, session, edits or "refuse"))
    click.echo("\n".join(describe_undo(result, Path.cwd())))


@click.command()
@_reversing_options
def redo(session: int | None, edits: str | None) -> None:
    """Take back the last undo."""
    result = run_async(_reverse(Client.redo, session, edits or "refuse"))
    click.echo("\n".join(describe_undo(result, Path.cwd(), verb="Redid")))


async def _reverse(reverse: Reverse, session: int | None, edits: str) -> pb.UndoResult:
    client = Client()
    if session is None:
        latest = await client.sessions(limit=1, cwd=".")
        if not latest:
            raise CliError("No session has worked in this folder. Name one with --session.", 2)
        session = latest[0].id
    try:
        return await reverse(client, session, edits)
    except DaemonError as error:
        if error.code == 409:
            raise CliError(str(error)) from None
        raise


@click.group(invoke_without_command=True)
@json_array_option
@click.pass_context
def trash(context: click.Context, as_json: bool) -> None:
    """Get back a file that the agent, or an undo, deleted or overwrote."""
    if context.invoked_subcommand is None:
        context.invoke(list_trash, match="", as_json=as_json)


@trash.command("list")
@click.argument("match", default="", metavar="[TEXT]")
@json_array_option
def list_trash(match: str, as_json: bool) -> None:
    """Show the files in the trash, newest first, or those with TEXT in their path."""
    listing = run_async(Client().request(list_trash=pb.ListTrashMsg(match=match))).trash_list
    if as_json:
        print_json([as_object(item) for item in listing.items])
    elif not listing.items:
        click.echo("No path in the trash has that text." if match else "The trash is empty.")
    else:
        click.echo(f"{'ID':12}  {'WHEN':16}  {'SIZE':>9}  PATH")
        for item in listing.items:
            when = f"{datetime.fromisoformat(item.at).astimezone():%F %R}"
            click.echo(f"{item.id}  {when}  {_size(item.size):>9}  {one_line(item.path, 4096)}")
    if listing.more:
        click.echo("There are more. Narrow the list with: crabtalk trash list TEXT", err=True)


@trash.command()
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
def restore(ids: tuple[str, ...]) -> None:
    """Put files back where they were. A file that is there now goes to the trash."""
    for item_id in ids:
        reply = run_async(Client().request(restore_trash=pb.RestoreTrashMsg(id=item_id)))
        click.echo(f"Restored: {one_line(reply.trash_list.items[0].path, 4096)}")


@trash.command()
def empty() -> None:
    """Delete everything in the trash for good. No earlier turn can be undone afterwards."""
    reply = run_async(Client().request(empty_trash=pb.EmptyTrashMsg()))
    click.echo(f"Emptied the trash, which held {_size(reply.trash_list.freed)}.")


def _size(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
