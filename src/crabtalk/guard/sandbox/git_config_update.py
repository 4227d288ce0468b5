"""Make a harmless change to the repository's config on a command's behalf.

Git writes `config.lock` and renames it to `config`, which is read-only in the sandbox. The daemon
reads the new text, and if it can do no harm, writes exactly that text into the old file.
"""

import os
from contextlib import suppress
from pathlib import Path

from crabtalk.guard.exact import open_file, open_folder, open_in
from crabtalk.guard.sandbox.gitconfig import HARMLESS, UNREADABLE, settings_in

MAX_CONFIG_BYTES = 1 << 20


def harmless_update(lock: Path, config: Path) -> bytes | None:
    """The new text, if it only adds remotes or submodules, or changes upstreams and the like."""
    with suppress(OSError), open_file(lock) as new_file, open_file(config) as old_file:
        text = new_file.read(MAX_CONFIG_BYTES + 1)
        old, new = settings_in(old_file.read(MAX_CONFIG_BYTES)), settings_in(text)
        # The user's next push must go where their last one went.
        addresses = {key for key in map(_key_of, old) if key.endswith(".url")}
        is_harmless = all(HARMLESS.fullmatch(s) and _key_of(s) not in addresses for s in old ^ new)
        if is_harmless and UNREADABLE not in new and len(text) <= MAX_CONFIG_BYTES:
            return text
    return None


def apply_update(lock: Path, config: Path, text: bytes) -> None:
    """In place, since a new file would take the read-only mount off."""
    with open_folder(config.parent) as folder:
        with open_in(folder, config.name, os.O_WRONLY) as file:
            file.write(text)
            file.truncate()
        os.unlink(lock.name, dir_fd=folder)


def _key_of(setting: str) -> str:
    return setting.partition("\n")[0]
