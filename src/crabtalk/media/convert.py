"""Have the converter open a file."""

import asyncio
import base64
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec

from crabllm import Media
from crabllm.programs import search_path
from crabtalk.media.kinds import Converted, UnusableFile

CONVERT_TIMEOUT_S = 60


async def convert(source: Path, folder: Path) -> Converted:
    """Raises `UnusableFile`, with a sentence that lacks only the file's name in front."""
    command = (sys.executable, "-P", "-m", "crabtalk.media.converter", source, folder)
    child = await asyncio.create_subprocess_exec(
        *command,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=DEVNULL,
        env={"PATH": search_path()},
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(CONVERT_TIMEOUT_S):
            output, _ = await child.communicate()
        converted = msgspec.json.decode(output, type=Converted)
    except TimeoutError:
        raise UnusableFile(
            f"took over {CONVERT_TIMEOUT_S} s to open. Send a smaller one."
        ) from None
    except msgspec.DecodeError:
        raise UnusableFile("could not be opened. Save it again, and send that.") from None
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()
    if converted.problem:
        raise UnusableFile(converted.problem)
    return converted


def inline(path: Path, kind: str, name: str = "") -> Media:
    data = base64.b64encode(path.read_bytes()).decode()
    return Media(f"{kind}/{path.suffix[1:]}", data, name=name)
