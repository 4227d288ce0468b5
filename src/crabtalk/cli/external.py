"""`crabtalk NAME`, where NAME is not ours: run `crabtalk-NAME`."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from difflib import get_close_matches

import click

from crabllm.programs import find_program
from crabtalk.cli.common import CliError
from crabtalk.config.home import Home
from crabtalk.config.names import COMMAND
from crabtalk.services.commands import find_command

# The original's commands, and likely guesses.
SUGGESTIONS = {
    "logs": "crabtalk daemon logs",
    "resume": "crabtalk, then /resume",
    "status": "crabtalk doctor",
    **{word: f"crabtalk --{word}" for word in ("start", "stop", "restart", "reload")},
    **{word: f"crabtalk --{word}" for word in ("help", "version")},
}
RUN_ADVICE = 'To ask the agent: crabtalk run "your request"'


def external(name: str, ours: Sequence[str]) -> click.Command | None:
    class External(click.Command):
        """A command that replaces this process with the program `crabtalk-NAME`."""

        def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
            ctx.args = args  # `--help` and `--` too are the program's own.
            return []

        def invoke(self, ctx: click.Context) -> None:
            if not COMMAND.fullmatch(name):
                raise CliError(f"No such command {name[:60]!r}. {RUN_ADVICE}", 2)
            _exec(find_command(Home(), name) or _offer_to_install(name, ours), ctx.args)

    return None if name.startswith("-") else External(name)


def _exec(program: str, arguments: list[str]) -> None:
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execve(program, [program, *arguments], {**os.environ, "CRABTALK_HOME": str(Home().root)})
    except OSError as error:
        raise CliError(f"Cannot run {program}: {error.strerror}. Check its #! line.") from None


def _offer_to_install(name: str, ours: Sequence[str]) -> str:
    crate = f"crabtalk-{name}"
    cargo = find_program("cargo")
    missing = f"No such command {name!r}, and no {crate} on PATH."
    if name in SUGGESTIONS:
        raise CliError(f"No such command {name!r}. Use: {SUGGESTIONS[name]}", 2)
    if close := get_close_matches(name, ours, n=1, cutoff=0.7):
        raise CliError(f"{missing} Did you mean `{close[0]}`?", 2)
    if cargo and sys.stdin.isatty():
        offer = f"{missing} Anyone may publish a crate of that name. Run `cargo install {crate}`?"
        if click.confirm(offer, err=True):
            subprocess.run([cargo, "install", crate], check=False)
            if program := find_command(Home(), name):
                return program
    raise CliError(f"{missing} `crabtalk hub search {name}` looks for a package. {RUN_ADVICE}", 2)
