"""Questions, all on standard error: standard output is for the answer."""

import sys
from collections.abc import Sequence

import click

from crabtalk.cli.common import CliError

NO_ANSWER = "No answer was given, so nothing was set up."


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def say(text: str) -> None:
    click.echo(text, err=True)


def confirm(question: str) -> bool:
    while (answer := _ask(f"{question} [Y/n] ").lower()) not in ("", "y", "yes", "n", "no"):
        say("Answer y or n.")
    return not answer.startswith("n")


def choose(heading: str, options: Sequence[str]) -> int:
    numbers = [str(number) for number in range(1, len(options) + 1)]
    say("\n".join([heading, *map("  {}. {}".format, numbers, options)]))
    while (answer := _ask(f"Choose 1-{len(options)}: ")) not in numbers:
        say("Type one of the numbers.")
    return numbers.index(answer)


def ask_secret(question: str) -> str:
    from getpass import getpass

    try:
        return getpass(question, sys.stderr).strip()
    except EOFError:
        raise CliError(NO_ANSWER, 2) from None


def _ask(question: str) -> str:
    click.echo(question, nl=False, err=True)
    line = sys.stdin.buffer.readline()
    if not line:
        raise CliError(NO_ANSWER, 2)
    return line.decode(errors="replace").strip()
