"""The built-in embedder: downloaded once, and run in a child process that ends when idle."""

import asyncio
import json
import logging
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from crabllm import extras
from crabtalk.index.embedder import EmbedderError
from crabtalk.index.vectors import Vector

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = (
    (
        "onnx/model_quantized.onnx",
        22_972_370,
        "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
    ),
    ("tokenizer.json", 711_661, "c17ed520ed8438736732a54957a69306b8822215"),
)
VECTOR_BYTES = 384 * 4
IDLE_TIMEOUT_S = 600.0
ANSWER_TIMEOUT_S = 60
log = logging.getLogger(__name__)


class LocalEmbedder:
    """Embeds texts with MiniLM, in a child process on this machine."""

    model = REPOSITORY

    def __init__(self, home: Path, idle_seconds: float = IDLE_TIMEOUT_S) -> None:
        self.folder = home / "cache" / "embedder"
        self._idle_seconds = idle_seconds
        self._child: asyncio.subprocess.Process | None = None
        self._stderr: IO[bytes] | None = None
        self._lock = asyncio.Lock()

    @property
    def notice(self) -> str:
        if self._is_downloaded() or not _is_installed():
            return ""
        return (
            f"To search memory by meaning, crabtalk downloads {REPOSITORY} (24 MB, once) from "
            'Hugging Face. `embedding = "off"` under [system.memory] turns that off.'
        )

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        async with self._lock:
            try:
                # A child that was already there may be ending for idleness this very moment.
                if self._child:
                    with suppress(ConnectionError, EOFError):
                        return await self._ask(texts)
                await self._start()
                return await self._ask(texts)
            except (OSError, EOFError) as error:
                raise EmbedderError(await self._explain_failure(error)) from None

    async def aclose(self) -> None:
        await self._stop()
        if self._stderr:
            self._stderr.close()
            self._stderr = None

    async def download(self) -> None:
        from crabllm.providers.local.download import FetchError, RemoteFile, download, hub, locked

        try:
            async with locked(self.folder, lambda *_: None):
                for path, size, digest in FILES:
                    url = f"{hub()}/{REPOSITORY}/resolve/main/{path}"
                    remote = RemoteFile(url, Path(path).name, size, digest)
                    await download(remote, self.folder, lambda _: None)
        except (FetchError, OSError) as error:
            cause = str(error).split(". ")[0].rstrip(".")
            raise EmbedderError(f"{REPOSITORY} could not be downloaded: {cause}.") from None

    def _is_downloaded(self) -> bool:
        return all((self.folder / Path(path).name).is_file() for path, _, _ in FILES)

    async def _start(self) -> None:
        await self.aclose()
        if not _is_installed():
            raise EmbedderError(
                f"To search by meaning too, run: {extras.install_command('embeddings')}"
            )
        if not self._is_downloaded():
            log.info("%s", self.notice)
            await self.download()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        # It ends when its input does, which the kernel sees to however this process dies.
        self._child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "crabtalk.index.minilm"),
            *(self.folder, str(self._idle_seconds)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=self._stderr,
            start_new_session=True,
        )

    async def _ask(self, texts: Sequence[str]) -> list[Vector]:
        assert self._child and self._child.stdin and self._child.stdout
        if self._child.returncode is not None:
            raise EOFError
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                self._child.stdin.write(json.dumps(list(texts)).encode() + b"\n")
                return [await self._child.stdout.readexactly(VECTOR_BYTES) for _ in texts]
        except BaseException:
            await self._stop()  # Or the rest of this answer would be taken for the next.
            raise

    async def _stop(self) -> None:
        child = self._child
        self._child = None
        if child and child.stdin:
            child.stdin.close()
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()

    async def _explain_failure(self, error: Exception) -> str:
        from crabllm.providers.local.child_process import error_line

        cause = error_line(self._stderr) if self._stderr else str(error)
        await self.download()  # Checks the files, and replaces one that is damaged.
        return f"The embedder failed: {cause}."


def _is_installed() -> bool:
    return all(map(find_spec, ("onnxruntime", "tokenizers")))
