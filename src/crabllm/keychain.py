"""Providers' secrets in the system's keychain. Every call may block."""

import os
import re
import shlex
import sys
from contextlib import suppress

SERVICE = "crabtalk"
PREFIX = "keyring:"
REFERENCE_PATTERN = re.compile(r"keyring:provider-.+-[0-9a-f]{16}")
"""A name that cannot be guessed, so that whoever may add a provider cannot read other entries."""


class KeychainLocked(Exception):
    """There is a keychain, but it does not take the secret."""


def keep(provider: str, secret: str) -> str | None:
    """The reference to store in place of `secret`, or None if this machine has no keychain."""
    import keyring
    from keyring.errors import NoKeyringError

    name = f"provider-{provider}-{os.urandom(8).hex()}"
    try:
        keyring.set_password(SERVICE, name, secret)
        stored = keyring.get_password(SERVICE, name)
    except NoKeyringError:
        return None
    except Exception as error:  # Each backend refuses in its own way.
        forget(PREFIX + name)
        raise KeychainLocked from error
    return PREFIX + name if stored == secret else None  # The null backend keeps nothing.


def fetch(stored: str) -> str | None:
    """The secret behind what `keep` gave, or None if the keychain no longer gives it."""
    if not REFERENCE_PATTERN.fullmatch(stored):
        return stored
    import keyring

    with suppress(Exception):
        return keyring.get_password(SERVICE, stored.removeprefix(PREFIX))
    return None


def forget(stored: str) -> None:
    if REFERENCE_PATTERN.fullmatch(stored):
        import keyring

        with suppress(Exception):
            keyring.delete_password(SERVICE, stored.removeprefix(PREFIX))


def how_to_store(name: str) -> str:
    """Through our own Python, since `keyring` is seldom on the PATH."""
    return shlex.join([sys.executable, "-m", "keyring", "set", SERVICE, name])
