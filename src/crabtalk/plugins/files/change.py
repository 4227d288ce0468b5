"""The `write` and `edit` tools. Neither destroys anything that the model could not see."""

import asyncio
import operator
import re
from abc import abstractmethod
from difflib import unified_diff
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from crabllm.text import REPLACEMENT
from crabtalk.agent.seen import FileView
from crabtalk.config.text import utf8
from crabtalk.guard.secrets import MASK
from crabtalk.plugins.files.line_numbers import are_numbered, without_numbers
from crabtalk.plugins.files.names import PATH_ALIASES, locate
from crabtalk.plugins.files.notebooks import NOTEBOOK_SUFFIX, Notebook
from crabtalk.plugins.files.replacing import (
    MASK_ADVICE,
    STRAY_ADVICE,
    TEXT_ALIASES,
    Replacement,
    replaced,
)
from crabtalk.plugins.files.text import BOM, NEWLINE, TextFile, digest_of
from crabtalk.sdk import Access, Arguments, Output, ToolContext, ToolError

STRAY_BYTE = re.compile("[\udc80-\udcff]")
TEXT_FIELDS = Replacement.__struct_fields__
MAX_DIFF_LINES = 5000


class Change(Arguments, frozen=True):
    """What `write` and `edit` have in common."""

    path: str

    def access(self, context: ToolContext) -> Access:
        return Access("write", str(self.target(context)))

    def target(self, context: ToolContext) -> Path:
        """`readme` may be made beside `README`, so only an edit looks past the case."""
        return locate(context, self.path, ignore_case=isinstance(self, Edit))

    def preview(self, context: ToolContext) -> str:
        file, after = self.plan(context)
        return diff_of(self.path, file.text, after)

    @abstractmethod
    def plan(self, context: ToolContext) -> tuple[TextFile, str]:
        """The file as it is, and its new text. Raises `ToolError` if the change is refused."""


class Write(Change, frozen=True):
    """Create a file, or replace all of one that you have read. Missing folders are made."""

    aliases: ClassVar = PATH_ALIASES | {"file_text": "content", "contents": "content"}

    content: str

    def plan(self, context: ToolContext) -> tuple[TextFile, str]:
        path = self.target(context)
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
            self._refuse_copied_numbers(file)
        if REPLACEMENT in after and STRAY_BYTE.search(file.text):
            raise ToolError(f"Nothing was changed in {self.path}: {STRAY_ADVICE}")
        return file, after

    def _refuse_copied_numbers(self, file: TextFile) -> None:
        old, new = NEWLINE.split(file.text), NEWLINE.split(self.content)
        is_copy = _has_line_numbers(self.content) and not old[0].startswith("1\t")
        if is_copy and set(filter(None, without_numbers(new))) & set(old):
            raise ToolError(
                "Nothing was written: the line numbers that read shows are not part of the file. "
                "Write it again without them."
            )

    def _require_seen(self, file: TextFile, context: ToolContext) -> None:
        line = context.seen_files.first_unseen_line(str(file.path), file.digest)
        if line is None:
            return
        if file.path.suffix == NOTEBOOK_SUFFIX:
            raise ToolError(
                f"Nothing was written: {self.path} is a notebook, of which read shows only the "
                "cells. Use edit to change one, or delete the file first."
            )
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
    """Replace exact text in a file. old_string must match in one place only, unless replace_all.

    To add a line, replace the one before it with both.
    """

    aliases: ClassVar = PATH_ALIASES | TEXT_ALIASES

    old_string: str
    new_string: str
    replace_all: bool = False
    edits: Annotated[
        tuple[Replacement, ...],
        Meta(max_length=100, description="More edits to this file."),
    ] = ()

    @classmethod
    def normalized(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A call may have only `edits`. The first of them then takes the plain form's place."""
        given = super().normalized(given)
        edits = given.get("edits")
        if isinstance(edits, str) and edits:
            edits = msgspec.json.decode(edits)
        if given.get("old_string") or given.get("new_string"):
            return given
        if isinstance(edits, list) and edits and isinstance(edits[0], dict):
            rest = {name: value for name, value in given.items() if name not in TEXT_FIELDS}
            first = Replacement.normalized(edits[0])
            return first | rest | {"edits": edits[1:]}
        return given

    def plan(self, context: ToolContext) -> tuple[TextFile, str]:
        file = TextFile.load(self.target(context))
        first = Replacement(self.old_string, self.new_string, self.replace_all)
        edits = self.edits if self.edits[:1] == (first,) else (first, *self.edits)
        notebook = Notebook.of(file)
        if notebook and first.old_string in file.text and first.old_string not in notebook.text:
            notebook = None  # It quotes the JSON, as `grep` shows it.
        after, quoted = notebook.text if notebook else file.text, 0
        for number, edit in enumerate(edits, 1):
            try:
                after, count = replaced(after, edit, self.path, context)
            except ToolError as error:
                if len(edits) == 1:
                    raise
                which = f"Edit {number} of {len(edits)} failed, so none was made"
                raise ToolError(f"{which}: {error}") from None
            quoted += count * _count_secrets(edit.old_string, context)
        if notebook:
            after = notebook.with_text(after)
        elif Notebook.of(file) and not Notebook.of(TextFile(file.path, after)):
            raise ToolError("Nothing was changed: the notebook's JSON would no longer be valid.")
        _protect_secrets(file, after, context, quoted)
        return file, after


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


def _has_line_numbers(text: str) -> bool:
    return text.startswith("1\t") and are_numbered(NEWLINE.split(text)[:2])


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
    if _has_line_numbers(after) and not file.text:
        report += " Its lines start with numbers. If those came from read, write it without them."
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
