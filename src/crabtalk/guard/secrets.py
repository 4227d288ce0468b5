"""Keep secrets out of commands' environments, tool output, the audit trail and the log."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from msgspec import to_builtins

from crabllm.config.source import SECRET_KEYS

if TYPE_CHECKING:
    from crabtalk.config.load import Config

SECRET_NAME = re.compile(
    r"(^|_)(API_?KEY|KEYS?|TOKENS?|PAT|AUTH|DSN|COOKIE|PASS|WEBHOOK)(_|$)|SECRET|PASSW|CREDENTIAL"
    r"|(?<!^GO)PRIVATE|TOKEN$|_PWD$",
    re.IGNORECASE,
)
PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# These go together, since git stops if one is missing, and a value may hold a token.
GIT_SETTING = re.compile(r"GIT_CONFIG_(COUNT|KEY_\d+|VALUE_\d+)")
ISSUED = {"tokens": ("access_token", "refresh_token"), "client": ("client_secret",)}
"""The secrets in a file of the home's `mcp_tokens`."""
SHORTEST = 8
MASK = "[redacted]"
Stamps = dict[str, tuple[int, int]]


class Secrets:
    """The secret values in the settings, the environment and the folder of MCP servers' logins."""

    def __init__(
        self, settings: Any, environ: Mapping[str, str], logins: Path | None = None
    ) -> None:
        named = [
            value
            for name, value in environ.items()
            if SECRET_NAME.search(name)
            and not GIT_SETTING.fullmatch(name)
            # A path, such as that of an agent's socket, is withheld but is no secret in itself.
            and not (value.startswith("/") and os.path.lexists(value))
        ]
        named += PASSWORD_IN_URL.findall(" ".join(environ.values()))
        self._fixed = [*_configured(settings), *named]
        self._logins = logins
        # One value, since any thread may log.
        self._known: tuple[Stamps, list[str]] = {}, _spellings(self._fixed)

    @classmethod
    def of(cls, config: "Config", environ: Mapping[str, str], logins: Path | None = None) -> Self:
        servers = [server.settings for server in config.mcps.values()]
        return cls(to_builtins([config.file, servers, dict(config.providers)]), environ, logins)

    def _values(self) -> list[str]:
        """A token can be issued at any time, even during the call whose result holds it."""
        seen, values = self._known
        if self._logins and (stamps := _stamps(self._logins)) != seen:
            values = _spellings([*self._fixed, *_issued(stamps)])
            self._known = stamps, values
        return values

    def redact(self, text: str) -> str:
        return _masked(self._values(), text)

    def redactor(self) -> Callable[[str], str]:
        """For many texts at one time: it looks at the logins only once."""
        return partial(_masked, self._values())

    def redact_piece(self, data: bytes) -> tuple[bytes, bytes]:
        """For a stream: what can be passed on, and an end that may be the start of a secret."""
        values = list(map(os.fsencode, self._values()))
        for value in values:
            data = data.replace(value, MASK.encode())
        cut = min((_unfinished(value, data) for value in values), default=len(data))
        return data[:cut], data[cut:]

    def withheld_from(self, environ: Mapping[str, str]) -> dict[str, str]:
        redact = self.redactor()
        return {
            name: value
            for name, value in environ.items()
            if not (SECRET_NAME.search(name) or PASSWORD_IN_URL.search(value))
            and not GIT_SETTING.fullmatch(name)
            and redact(value) == value
        }


def _masked(values: list[str], text: str) -> str:
    for value in values:
        text = text.replace(value, MASK)
    return text


def _unfinished(value: bytes, data: bytes) -> int:
    """Where the longest end of `data` begins that `value` starts with."""
    at = max(len(data) - len(value), -1)
    while (at := data.find(value[:1], at + 1)) >= 0:
        if value.startswith(data[at:]):
            return at
    return len(data)


def _is_secret_name(name: str) -> bool:
    """Of a variable or a header."""
    return name.lower() == "authorization" or bool(SECRET_NAME.search(name.replace("-", "_")))


def _long(values: Iterable[str]) -> set[str]:
    """A short value, or a plain word such as a local server's dummy key, would match real text."""
    return {v for v in values if len(v) >= SHORTEST and not re.fullmatch(r"[a-z]{,16}", v)}


def _spellings(values: Iterable[str]) -> list[str]:
    """A call's arguments are JSON, in which quotes, line breaks and accents are escaped."""
    plain = _long(values)
    quoted = {json.dumps(v, ensure_ascii=flag)[1:-1] for v in plain for flag in (True, False)}
    return sorted(plain | quoted, key=len, reverse=True)


def _stamps(folder: Path) -> Stamps:
    stamps = {}
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                stamps[entry.path] = entry.inode(), entry.stat().st_mtime_ns
    return stamps


def _issued(files: Iterable[str]) -> Iterator[str]:
    for file in files:
        with suppress(OSError, ValueError, AttributeError):
            stored = json.loads(Path(file).read_bytes())
            found = (stored.get(part, {}).get(key) for part in ISSUED for key in ISSUED[part])
            yield from (value for value in found if isinstance(value, str))


def _configured(settings: Any) -> Iterator[str]:
    if isinstance(settings, dict):
        for key, value in settings.items():
            if key in SECRET_KEYS and isinstance(value, str):
                yield value
            elif key in ("env", "headers") and isinstance(value, dict):
                for name, text in value.items():
                    if _is_secret_name(name) and isinstance(text, str):
                        yield from (text, text.removeprefix("Bearer "))
            yield from _configured(value)
    elif isinstance(settings, list | tuple):
        for item in settings:
            yield from _configured(item)
