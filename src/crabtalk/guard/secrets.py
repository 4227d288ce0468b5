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
    from crabtalk.guard.env_files import EnvFiles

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
MIN_SECRET_CHARS = 8
MASK = "[redacted]"
Stamps = dict[str, tuple[int, int]]
Masks = dict[str, str]
"""Each secret, with what is shown in its place."""


class Secrets:
    """The secret values in the settings, the environment, MCP servers' logins and `.env` files."""

    def __init__(
        self,
        settings: Any,
        environ: Mapping[str, str],
        logins: Path | None = None,
        env_files: "EnvFiles | None" = None,
        more: Iterable[str] = (),
    ) -> None:
        self._fixed = [*_configured(settings), *_secrets_in(environ), *more]
        self._logins = logins
        self._env_files = env_files
        # One value, since any thread may log.
        self._known: tuple[Stamps, Masks, Masks] = {}, {}, _longest_first(self._fixed, {})

    @classmethod
    def of(
        cls,
        config: "Config",
        environ: Mapping[str, str],
        logins: Path | None = None,
        env_files: "EnvFiles | None" = None,
        caller_environ: Mapping[str, str] | None = None,
    ) -> Self:
        servers = [server.settings for server in config.mcps.values()]
        settings = to_builtins([config.file, servers, dict(config.providers)])
        more = [v.strip() for each in config.file.connections.values() for v in each.env.values()]
        return cls(settings, environ, logins, env_files, more + _secrets_in(caller_environ or {}))

    def _masks(self) -> Masks:
        """A token can be issued at any time, even during the call whose result holds it."""
        seen_logins, seen_in_files, masks = self._known
        logins = _stamps(self._logins) if self._logins else seen_logins
        in_files = self._env_files.masks if self._env_files else seen_in_files
        if logins != seen_logins or in_files is not seen_in_files:
            masks = _longest_first([*self._fixed, *_issued(logins)], in_files)
            self._known = logins, in_files, masks
        return masks

    def redact(self, text: str) -> str:
        return _masked(self._masks(), text)

    def redactor(self) -> Callable[[str], str]:
        """For many texts at one time: it looks at the logins only once."""
        return partial(_masked, self._masks())

    def redact_piece(self, data: bytes) -> tuple[bytes, bytes]:
        """For a stream: what can be passed on, and an end that may be the start of a secret."""
        masks = {os.fsencode(value): os.fsencode(mask) for value, mask in self._masks().items()}
        return masked_piece(masks, data)

    def withheld_from(self, environ: Mapping[str, str]) -> dict[str, str]:
        redact = self.redactor()
        return {
            name: value
            for name, value in environ.items()
            if not (SECRET_NAME.search(name) or PASSWORD_IN_URL.search(value))
            and not GIT_SETTING.fullmatch(name)
            and redact(value) == value
        }


def _secrets_in(environ: Mapping[str, str]) -> list[str]:
    named = [
        value
        for name, value in environ.items()
        if SECRET_NAME.search(name)
        and not GIT_SETTING.fullmatch(name)
        # A path, such as that of an agent's socket, is withheld but is no secret in itself.
        and not (value.startswith("/") and os.path.lexists(value))
    ]
    return named + PASSWORD_IN_URL.findall(" ".join(environ.values()))


def masked_piece(masks: Mapping[bytes, bytes], data: bytes) -> tuple[bytes, bytes]:
    """What can be passed on, and an end that may be the start of a secret."""
    for value, mask in masks.items():
        data = data.replace(value, mask)
    cut = min((_unfinished(value, data) for value in masks), default=len(data))
    return data[:cut], data[cut:]


def _longest_first(values: Iterable[str], more: Masks) -> Masks:
    """One secret may hold another."""
    masks = dict.fromkeys(spellings(values), MASK) | more
    return dict(sorted(masks.items(), key=lambda pair: len(pair[0]), reverse=True))


def _masked(masks: Masks, text: str) -> str:
    for value, mask in masks.items():
        text = text.replace(value, mask)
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


def is_distinctive(value: str) -> bool:
    """A short value, or a plain word such as a local server's dummy key, would match real text."""
    return len(value) >= MIN_SECRET_CHARS and not re.fullmatch(r"[a-z]{,16}", value)


def spellings(values: Iterable[str]) -> set[str]:
    """A call's arguments are JSON, in which quotes, line breaks and accents are escaped."""
    plain = set(filter(is_distinctive, values))
    quoted = {json.dumps(v, ensure_ascii=flag)[1:-1] for v in plain for flag in (True, False)}
    return plain | quoted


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
