"""The turn of `crabtalk run`: send it, follow it, and print how it ended."""

import asyncio
import signal
import sys
from typing import Any

import click

from crabtalk.cli.common import as_object, print_json, run_async
from crabtalk.cli.progress import Progress
from crabtalk.client import Client, DaemonError, TurnOptions
from crabtalk.client.describe import one_line, printable
from crabtalk.protocol import pb


def run_turn(
    client: Client, text: str, options: TurnOptions, style: str, may_be_command: bool
) -> str:
    """Returns how it stopped."""
    outcome: pb.StreamEnd | str = text
    if may_be_command:
        from crabtalk.cli.run_commands import run_if_command

        outcome, options = run_async(run_if_command(client, text, options))
    end = run_async(_turn(client, outcome, options, style)) if isinstance(outcome, str) else outcome
    _print_outcome(end, style)
    return end.stop


async def _turn(client: Client, text: str, options: TurnOptions, style: str) -> pb.StreamEnd:
    interrupted = asyncio.Event()
    loop = asyncio.get_running_loop()

    def on_signal() -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    async def cancel_when_interrupted() -> None:
        await interrupted.wait()
        await client.cancel(stream.session, stream.turn)

    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, on_signal)
    stream = await client.stream(text, **options)
    canceller = asyncio.create_task(cancel_when_interrupted())
    progress = Progress(client, stream, options["attended"])
    try:
        async for event in stream:
            if style == "jsonl" and not isinstance(event, pb.StreamEnd):
                print_json({"type": stream.kind, **as_object(event)})
            progress.show(event)
        return await stream.result()
    except DaemonError as error:
        advice = (
            "The turn goes on when the daemon next starts, and its answer will be in "
            f"`crabtalk outbox` and `crabtalk sessions show {stream.session}`."
        )
        return pb.StreamEnd(session=stream.session, stop="error", error=f"{error} {advice}")
    finally:
        canceller.cancel()
        progress.close()


def outcome_of(end: pb.StreamEnd) -> dict[str, Any]:
    """What `--format json` prints."""
    outcome: dict[str, Any] = {
        "session": end.session,
        "content": end.content,
        "stop": end.stop,
        "steps": end.steps,
        "model": end.model,
        "provider": end.provider,
        "usage": {
            "prompt_tokens": end.usage.prompt_tokens,
            "completion_tokens": end.usage.completion_tokens,
            "cache_hit_tokens": end.usage.cache_hit_tokens,
        },
        "cost_usd": round(end.cost_usd, 9),
        "denied": [as_object(denial) for denial in end.denied],
    }
    if end.error:
        outcome["error"] = end.error
    if end.files:
        outcome["files"] = list(end.files)
    return outcome


def _print_outcome(end: pb.StreamEnd, style: str) -> None:
    outcome = outcome_of(end)
    for path in end.files:
        click.echo(f"File: {printable(path)}", err=True)
    if style != "text":
        print_json({"type": "end", **outcome} if style == "jsonl" else outcome)
    elif end.content and end.stop not in ("error", "cancelled"):
        is_terminal = sys.stdout is not None and sys.stdout.isatty()
        answer = printable(end.content) if is_terminal else end.content
        click.echo(answer, nl=not answer.endswith("\n"), color=True)
    if any("needs approval" in denial.reason for denial in end.denied):
        click.echo("To allow such a call with nobody there, name it with --allow RULE.", err=True)
    if end.error:
        prefix = "Error: " if end.stop == "error" else ""
        click.echo(f"{prefix}{one_line(end.error, 2000)}", err=True)
