"""A command's output, with its secrets taken out before it is cut or saved."""

from pathlib import Path

from crabtalk.guard.secrets import Secrets
from crabtalk.sessions.output import Capture, Spool


class RedactedSpool(Spool):
    """A spool that masks secrets, those split between two writes included."""

    def __init__(self, folder: Path, limit: int, secrets: Secrets) -> None:
        super().__init__(folder, limit)
        self._secrets = secrets
        self._held = b""

    def write(self, data: bytes) -> None:
        clean, self._held = self._secrets.redact_piece(self._held + data)
        super().write(clean)

    def finish(self) -> str:
        super().write(self._held)
        return super().finish()


class RedactedCapture(Capture):
    """Collects a command's output in spools that mask secrets."""

    def __init__(self, folder: Path, limit: int, secrets: Secrets) -> None:
        self._secrets = secrets
        super().__init__(folder, limit)

    def _new_spool(self) -> Spool:
        return RedactedSpool(self._folder, self._limit, self._secrets)
