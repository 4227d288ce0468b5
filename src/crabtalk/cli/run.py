"""`crabtalk run`: one turn, for scripts."""

import errno
import json
import os
import select
import sys
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import click

from crabtalk.cli.common import SESSION_ID, CliError, agent_options, person_option
from crabtalk.config.home import Home
from crabtalk.config.loading import exempt_from_gc
from crabtalk.config.names import MAX_TEXT
from crabtalk.services.launch import launch_ahead

EXIT_CODES = {"done": 0, "error": 1, "cancelled": 130}
LIMIT_REACHED = 3


@click.command()
@click.argument("prompt", nargs=-1)
@agent_options
@click.option("--session", type=SESSION_ID, metavar="ID", help="Go on with this session.")
@click.option("--continue", "resume", is_flag=True, help="Go on with this folder's latest session.")
@click.option("--sender", default="user", help="Who is asking. Anyone but `user` is a guest.")
@person_option
@click.option("--allow", multiple=True, metavar="RULE", help="Allow, e.g. 'bash(git diff:*)'.")
@click.option("--cwd", type=click.Path(exists=True, file_okay=False), help="The working folder.")
@click.option(
    "--max-cost",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="USD",
    help="The most that this turn may cost.",
)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Attach a picture, document, sound or video.",
)
@click.option("--schema", type=click.File("rb"), help="A JSON Schema that the answer must fit.")
@click.option("--yes", is_flag=True, help="Agree to the first run's download, and nothing else.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "jsonl"]),
    default="text",
    help="What to print.",
)
def run(
    prompt: tuple[str, ...],
    agent: str | None,
    model: str | None,
    mode: str | None,
    effort: str | None,
    new: bool,
    worktree: str | None,
    session: int | None,
    resume: bool,
    sender: str,
    person: str,
    allow: tuple[str, ...],
    cwd: str | None,
    max_cost: float | None,
    files: tuple[str, ...],
    schema: BinaryIO | None,
    yes: bool,
    style: str,
) -> None:
    """Run one turn and print the answer. Piped input is added to PROMPT."""
    if session and resume:
        raise click.UsageError("Give --session or --continue, not both.")
    if person and sender != "user":
        raise click.UsageError("Give --person or --sender, not both.")
    if new and (session or resume):
        raise click.UsageError("--new does not go with --session or --continue.")
    if worktree and " " in worktree:  # No name has a space, so this is the request.
        prompt, worktree = (worktree, *prompt), ""
    text = _message(" ".join(prompt), may_be_empty=bool(files))
    try:
        folder = Path(cwd or ".").resolve()
    except FileNotFoundError:
        raise CliError("The current folder no longer exists. Change to one that does.", 2) from None
    answer_schema = read_schema(schema) if schema else None

    starting = launch_ahead(Home())
    with exempt_from_gc():  # Only now, so that a daemon that is starting loads meanwhile.
        from crabtalk.cli.connect import connect_ready
        from crabtalk.cli.run_turn import run_turn
        from crabtalk.client import Client, TurnOptions

    options = TurnOptions(
        agent=agent or "",
        model=model or "",
        mode=mode or "",
        effort=effort or "",
        session=session,
        resume=resume,
        allow=allow,
        files=files,
        cwd=folder,
        max_cost_usd=max_cost or 0,
        schema=answer_schema,
        attended=_is_terminal() and sys.stderr.isatty(),
    )
    client = Client(sender=sender, person=person, channel="script")
    connect_ready(client, yes, starting)
    if worktree is not None:
        from crabtalk.cli.worktree import enter_worktree

        options["cwd"] = enter_worktree(folder, worktree)
    may_be_command = bool(prompt) and prompt[0].startswith("/")  # Piped text alone never is.
    try:
        stop = run_turn(client, text, options, style, may_be_command)
    except OSError as error:
        if error.errno != errno.ENOSPC or error.filename:
            raise
        click.echo("Error: The output could not be written, since its disk is full.", err=True)
        os._exit(1)  # Python would try to write it again, and exit with 120.
    _exit_at_once(EXIT_CODES.get(stop, LIMIT_REACHED))


def _exit_at_once(code: int) -> NoReturn:
    """All is printed and closed, so a script need not wait while Python frees its modules."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(code)


def read_schema(file: BinaryIO) -> Any:
    try:
        schema = json.loads(file.read(1 << 20))
    except (ValueError, RecursionError) as error:
        raise CliError(f"{file.name} is not JSON: {error}.", 2) from None
    if not isinstance(schema, dict):
        raise CliError(f"{file.name} must hold a JSON Schema, which is an object.", 2)
    return schema


def _is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _message(prompt: str, may_be_empty: bool) -> str:
    piped = b""
    if sys.stdin is not None and (prompt == "-" or not _is_terminal()):
        if not _is_terminal() and not select.select([sys.stdin], [], [], 3)[0]:
            click.echo("Waiting for standard input. If there is none, add </dev/null.", err=True)
        piped = sys.stdin.buffer.read(MAX_TEXT + 1)
    if len(piped) > MAX_TEXT:
        raise CliError("The input is over 4 MiB. Save it in a file, and name that instead.", 2)
    parts = ["" if prompt == "-" else prompt, ""]
    if piped:
        from crabllm.text import decode

        parts[1] = decode(piped)
    if "\0" in parts[1]:
        raise CliError("The input is binary. Pipe in text, or attach it with --file.", 2)
    text = "\n\n".join(part for part in parts if part.strip())
    if not (text or may_be_empty):
        raise click.UsageError('Say what you want done: crabtalk run "your request"')
    return text
