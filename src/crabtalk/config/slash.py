"""`/name` at the start of a message, as both the clients and the daemon read it."""

import re
import unicodedata
from collections.abc import Collection
from difflib import get_close_matches

SLASH = re.compile(r"/([\w-]*(?::[\w-]+)*)(?:\s+(.*))?", re.DOTALL)
MIN_PREFIX_CHARACTERS = 3


def parse_slash(text: str) -> tuple[str, str]:
    """The name in lower case and the argument. Both are empty if `text` is not `/name ...`."""
    match = SLASH.fullmatch(text)
    if not match:
        return "", ""
    return match[1].lower(), (match[2] or "").strip()


def command_for(name: str) -> str:
    """What is typed after the slash: `expo-ui` for the skill `Expo UI`."""
    return re.sub(r"[\W_]+", "-", unicodedata.normalize("NFKC", name).casefold()).strip("-")


def closest_command(typed: str, commands: Collection[str]) -> str:
    """The command that `typed` equals, abbreviates or misspells. Empty if that is ambiguous."""
    typed = command_for(typed[:200])
    if typed in commands:
        return typed
    if len(typed) < MIN_PREFIX_CHARACTERS:
        return ""
    near = [command for command in commands if command.startswith(typed)]
    if not near:  # A command in a subfolder has the folder's name in front.
        near = [command for command in commands if command.endswith(f"-{typed}")]
    if not near:
        near = get_close_matches(typed, commands, 2, 0.8)
    return near[0] if len(near) == 1 else ""
