"""Put old tool results in files, which frees room without a model call."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from crabllm import ToolResult
from crabtalk.context.size import tokens_in
from crabtalk.sessions.transcript import Entry, digest_of

MIN_MASKED_CHARACTERS = 600
PREVIEW_CHARACTERS = 120


def maskable(entries: Iterable[Entry], kept: Collection[str]) -> list[ToolResult]:
    """The `kept` texts stay, and so count for nothing."""
    blocks = (block for entry in entries if entry.kind == "said" for block in entry.message.blocks)
    results = (block for block in blocks if isinstance(block, ToolResult))
    return [r for r in results if len(r.text) - len(_kept_in(r, kept)) > MIN_MASKED_CHARACTERS]


def stubs_for(results: Iterable[ToolResult], folder: Path, kept: Collection[str]) -> dict[str, str]:
    """What the model sees in place of each result, by the result's digest."""
    return {
        digest_of(result): (
            f"{_opening(result.text)}\n[Cleared to save room. "
            f"All {len(result.text)} characters are in {folder / digest_of(result)}.txt ]"
            f"{_kept_in(result, kept)}"
        )
        for result in results
    }


def tokens_saved(results: Iterable[ToolResult], stubs: Mapping[str, str]) -> int:
    return sum(tokens_in(result.text) - tokens_in(stubs[digest_of(result)]) for result in results)


def save(results: Iterable[ToolResult], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for result in results:
        (folder / f"{digest_of(result)}.txt").write_text(result.text, encoding="utf-8")


def _kept_in(result: ToolResult, kept: Collection[str]) -> str:
    return "".join(f"\n\n{text}" for text in kept if text in result.text)


def _opening(text: str) -> str:
    """No more than a line: `forget` would not know a memory entry by its first half."""
    return text[:PREVIEW_CHARACTERS].partition("\n")[0]
