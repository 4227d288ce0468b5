"""`crabtalk acp`."""

import click

from crabllm import extras
from crabtalk.cli.common import CliError, run_async


@click.command()
@click.option("--agent", default="", help="Talk to this agent.")
def acp(agent: str) -> None:
    """Serve an editor through the Agent Client Protocol, on standard input and output."""
    if not extras.is_installed("acp"):
        raise CliError(f"This {extras.advice('acp')}", 2)
    from crabtalk.acp.agent import serve

    run_async(serve(agent))
