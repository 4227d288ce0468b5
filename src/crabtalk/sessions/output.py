"""Read a command's output, and cap what is too long: the model gets both ends and a file's path."""

import asyncio
import hashlib
import os
from pathlib import Path
from typing import BinaryIO

MAX_FILE_BYTES = 256 << 20
NOTE_CHARACTERS = 400

PIPE_BYTES = 1 << 20
FOOTER_CHARACTERS = 600
RECENT_BYTES = 1000


class Spool:
    """Takes any amount of output in bounded memory."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit - NOTE_CHARACTERS
        self._kept = (self._limit - len(str(folder)) - NOTE_CHARACTERS // 2) // 2
        self._head = b""
        self._tail = b""
        self._digest = hashlib.sha256()
        self._draft = folder / f".{os.urandom(6).hex()}.tmp"
        self._file: BinaryIO | None = None
        self._failure = ""
        self.size = 0

    def write(self, data: bytes) -> None:
        before = self.size
        self.size = self.size + len(data)
        if self.size <= self._limit:
            self._head += data
            return
        if before <= self._limit:
            data = self._head + data
            before = 0
            self._head = data[: self._kept]
        self._tail = (self._tail + data)[-self._kept :]
        if before < MAX_FILE_BYTES and not self._failure:
            self._save(data[: MAX_FILE_BYTES - before])

    @property
    def recent(self) -> str:
        """The end of what has been written so far."""
        return (self._tail or self._head)[-RECENT_BYTES:].decode(errors="replace")

    def finish(self) -> str:
        head = self._head.decode(errors="replace")
        if self.size <= self._limit:
            return head
        # Named by content, so that the same output gives the same result and a loop is noticed.
        path = self._folder / f"{self._digest.hexdigest()[:12]}.txt"
        if self._file:
            self._file.close()
            try:
                self._draft.replace(path)
            except OSError as error:
                self._failure = str(error.strerror)
        part = "The first 256 MiB are" if self.size > MAX_FILE_BYTES else "All of it is"
        where = f"It could not be saved: {self._failure}" if self._failure else f"{part} in {path}"
        dropped = self.size - len(self._head) - len(self._tail)
        note = f"[{dropped} of {self.size} bytes dropped here. {where} ]"
        return f"{head}\n{note}\n{self._tail.decode(errors='replace')}"

    def _save(self, data: bytes) -> None:
        self._digest.update(data)
        try:
            if self._file is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._file = self._draft.open("wb", buffering=0)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            self._failure = str(error.strerror)


def capped(text: str, folder: Path, limit: int) -> str:
    """`text` within `limit` characters, and free of what UTF-8 cannot hold."""
    data = text.encode(errors="replace")
    if len(text) <= limit:
        return data.decode()
    spool = Spool(folder, limit)
    spool.write(data)
    return spool.finish()


class Capture:
    """A pipe for a command to write to, whose output is capped as it arrives."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit - FOOTER_CHARACTERS
        self._spool: Spool | None = self._new_spool()
        reading, self.writing_end = os.pipe()
        self._pipe: int | None = reading
        os.set_blocking(reading, False)
        asyncio.get_running_loop().add_reader(reading, self._pump)

    def take(self, more: bool = False) -> str:
        """What has been written since the last time. Unless `more`, later output is discarded."""
        drained = 0
        while drained < PIPE_BYTES and (size := self._pump()):
            drained += size
        spool = self._spool
        self._spool = self._new_spool() if more else None
        return spool.finish() if spool else ""

    @property
    def recent(self) -> str:
        """The end of what has been written since the last `take`."""
        return self._spool.recent if self._spool else ""

    def _new_spool(self) -> Spool:
        return Spool(self._folder, self._limit)

    def _pump(self) -> int:
        if self._pipe is None:
            return 0
        try:
            data = os.read(self._pipe, 1 << 16)
        except BlockingIOError:
            return 0
        if not data:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
        elif self._spool:
            self._spool.write(data)
        return len(data)
