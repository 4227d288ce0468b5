"""Child processes that cannot outlive us, even if we are killed outright."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO

# A subshell waits on a pipe whose other end only we hold. The kernel closes that end however we
# die, and the subshell then kills its process group. Unlike PR_SET_PDEATHSIG, this works on macOS.
SCRIPT = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'


@asynccontextmanager
async def child_process(
    command: Sequence[str | Path], output: IO[bytes], environment: Mapping[str, str] | None = None
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run `command`. It and its children are killed when the block ends."""
    theirs, ours = os.pipe()
    try:
        child = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", SCRIPT, "sh", *map(str, command)),
            stdin=theirs,
            stdout=output,
            stderr=output,
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
        try:
            yield child
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()
    finally:
        os.close(theirs)
        os.close(ours)


def error_line(output: IO[bytes]) -> str:
    """The line that best says why a program failed: its first error, else its last line."""
    output.seek(max(output.seek(0, os.SEEK_END) - 16_384, 0))
    lines = [" ".join(line.split()) for line in output.read().decode(errors="replace").splitlines()]
    errors = (line for line in lines if "error" in line.lower())
    return next(errors, next(filter(None, reversed(lines)), "it said nothing"))[:300].rstrip(".")
