"""A command's output, with its secrets taken out before it is cut or saved."""

from pathlib import Path

from crabtalk.guard.secrets import Secrets
from crabtalk.sessions.output import RECENT_BYTES, Capture, Spool
from crabtalk.sessions.terminal import Terminal


class RedactedSpool(Spool):
    """A spool that takes what a terminal would show, with its secrets masked.

    They are masked before the terminal, which could draw over half of one, and again after it,
    since one may have had colours in it. A secret that is split between two writes is masked too.
    """

    def __init__(self, folder: Path, limit: int, secrets: Secrets) -> None:
        super().__init__(folder, limit)
        self._secrets = secrets
        self._terminal = Terminal()
        self._held_before = b""
        self._held_after = b""

    def write(self, data: bytes) -> None:
        clean, self._held_before = self._secrets.redact_piece(self._held_before + data)
        self._write_shown(self._terminal.feed(clean))

    @property
    def recent(self) -> str:
        clean, _ = self._secrets.redact_piece(self._held_after + self._terminal.screen)
        return (super().recent + clean[-RECENT_BYTES:].decode(errors="replace"))[-RECENT_BYTES:]

    def finish(self) -> str:
        self._write_shown(self._terminal.feed(self._held_before))
        self._write_shown(self._terminal.screen)
        super().write(self._held_after)
        return super().finish()

    def _write_shown(self, data: bytes) -> None:
        if data:
            clean, self._held_after = self._secrets.redact_piece(self._held_after + data)
            super().write(clean)


class RedactedCapture(Capture):
    """Collects a command's output in spools that mask secrets."""

    def __init__(self, folder: Path, limit: int, secrets: Secrets) -> None:
        self._secrets = secrets
        super().__init__(folder, limit)

    def _new_spool(self) -> Spool:
        return RedactedSpool(self._folder, self._limit, self._secrets)
