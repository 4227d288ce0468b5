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


def candidates(root: Path, pattern: str, ignore_case: bool, timeout: float) -> list[Path] | None:
    """In order. None if there is no ripgrep, or it lacks the pattern's syntax.

    Raises `TimeoutError`.
    """
    program = system_program("rg")
    if not program or _is_read_differently(pattern):
        return None
    command = [program, *OPTIONS, f"--regexp={pattern}", f"--regexp={NOT_UTF8}"]
    if "^" in pattern or "$" in pattern:
        command.append(f"--regexp={MOVES_ANCHORS}")
    if ignore_case:
        command.append("--ignore-case")
    if repository_top(root) is None:
        command += ["--no-require-git", "--no-ignore-parent"]
    elif not Ignores.above(root).specs:
        command.append("--no-ignore-parent")
    try:
        done = subprocess.run(
            [*command, "."],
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
    names = os.fsdecode(done.stdout).split("\0")[:-1]
    return [root / name for name in sorted(names, key=lambda name: name.split("/"))]


def _is_read_differently(pattern: str) -> bool:
    """`&&`, `--` and `~~` are special only inside brackets."""
    found = READ_DIFFERENTLY.findall(pattern)
    return any(part not in ("&&", "--", "~~") or "[" in pattern for part in found)
