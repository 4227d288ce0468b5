"""Replace quoted text in a file's text, or say why that cannot be done."""

import re
from difflib import SequenceMatcher, get_close_matches
from itertools import chain, repeat
from typing import ClassVar

from crabllm.text import REPLACEMENT
from crabtalk.guard.secrets import MASK
from crabtalk.plugins.files.line_numbers import (
    LOOSE_NUMBER,
    NUMBER,
    are_numbered,
    without_numbers,
)
from crabtalk.plugins.files.text import BOM, NEWLINE
from crabtalk.sdk import Arguments, ToolContext, ToolError

MASK_ADVICE = (
    f"{MASK} stands for a secret that you cannot see. Use edit, with old_string and new_string "
    "that leave the secret out."
)
STRAY_ADVICE = (
    f"{REPLACEMENT} stands for a byte that is no character. Use edit, with old_string and "
    "new_string that leave it out."
)
COPY_ADVICE = "Read the file, and copy the text exactly, indentation included."
TEXT_ALIASES: dict[str, str | None] = {
    **dict.fromkeys(("old_str", "old_text", "oldText", "oldString"), "old_string"),
    **dict.fromkeys(("new_str", "new_text", "newText", "newString"), "new_string"),
    "replaceAll": "replace_all",
}
MAX_COMPARED_LINES = 20_000
MAX_COMPARED_CHARACTERS = 200
MAX_SHOWN_CHARACTERS = 1500


class Replacement(Arguments, frozen=True):
    """One of the replacements of an `edit` call."""

    aliases: ClassVar = TEXT_ALIASES

    old_string: str
    new_string: str
    replace_all: bool = False


def replaced(text: str, edit: Replacement, name: str, context: ToolContext) -> tuple[str, int]:
    """The new text, and how many places matched. Raises `ToolError`."""
    old_lines = NEWLINE.split(edit.old_string.removeprefix(BOM))
    new_lines = NEWLINE.split(edit.new_string.removeprefix(BOM))
    if old_lines == [""]:
        raise ToolError("old_string is empty. Give the text to replace, or use write.")
    old_lines, new_lines = _without_copied_numbers(text, old_lines, new_lines)
    if old_lines == new_lines:
        raise ToolError("old_string and new_string are the same, so nothing would change.")
    starts = _starts(text, old_lines)
    if not starts:
        raise ToolError(f"old_string is not in {name}. {_advice(text, old_lines, name, context)}")
    if len(starts) > 1 and not edit.replace_all:
        numbers = dict.fromkeys(str(_line_at(text, start)) for start in starts[:10])
        raise ToolError(
            f"old_string matches {len(starts)} places in {name} (line {', '.join(numbers)}), so "
            "nothing was changed. Add surrounding lines to single one out, or set replace_all."
        )

    def replacement(match: re.Match[str]) -> str:
        nearby = NEWLINE.search(text, match.start()) or NEWLINE.search(text)
        endings = chain(NEWLINE.findall(match[0]), repeat(nearby[0] if nearby else "\n"))
        return new_lines[0] + "".join(next(endings) + line for line in new_lines[1:])

    return re.sub(_pattern(old_lines), replacement, text), len(starts)


def _pattern(lines: list[str]) -> str:
    pattern = f"(?>{NEWLINE.pattern})".join(map(re.escape, lines))
    return rf"(?!(?<=\r)\n){pattern}"  # Never start inside a CRLF.


def _starts(text: str, lines: list[str]) -> list[int]:
    return [match.start() for match in re.finditer(f"(?={_pattern(lines)})", text)]


def _line_at(text: str, position: int) -> int:
    return len(NEWLINE.findall(text, 0, position)) + 1


def _without_copied_numbers(
    text: str, old: list[str], new: list[str]
) -> tuple[list[str], list[str]]:
    """Text that the file holds as it is quoted is never taken for numbered."""
    if starts := _starts(text, old):
        line = _line_at(text, starts[0])
        has_own_numbers = NUMBER.match(NEWLINE.split(text)[line - 1])
        if new[0].startswith(f"{line}\t") and are_numbered(new) and not has_own_numbers:
            return old, without_numbers(new)
        return old, new
    for form in (NUMBER, LOOSE_NUMBER):
        # A quote that starts inside a line has no number there.
        skipped = 0 if are_numbered(old, form) else 1
        bare = old[:skipped] + without_numbers(old[skipped:], form)
        if not (are_numbered(old[skipped:], form) and any(bare)):
            continue
        mark = form.match(old[skipped])
        quoted_line = int(mark[1]) - skipped if mark else 0
        starts = _starts(text, bare)[:100]
        # `3 eggs` is a numbered line only if the file's third line starts with `eggs`.
        is_in_place = any(
            _line_at(text, start) == quoted_line and (skipped or text[start - 1 : start] in "\r\n")
            for start in starts
        )
        if starts and (is_in_place or form is NUMBER) and not _has_numbers(text, starts[0], form):
            return bare, new[:skipped] + _new_without_numbers(new[skipped:], quoted_line, form)
    return old, new


def _has_numbers(text: str, position: int, form: re.Pattern[str]) -> bool:
    """Whether a number stands right before the position, as in a table with an id column."""
    before = NEWLINE.split(text[:position])[-1]
    return bool(form.fullmatch(before))


def _new_without_numbers(lines: list[str], first: int, form: re.Pattern[str]) -> list[str]:
    """An added line may have a number or none, so only a number that fits its place goes."""
    bare = []
    for line in lines:
        mark = form.match(line)
        fits = mark and first <= int(mark[1]) <= first + 2 * len(lines) + 1
        is_text = mark and mark[0] == line and "\t" not in line and not are_numbered(lines, form)
        bare.append(line[mark.end() :] if mark and fits and not is_text else line)
    return bare


def _advice(text: str, old_lines: list[str], name: str, context: ToolContext) -> str:
    quoted = "\n".join(old_lines)
    if MASK in quoted:
        return MASK_ADVICE
    if REPLACEMENT in quoted:
        return STRAY_ADVICE
    # Compared with the masked text, so that near misses cannot spell out a secret.
    masked = context.redact(text)
    if not context.environment.may_read(context.path(name)):
        return COPY_ADVICE
    if nearest := _nearest(NEWLINE.split(masked), old_lines):
        return f"The nearest text is below. Copy it exactly.\n{nearest}"
    if len(masked) <= MAX_SHOWN_CHARACTERS:
        return f"Call edit again, with an old_string from the file's text, which is:\n{masked}"
    return COPY_ADVICE


def _nearest(lines: list[str], wanted: list[str]) -> str:
    """The run of lines that is most like the wanted ones, or nothing if none is near."""
    if len(wanted) > 1 and not wanted[-1]:
        wanted = wanted[:-1]
    keys = [line.strip()[:MAX_COMPARED_CHARACTERS] for line in lines[:MAX_COMPARED_LINES]]
    anchor = max(wanted, key=lambda line: len(line.strip()))
    alike = get_close_matches(anchor.strip()[:MAX_COMPARED_CHARACTERS], set(keys), 5, 0.5)
    above = wanted.index(anchor)
    starts = [max(index - above, 0) for index, key in enumerate(keys) if key in alike][:50]
    runs = ["\n".join(lines[start : start + len(wanted)]) for start in starts]
    quoted = "\n".join(wanted)[:MAX_SHOWN_CHARACTERS]

    def likeness(run: str) -> float:
        return SequenceMatcher(None, run[:MAX_SHOWN_CHARACTERS], quoted).ratio()

    best = max(runs, key=likeness, default="")
    if len(best) > MAX_SHOWN_CHARACTERS:
        return f"{best[:MAX_SHOWN_CHARACTERS]}\n[It goes on. Read the file for the rest.]"
    return best
