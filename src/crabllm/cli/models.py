"""`crabllm models`."""

import asyncio
import json
import sys
from collections.abc import Sequence

import click
import msgspec

from crabllm.config import default_home
from crabllm.config.checking import nearest
from crabllm.errors import GatewayError
from crabllm.providers.local import model_store

as_json = click.option("--json", "as_json", is_flag=True, help="Print an array of objects.")


@click.group()
def models() -> None:
    """Find, download and remove models that run on this machine."""


@models.command()
@click.argument("query", nargs=-1)
@click.option("--mlx", is_flag=True, help="Search the MLX Community's models, not GGUF ones.")
@as_json
def search(query: Sequence[str], mlx: bool, as_json: bool) -> None:
    """Search Hugging Face. With no QUERY, show the most downloaded."""
    from crabllm.providers.local import sources

    found, problem = asyncio.run(sources.search(" ".join(query), "mlx" if mlx else "llamacpp"))
    if problem and not found:
        raise click.ClickException(problem)
    rows = [(m.name, f"{m.downloads:,} downloads" if m.downloads else "") for m in found]
    _show(
        found, rows, as_json, "Nothing matches. Ollama's models have no search: pull one by name."
    )
    click.echo(problem, err=True, nl=bool(problem))


@models.command()
@click.argument("name")
@click.option("--yes", is_flag=True, help="Install llama-server too, if it is missing.")
def pull(name: str, yes: bool) -> None:
    """Download a model.

    NAME is one that `search` shows, OWNER/REPO[:QUANT] on Hugging Face, or NAME:TAG in the Ollama
    registry. An interrupted download goes on where it stopped.
    """
    from crabllm.cli.progress import progress
    from crabllm.providers.local import llama
    from crabllm.providers.local.download import FetchError
    from crabllm.providers.local.install import Install
    from crabllm.providers.local.pull import BadName, Pull

    home = default_home()
    try:
        planned = asyncio.run(Pull.named(name, home))
        with progress() as report:
            asyncio.run(planned.run(report))
        click.echo(f"Pulled {planned.model.name}. Ask the gateway for it by that name.")
        if planned.target.suffix == ".gguf" and not llama.find(home):
            install = Install.plan(home)
            asking = f"It needs {install}. Install that?"
            if yes or (sys.stdin.isatty() and click.confirm(asking, default=True, err=True)):
                with progress() as report:
                    asyncio.run(install.run(report))
            else:
                click.echo(
                    "It needs llama-server. Run this again with --yes to install it.", err=True
                )
    except BadName as error:
        raise click.UsageError(str(error)) from None
    except (FetchError, GatewayError) as error:
        raise click.ClickException(f"{name}: {error}") from None


@models.command("list")
@as_json
def list_models(as_json: bool) -> None:
    """Show the models that have been pulled."""
    found = model_store.pulled(default_home())
    rows = [(model.name, f"{model.kind}  {model.size / 1e9:.1f} GB") for model in found]
    _show(found, rows, as_json, "No model has been pulled. `crabllm models search` finds some.")


@models.command()
@click.argument("name")
def rm(name: str) -> None:
    """Delete a model, or what an unfinished download has left."""
    home = default_home()
    try:
        if not model_store.remove(home, name):
            advice = nearest(name, [model.name for model in model_store.pulled(home)])
            raise click.UsageError(f"There is no model {name[:200]!r} here. {advice}")
    except OSError as error:
        raise click.ClickException(f"It could not be removed: {error}.") from None
    click.echo(f"Removed {name}.")


def _show(found: object, rows: Sequence[tuple[str, str]], as_json: bool, empty: str) -> None:
    if as_json:
        click.echo(json.dumps(msgspec.to_builtins(found)))
        return
    width = max((len(name) for name, _ in rows), default=0)
    click.echo("\n".join(f"{name:{width}}  {about}".rstrip() for name, about in rows) or empty)
