"""What the user has trusted in projects. It counts only as it was when they trusted it."""

import hashlib
import json
from collections.abc import Iterable

from msgspec import Struct

from crabllm import ConfigError
from crabtalk.config.atomic import replace_file
from crabtalk.config.formats import NewerFormat, refuse_newer
from crabtalk.config.home import Home


class TrustRequest(Struct, frozen=True):
    """Something in a project that would grant or run something."""

    subject: str
    """A file's path, or words that name one thing in a project."""
    content: str
    """When this changes, the trust ends."""
    effects: tuple[str, ...] = ()
    """What trusting it would do, a line each."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content.encode(errors="replace")).hexdigest()

    @property
    def warning(self) -> str:
        return f"{self.subject} is new or changed, and waits until you `crabtalk trust` it."


class TrustStore:
    """The file `trusted.json`. Its methods raise `ConfigError`."""

    def __init__(self, home: Home) -> None:
        self._path = home.trusted

    def holds(self, request: TrustRequest) -> bool:
        return self.digests().get(request.subject) == request.digest

    def grant(self, requests: Iterable[TrustRequest]) -> None:
        self._save(self.digests() | {request.subject: request.digest for request in requests})

    def revoke(self, requests: Iterable[TrustRequest]) -> None:
        gone = {request.subject for request in requests}
        self._save({key: digest for key, digest in self.digests().items() if key not in gone})

    def digests(self) -> dict[str, str]:
        """By subject."""
        try:
            refuse_newer(self._path)
            return dict(json.loads(self._path.read_bytes())["files"])
        except FileNotFoundError:
            return {}
        except NewerFormat as error:
            raise ConfigError(f"{error}.") from None
        except (ValueError, LookupError, TypeError):
            raise ConfigError(f"{self._path} is damaged. Delete it, and trust again.") from None

    def _save(self, digests: dict[str, str]) -> None:
        text = json.dumps({"format": 1, "files": digests}, indent=2)
        replace_file(self._path, text.encode(), 0o600)
