"""Lines that start with `!`: commands that the user runs in their own shell."""

import asyncio
import codecs
import os
from collections.abc import Callable
from pathlib import Path

from prompt_toolkit.application import in_terminal

from crabtalk.client.conversation import CommandError
from crabtalk.client.describe import last_frames
from crabtalk.repl import render
from crabtalk.repl.screen import Screen

HEAD_CHARACTERS = 2000
TAIL_CHARACTERS = 5000
PIPE_READS = 16
"""Enough to empty a pipe."""


def shell_command_in(line: str) -> str | None:
    """What follows a leading `!`, or None. A Markdown picture, `![`, is a message."""
    if line.startswith("!") and not line.startswith("!["):
        return line[1:].strip()
    return None


class EchoingPipe:
    """Shows a command's output as it comes, and keeps both of its ends."""

    def __init__(self, echo: Callable[[str], None]) -> None:
        self._echo: Callable[[str], None] | None = echo
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._kept = ""
        self._dropped = 0
        self._is_open = True
        self._reading_end, self.writing_end = os.pipe()
        os.set_blocking(self._reading_end, False)
        asyncio.get_running_loop().add_reader(self._reading_end, self._read)

    def finish(self) -> str:
        """What a process that was left in the background writes from now on is discarded."""
        os.close(self.writing_end)
        for _ in range(PIPE_READS):
            self._read()
        self._echo = None
        gap = f"\n[{self._dropped:,} characters dropped here]\n" if self._dropped else ""
        text = self._kept[:HEAD_CHARACTERS] + gap + self._kept[HEAD_CHARACTERS:]
        return "\n".join(last_frames(text))

    def _read(self) -> None:
        if not self._is_open:
            return
        try:
            data = os.read(self._reading_end, 1 << 16)
        except BlockingIOError:
            return
        if not data:
            asyncio.get_running_loop().remove_reader(self._reading_end)
            os.close(self._reading_end)
            self._is_open = False
        elif self._echo:
            text = self._decoder.decode(data)
            self._echo(text)
            self._keep(text)

    def _keep(self, text: str) -> None:
        self._kept += text
        excess = len(self._kept) - HEAD_CHARACTERS - TAIL_CHARACTERS
        if excess > 0:
            self._kept = self._kept[:HEAD_CHARACTERS] + self._kept[-TAIL_CHARACTERS:]
            self._dropped += excess


async def run_in_shell(line: str, cwd: Path, screen: Screen) -> str:
    """Returns the account of it that the agent is to see. After `!!` there is none."""
    is_private = line.startswith("!!")
    command = line[2 if is_private else 1 :].strip()
    if not command:
        raise CommandError("Put a command after the !, as in: !git status")

    def echo(text: str) -> None:
        screen.output.write_raw(text)
        screen.output.flush()

    async with in_terminal():
        screen.flush()
        pipe = None if is_private else EchoingPipe(echo)
        try:
            status = await _run(command, cwd, pipe.writing_end if pipe else None)
        finally:
            output = pipe.finish() if pipe else ""
        screen.after_program()
    ending = f"Exit code {status}." if status >= 0 else f"Ended by signal {-status}."
    if status:
        screen.print(render.warning(ending))
    return "" if is_private else f"$ {command}\n{output}\n[{ending}]"


async def _run(command: str, cwd: Path, output: int | None) -> int:
    shell = os.environ.get("SHELL") or "/bin/sh"
    try:
        process = await asyncio.create_subprocess_exec(
            shell, "-c", command, cwd=cwd, stdout=output, stderr=output
        )
    except (OSError, ValueError) as error:
        raise CommandError(f"The shell could not be run: {error}. Check $SHELL.") from None
    return await process.wait()
