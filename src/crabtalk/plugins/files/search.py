"""The `glob` and `grep` tools."""

import time
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path, PurePath
from typing import Annotated

from msgspec import Meta

from crabtalk.guard.ignore import walk
from crabtalk.plugins.files.overview import overview
from crabtalk.plugins.files.text import BOM, open_lines
from crabtalk.sdk import Access, Arguments, ToolContext, ToolError

MAX_HITS = 500
SEARCH_TIMEOUT_S = 20
MAX_FILE_BYTES = 256 << 20
MAX_LINE_CHARACTERS = 300
Pattern = Annotated[str, Meta(min_length=1, max_length=2000)]


class Glob(Arguments, frozen=True):
    """Find files by a pattern such as src/**/*.py. Honours .gitignore."""

    pattern: Pattern

    def split(self, context: ToolContext) -> tuple[Path, str]:
        """The folder that the pattern starts in, and the rest of it."""
        parts = PurePath(self.pattern).parts
        fixed = list(takewhile(lambda part: not set(part) & set("*?[{"), parts[:-1]))
        return context.path(str(PurePath(*fixed))), "/".join(parts[len(fixed) :]) or "*"

    def access(self, context: ToolContext) -> Access:
        return Access("read", str(self.split(context)[0]))


class Grep(Arguments, frozen=True):
    """Search the text of files with a regular expression. Honours .gitignore."""

    pattern: Pattern
    path: Annotated[str, Meta(description="A file or folder.")] = "."
    glob: Annotated[str, Meta(max_length=2000, description="Only files like this: *.py")] = ""
    ignore_case: bool = False

    def access(self, context: ToolContext) -> Access:
        return Access("read", str(context.path(self.path)))


def glob(call: Glob, context: ToolContext) -> str:
    root, pattern = call.split(context)
    depth = 100 if "**" in pattern else pattern.count("/") + 1
    found = _files(root, pattern, depth, context, time.monotonic() + SEARCH_TIMEOUT_S)
    if listed := _join_within_limits(map(context.display_path, found), context):
        return listed
    if not root.is_dir():
        return f"No file matches: there is no folder {context.display_path(root)}."
    held = overview(root, context.environment.may_read)
    return f"No file matches. The folder holds: {held}" if held else "No file matches."


def grep(call: Grep, context: ToolContext) -> str:
    import regex  # Unlike `re`, it can time out, so one bad pattern cannot freeze the daemon.

    try:
        pattern = regex.compile(call.pattern, regex.IGNORECASE if call.ignore_case else 0)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"Not a regular expression: {error}. Escape special characters.") from None
    root = context.path(call.path)
    deadline = time.monotonic() + SEARCH_TIMEOUT_S
    names = call.glob if "/" in call.glob else f"**/{call.glob or '*'}"

    def hits(path: Path) -> Iterator[str]:
        real = path.resolve() if path.is_symlink() else path
        if real != path and not context.environment.may_read(real):
            return
        file, _ = open_lines(real)
        with file:
            for number, line in enumerate(file, 1):
                line = line.rstrip("\n").removeprefix(BOM)
                left = max(deadline - time.monotonic(), 0)
                if not pattern.search(line, timeout=left, concurrent=len(line) > 20):
                    continue
                # Masked before it is matched or cut, so that no part of a secret gets out.
                line = context.redact(line)
                if match := pattern.search(line, timeout=left, concurrent=True):
                    start = max(match.start() - MAX_LINE_CHARACTERS // 2, 0)
                    cut = (
                        line
                        if len(line) <= MAX_LINE_CHARACTERS
                        else line[start:][:MAX_LINE_CHARACTERS]
                    )
                    ellipsis = "" if cut == line else " [...]"
                    yield f"{context.display_path(path)}:{number}:{cut}{ellipsis}"

    def in_folder() -> Iterator[str]:
        for path in _files(root, names, 100, context, deadline):
            try:
                if path.stat().st_size > MAX_FILE_BYTES:
                    yield f"{context.display_path(path)}: [not searched: over 256 MiB]"
                else:
                    yield from hits(path)
            except TimeoutError:
                raise
            except (ToolError, OSError):
                continue  # Not text, or gone.

    return (
        _join_within_limits(in_folder() if root.is_dir() else hits(root), context)
        or "No line matches."
    )


def _files(
    root: Path, pattern: str, depth: int, context: ToolContext, deadline: float
) -> Iterator[Path]:
    from wcmatch import glob

    matcher = glob.compile(pattern, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE)
    for path in walk(root, depth):
        if time.monotonic() > deadline:
            raise TimeoutError
        if matcher.match(str(path.relative_to(root))) and context.environment.may_read(path):
            yield path


def _join_within_limits(lines: Iterator[str], context: ToolContext) -> str:
    kept: list[str] = []
    room = context.result_limit - 200
    try:
        for line in lines:
            room -= len(line) + 1
            if len(kept) == MAX_HITS or room < 0:
                kept.append(f"[Only the first {len(kept)} are shown. Narrow the search.]")
                break
            kept.append(line)
    except TimeoutError:
        kept.append(
            f"[Stopped after {SEARCH_TIMEOUT_S} s. Narrow the search, or simplify the pattern.]"
        )
    return "\n".join(kept)
