"""Put old tool results in files, which frees room without a model call."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from crabllm import ToolResult
from crabtalk.context.size import tokens_in
from crabtalk.sessions.transcript import Entry, digest_of

MIN_MASKED_CHARACTERS = 600
PREVIEW_CHARACTERS = 120


def maskable(entries: Iterable[Entry]) -> list[ToolResult]:
    blocks = (block for entry in entries if entry.kind == "said" for block in entry.message.blocks)
    return [b for b in blocks if isinstance(b, ToolResult) and len(b.text) > MIN_MASKED_CHARACTERS]


def stubs_for(results: Iterable[ToolResult], folder: Path) -> dict[str, str]:
    """What the model sees in place of each result, by the result's digest."""
    return {
        digest_of(result): (
            f"{_opening(result.text)}\n[Cleared to save room. "
            f"All {len(result.text)} characters are in {folder / digest_of(result)}.txt ]"
        )
        for result in results
    }


def tokens_saved(results: Iterable[ToolResult], stubs: Mapping[str, str]) -> int:
    return sum(tokens_in(result.text) - tokens_in(stubs[digest_of(result)]) for result in results)


def save(results: Iterable[ToolResult], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for result in results:
        (folder / f"{digest_of(result)}.txt").write_text(result.text, encoding="utf-8")


def _opening(text: str) -> str:
    """No more than a line: `forget` would not know a memory entry by its first half."""
    return text[:PREVIEW_CHARACTERS].partition("\n")[0]
