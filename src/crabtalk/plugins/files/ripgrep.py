"""Have ripgrep pick the files that may match, which is nearly all the work of a search.

Only names come back. The caller judges, opens and masks each file as it does without ripgrep.
"""

import os
import re
import subprocess
from pathlib import Path

from crabllm.programs import system_program
from crabtalk.config.home import repository_top
from crabtalk.guard.ignore import Ignores

OPTIONS = (
    *("--no-config", "--no-messages", "--no-ignore-messages", "--files-with-matches", "--null"),
    *("--hidden", "--glob=!.git", "--no-ignore-dot", "--no-ignore-global"),
    *("--text", "--encoding=none"),
)
NOT_UTF8 = (
    r"(?-u:\x00|(?:^|[\x00-\x7F])[\x80-\xBF]|[\xC0\xC1\xF5-\xFF]|[\xC2-\xF4](?:[^\x80-\xBF]|$))"
)
"""ripgrep would miss text in a file of another encoding, so each of those is picked."""
MOVES_ANCHORS = r"\r|\x{FEFF}"
READ_DIFFERENTLY = re.compile(r"\\[<>Az]|&&|--|~~|\[\^?\[(?!:)|\0")
"""What Rust's regular expressions accept with another meaning than Python's."""
NOT_PLAIN = re.compile(r"[|(\[{]|\\(?![bBdDsSwW])\w")
"""What could make a letter of the pattern optional, or give it another meaning."""
BETWEEN_WORDS = re.compile(r"\\.|\w\+?[?*]|\W", re.ASCII)
MIN_WORD_CHARACTERS = 4
MAX_NAMED_FILES = 500
FEW_FILES, FEW_BYTES = 20, 500_000


def candidates(root: Path, pattern: str, ignore_case: bool, timeout: float) -> list[Path] | None:
    """In order. None if there is no ripgrep, or it lacks the pattern's syntax.

    Raises `TimeoutError`.
    """
    program = system_program("rg")
    if not program or _is_read_differently(pattern):
        return None
    command = [program, *OPTIONS]
    if ignore_case:
        command.append("--ignore-case")
    if repository_top(root) is None:
        command += ["--no-require-git", "--no-ignore-parent"]
    elif not Ignores.above(root).specs:
        command.append("--no-ignore-parent")

    # Looking for other encodings takes twice as long as the search, so a word narrows it first.
    places = ["."]
    if word := required_word(pattern):
        holding = _matching(command, _in_any_encoding(word), places, root, timeout)
        if holding is not None and _are_quick_to_search(root, holding):
            return _in_order(root, holding)
        if holding and len(holding) <= MAX_NAMED_FILES:
            places = holding

    patterns = [pattern, NOT_UTF8]
    if "^" in pattern or "$" in pattern:
        patterns.append(MOVES_ANCHORS)
    names = _matching(command, patterns, places, root, timeout)
    return None if names is None else _in_order(root, names)


def _in_order(root: Path, names: list[str]) -> list[Path]:
    return [root / name for name in sorted(names, key=lambda name: name.split("/"))]


def _are_quick_to_search(root: Path, names: list[str]) -> bool:
    """Whether the caller is done with them sooner than ripgrep would start again."""
    try:
        return len(names) <= FEW_FILES and sum((root / n).stat().st_size for n in names) < FEW_BYTES
    except OSError:
        return False


def required_word(pattern: str) -> str:
    """The longest run of ASCII letters and digits that every match holds, if that is plain."""
    if NOT_PLAIN.search(pattern):
        return ""
    word = max(BETWEEN_WORDS.split(pattern), key=len)
    return word if len(word) >= MIN_WORD_CHARACTERS else ""


def _in_any_encoding(word: str) -> list[str]:
    """Code pages store ASCII as UTF-8 does. UTF-16 and UTF-32 put NULs between the letters.

    Those two leave the first letter out. If all three began alike, ripgrep would look for that
    letter alone and stop at each one, which takes up to three times as long.
    """
    wide = ("".join(gap + letter for letter in word[1:]) for gap in (r"\x00", r"\x00" * 3))
    return [word, *wide]


def _matching(
    command: list[str], patterns: list[str], places: list[str], root: Path, timeout: float
) -> list[str] | None:
    """The names of the files that match any pattern, or None if ripgrep cannot tell."""
    try:
        done = subprocess.run(
            [*command, *(f"--regexp={pattern}" for pattern in patterns), "--", *places],
            cwd=root,
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    except (OSError, ValueError):
        return None
    if done.returncode < 0 or (done.returncode > 1 and done.stderr):
        return None
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _is_read_differently(pattern: str) -> bool:
    """`&&`, `--` and `~~` are special only inside brackets."""
    found = READ_DIFFERENTLY.findall(pattern)
    return any(part not in ("&&", "--", "~~") or "[" in pattern for part in found)
