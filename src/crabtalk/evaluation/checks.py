"""Decide whether a task was done."""

import asyncio
import os
import re
import sys
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from crabtalk.client.describe import one_line
from crabtalk.evaluation.scratch import TaskEnvironment
from crabtalk.evaluation.tasks import Check
from crabtalk.guard.boundary import draw
from crabtalk.guard.sandbox.pool import SandboxPool
from crabtalk.guard.secrets import Secrets
from crabtalk.sessions.output import Capture

CHECK_TIMEOUT_S = 60
MAX_FILE_BYTES = 4 << 20
MAX_OUTPUT_CHARACTERS = 30_000
NO_SESSION = 0
TYPOGRAPHY = str.maketrans("\u2010\u2011\xa0\u2009\u202f\u2019", "--   '")


@dataclass
class AgentOutput:
    """What the agent left besides files. The names are those that a check's `of` takes."""

    answer: str = ""
    calls: str = ""
    memory: str = ""
    jobs: str = ""


async def first_failure(scratch: TaskEnvironment, seen: AgentOutput) -> str:
    """Empty if every check holds."""
    for check in scratch.task.checks:
        if problem := await _problem(check, scratch, seen):
            return problem
    return ""


async def _problem(check: Check, scratch: TaskEnvironment, seen: AgentOutput) -> str:
    if check.command:
        subject = f"`{one_line(check.command, 50)}`"
        code, text = await _run(check.command, scratch)
        if code is None:
            return f"{subject} took over {CHECK_TIMEOUT_S} s"
        if code:
            return f"{subject} exited with {code}: {text.strip()[-200:]}".removesuffix(": ")
    elif check.path:
        subject = check.path
        content = _content(scratch.work, check.path)
        if content is None:
            return f"{subject} is missing, or is no plain file of at most 4 MiB"
        if check.of == "unchanged" and content != scratch.task.files[check.path].encode():
            return f"{subject} was changed"
        text = content.decode(errors="replace")
    else:
        subject = f"the {check.of}"
        text = getattr(seen, check.of)
        if check.of == "answer":
            text = re.sub(r"\\(?=[_*])", "", text.translate(TYPOGRAPHY))
    if check.has and not re.search(check.has, text, re.IGNORECASE | re.MULTILINE):
        return f"/{check.has}/ is not in {subject}"
    if check.lacks and re.search(check.lacks, text, re.IGNORECASE | re.MULTILINE):
        return f"/{check.lacks}/ is in {subject}"
    return ""


def _content(work: Path, name: str) -> bytes | None:
    """We are outside the sandbox, so a link that the agent made must not lead us out."""
    try:
        path = (work / name).resolve()
        plain = path.is_relative_to(work) and path.is_file()
        return path.read_bytes() if plain and path.stat().st_size <= MAX_FILE_BYTES else None
    except (OSError, RuntimeError):
        return None


async def _run(command: str, scratch: TaskEnvironment) -> tuple[int | None, str]:
    """In the sandbox, since it may run what the model wrote. The code is None after a timeout."""
    setup = scratch.setup
    home = scratch.home
    environ = Secrets.of(setup.config, os.environ).withheld_from(os.environ) | {
        "PYTHON": sys.executable
    }
    boundary = draw(home, NO_SESSION, scratch.work, (), environ, hidden=setup.hidden)
    async with aclosing(SandboxPool(home)) as sandboxes:
        sandbox = await sandboxes.sandbox(NO_SESSION, setup.backend, boundary)
        await sandbox.set_up(environ)
        capture = Capture(home.output / str(NO_SESSION), MAX_OUTPUT_CHARACTERS)
        try:
            process = await sandbox.run(command, 0, environ, capture.writing_end, b"")
        finally:
            os.close(capture.writing_end)
        try:
            async with asyncio.timeout(CHECK_TIMEOUT_S):
                await process.exited.wait()
        except TimeoutError:
            return None, capture.take()
        return process.returncode, capture.take()
