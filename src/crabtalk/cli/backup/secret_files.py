"""The files of a home that hold keys and logins, and the passphrase that locks them by default."""

import json
import os
import re
import secrets
import tomllib
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from crabllm.config.source import SECRET_KEYS
from crabllm.text import decode
from crabtalk.config.edit import MASK, masked
from crabtalk.guard.secrets import PASSWORD_IN_URL

ALWAYS_SECRET = (
    "keys.toml*",
    "config.toml?*",  # The copies that people and editors make, such as config.toml.bak.
    ".env*",
    "config/*",
    "tokens/*",
    "channels/wechat.json",
    "channels/whatsapp-device.db",
)
SETTINGS = ("config.toml", "local/CrabTalk.toml", "packages/*/*.toml")
_SECRET_NAMES = "|".join(name.replace("_", "[-_]?") for name in sorted(SECRET_KEYS))
SECRET_IN_TEXT = re.compile(
    rf"(?:{_SECRET_NAMES}|password)(?:\s*=\s*|[\"']\s*,\s*|\s+(?=[\w.+/-]{{20}}))[\"']?"
    r"(?!keyring:)[\w.+/-]{8}",
    re.IGNORECASE,
)
"""Finds one where no setting is named for it: in a comment, a command's arguments or a URL."""
STAND_IN = "${SECRET_NOT_RESTORED}"
"""A variable that is not set, so crabtalk warns of each place that needs its secret again."""


def holds_secrets(name: str, content: Path) -> bool:
    """`name` is the file's path in the home."""
    if _is_one_of(name, ALWAYS_SECRET):
        return True
    if not _is_one_of(name, SETTINGS):
        return False
    text = decode(content.read_bytes())
    try:
        settings = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return True
    return _shows_a_secret(text) or masked(settings) != settings


def without_secrets(name: str, content: Path) -> bytes | None:
    """What a settings file can keep where the passphrase is lost. Its comments are left out too."""
    if not _is_one_of(name, SETTINGS):
        return None
    try:
        settings = tomllib.loads(decode(content.read_bytes()))
    except tomllib.TOMLDecodeError:
        return None
    return tomlkit.dumps(_with_stand_ins(masked(settings))).encode()


def _with_stand_ins(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_stand_ins(each) for key, each in value.items()}
    if isinstance(value, list):
        items = [_with_stand_ins(each) for each in value]
        is_arguments = all(isinstance(item, str) for item in items)
        return [STAND_IN] if is_arguments and _shows_a_secret(json.dumps(items)) else items
    is_secret = isinstance(value, str) and (value == MASK or _shows_a_secret(value))
    return STAND_IN if is_secret else value


def _shows_a_secret(text: str) -> bool:
    return bool(SECRET_IN_TEXT.search(text) or PASSWORD_IN_URL.search(text))


def _is_one_of(name: str, patterns: tuple[str, ...]) -> bool:
    return any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in patterns)


def passphrase_file() -> Path:
    """Outside the home, so that it is in no backup and outlasts a home that is replaced."""
    return Path.home() / ".crabtalk-backup-passphrase"


def kept_passphrase() -> str:
    """Empty if this user has made no backup here."""
    file = passphrase_file()
    words = decode(file.read_bytes()).split() if file.is_file() else []
    return words[0] if words else ""  # Two first backups at once may each have added a line.


def make_passphrase() -> str:
    """The kept one. It is never replaced, since earlier backups need it."""
    if not kept_passphrase():
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with os.fdopen(os.open(passphrase_file(), flags, 0o600), "w") as file:
            file.write(secrets.token_hex(16) + "\n")
            file.flush()
            os.fsync(file.fileno())
    return kept_passphrase()
