"""The text and the files of a Telegram rich message, whose blocks are given as plain JSON."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
INNER_BLOCKS = ("blocks", "items")


def text_of_blocks(blocks: list[Json]) -> str:
    return "\n".join(filter(None, map(_block, blocks)))


def all_blocks(blocks: list[Json]) -> Iterator[Json]:
    """With those inside others, in reading order."""
    for block in blocks:
        yield block
        for key in INNER_BLOCKS:
            yield from all_blocks(block.get(key, []))


def _block(block: Json) -> str:
    """It goes by the fields, so that a kind of block that is added later still gives its text."""
    lines = [_inline(block.get(key, "")) for key in ("summary", "text", "expression")]
    if block.get("type") == "pre":
        lines = [f"```{block.get('language', '')}", *lines, "```"]
    lines.append(text_of_blocks(block.get("blocks", [])))
    lines += map(_list_item, block.get("items", []))
    lines += [" | ".join(map(_inline, row)) for row in block.get("cells", [])]
    if place := block.get("location"):
        lines.append(f"[Location: {place['latitude']}, {place['longitude']}]")
    lines += [_inline(block.get(key, "")) for key in ("caption", "credit")]
    return "\n".join(filter(None, lines))


def _list_item(item: Json) -> str:
    box = ""
    if item.get("has_checkbox"):
        box = "[x] " if item.get("is_checked") else "[ ] "
    text = text_of_blocks(item.get("blocks", [])).replace("\n", "\n  ")
    return f"{item.get('label') or '-'} {box}{text}"


def _inline(text: str | list[Any] | Json) -> str:
    if isinstance(text, str):
        return text
    if isinstance(text, list):
        return "".join(map(_inline, text))
    words = _inline(text.get("text") or text.get("expression") or text.get("alternative_text", ""))
    if text.get("type") == "strikethrough":
        return f"~~{words}~~"
    extra = text.get("url") or text.get("email_address") or _inline(text.get("credit", ""))
    return words if extra in ("", words) else f"{words} ({extra})"
