"""The `write` and `edit` tools. Neither destroys anything that the model could not see."""

import asyncio
import operator
import re
from abc import abstractmethod
from difflib import unified_diff
from itertools import chain, repeat, takewhile

from crabllm.text import REPLACEMENT
from crabtalk.agent.seen import FileView
from crabtalk.config.text import utf8
from crabtalk.guard.secrets import MASK
from crabtalk.plugins.files.text import BOM, NEWLINE, TextFile, digest_of
from crabtalk.sdk import Access, Arguments, Output, ToolContext, ToolError

STRAY_BYTE = re.compile("[\udc80-\udcff]")
MASK_ADVICE = (
    f"{MASK} stands for a secret that you cannot see. Use edit, with old_string and new_string "
    "that leave the secret out."
)
STRAY_ADVICE = (
    f"{REPLACEMENT} stands for a byte that is no character. Use edit, with old_string and "
    "new_string that leave it out."
)

MAX_DIFF_LINES = 5000


class Change(Arguments, frozen=True):
    """What `write` and `edit` have in common."""

    path: str

    def access(self, context: ToolContext) -> Access:
        return Access("write", str(context.path(self.path)))

    def preview(self, context: ToolContext) -> str:
        file, after = self.plan(context)
        return diff_of(self.path, file.text, after)

    @abstractmethod
    def plan(self, context: ToolContext) -> tuple[TextFile, str]:
        """The file as it is, and its new text. Raises `ToolError` if the change is refused."""


class Write(Change, frozen=True):
    """Create a file, or replace all of one that you have read. Missing folders are made."""

    content: str

    def plan(self, context: ToolContext) -> tuple[TextFile, str]:
        path = context.path(self.path)
        if not path.exists():
            return TextFile(path), self.content
        if not path.is_file():
            raise ToolError(f"{path} is not a regular file. Choose another path.")
        try:
            file = TextFile.load(path)
        except ToolError as error:
            raise ToolError(f"{error} To replace it, move or delete it first.") from None
        after = file.with_line_endings(self.content.removeprefix(file.bom))
        if file.text and after != file.text:
            self._require_seen(file, context)
            _protect_secrets(file, after, context)
        if REPLACEMENT in after and STRAY_BYTE.search(file.text):
            raise ToolError(f"Nothing was changed in {self.path}: {STRAY_ADVICE}")
        return file, after

    def _require_seen(self, file: TextFile, context: ToolContext) -> None:
        line = context.seen_files.first_unseen_line(str(file.path), file.digest)
        if line is None:
            return
        if context.seen_files.knows_another_version(str(file.path), file.digest):
            problem = "has changed since you read it. Read it again"
        elif line > 1:
            problem = f"has more than you have read. Read it on from offset={line}"
        else:
            problem = "already exists. Read it first"
        raise ToolError(
            f"Nothing was written: {self.path} {problem}, and write once you have the result. "
            "Or use edit to change a part."
        )


class Edit(Change, frozen=True):
    """Replace exact text in a file. old_string must match in one place only, unless replace_all."""

    old_string: str
    new_string: str
    replace_all: bool = False

    def plan(self, context: ToolContext) -> tuple[TextFile, str]:
        file = TextFile.load(context.path(self.path))
        before = file.text
        old_lines = NEWLINE.split(self.old_string.removeprefix(BOM))
        new_lines = NEWLINE.split(self.new_string.removeprefix(BOM))
        if old_lines == [""]:
            raise ToolError("old_string is empty. Give the text to replace, or use write.")
        if old_lines == new_lines:
            raise ToolError("old_string and new_string are the same, so nothing would change.")
        pattern = f"(?>{NEWLINE.pattern})".join(map(re.escape, old_lines))
        pattern = rf"(?!(?<=\r)\n){pattern}"  # Never start inside a CRLF.
        count = len(re.findall(f"(?={pattern})", before))
        if count == 0:
            raise ToolError(f"old_string is not in {self.path}. {self._advice_for_miss()}")
        if count > 1 and not self.replace_all:
            raise ToolError(
                f"old_string matches {count} places in {self.path}, so nothing was changed. "
                "Add surrounding lines to single one out, or set replace_all."
            )

        def replacement(match: re.Match[str]) -> str:
            nearby = NEWLINE.search(before, match.start()) or NEWLINE.search(before)
            endings = chain(NEWLINE.findall(match[0]), repeat(nearby[0] if nearby else "\n"))
            return new_lines[0] + "".join(next(endings) + line for line in new_lines[1:])

        after = re.sub(pattern, replacement, before)
        _protect_secrets(
            file, after, context, quoted=count * _count_secrets(self.old_string, context)
        )
        return file, after

    def _advice_for_miss(self) -> str:
        if MASK in self.old_string:
            return MASK_ADVICE
        if REPLACEMENT in self.old_string:
            return STRAY_ADVICE
        return "Read the file, and copy the text exactly, indentation included."


async def change(call: Write | Edit, context: ToolContext) -> Output:
    file, after = await asyncio.to_thread(call.plan, context)
    path = str(file.path)
    content = file.encode(after)
    knew_all = context.seen_files.first_unseen_line(path, file.digest) is None
    await context.environment.write_file(file.path, content)
    if isinstance(call, Write) or knew_all:
        context.note_seen(FileView(path, digest_of(content), written=True))
    diff = await asyncio.to_thread(diff_of, call.path, file.text, after)
    return Output(_report(call, file, after), diff)


def _protect_secrets(file: TextFile, after: str, context: ToolContext, quoted: int = 0) -> None:
    """A masked secret must stay whole, unless it is one of those that the model has `quoted`."""
    secrets = _count_secrets(file.text, context)
    loses_one = secrets > 0 and _count_secrets(after, context) < secrets - quoted
    adds_mask = secrets > 0 and after.count(MASK) > file.text.count(MASK)
    if loses_one or adds_mask:
        raise ToolError(
            f"Nothing was changed, since a secret in {file.path} would be lost. {MASK_ADVICE}"
        )


def _count_secrets(text: str, context: ToolContext) -> int:
    return context.redact(text).count(MASK) - text.count(MASK)


def _report(call: Write | Edit, file: TextFile, after: str) -> str:
    if isinstance(call, Edit):
        report = f"Edited {call.path}."
    elif file.digest:
        report = f"Replaced {call.path}."
    else:
        report = f"Created {call.path}."
    if after.count(MASK) > file.text.count(MASK):
        report += f" It holds the plain text {MASK}, not a secret that this may have stood for."
    return report


def diff_of(name: str, before: str, after: str) -> str:
    old, new = (NEWLINE.split(text.removeprefix(BOM)) if text else [] for text in (before, after))
    old, new = (lines[:-1] if lines[-1:] == [""] else lines for lines in (old, new))
    # Comparing is quadratic at worst, so only the part that differs is compared.
    same = _common_prefix_length(old, new)
    start = max(same - 3, 0)
    ends = _common_prefix_length(old[same:][::-1], new[same:][::-1])
    old, new = (lines[start : len(lines) - max(ends - 3, 0)] for lines in (old, new))
    if len(old) > MAX_DIFF_LINES and len(new) > MAX_DIFF_LINES:
        return utf8("\n".join(["@@", *(f"-{x}" for x in old), *(f"+{x}" for x in new)]))

    def shifted(line: str) -> str:
        if not line.startswith("@@"):
            return line
        return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)

    return utf8("\n".join(map(shifted, unified_diff(old, new, name, name, lineterm=""))))


def _common_prefix_length(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(operator.eq, old, new)))
