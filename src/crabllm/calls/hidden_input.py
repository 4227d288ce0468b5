"""Finds the input whose size a request does not show: pictures, files and stored conversations."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from crabllm.calls import HiddenInput
from crabllm.chat import Block, Media, Message, Opaque, Request, ToolResult
from crabllm.dialects.encoding import memoized_each
from crabllm.dialects.request_body import RequestBody

NONE, PICTURE, UNSIZED = HiddenInput(), HiddenInput(pictures=1), HiddenInput(unsized=True)
PICTURE_TYPES = frozenset(
    {"image", "image_url", "input_image", "computer_screenshot", "image_generation_call"}
)
TEXT_TYPES = frozenset({"text", "input_text", "output_text", "tool_use", "tool_result"})
UNSIZED_TYPES = frozenset(
    {
        *("file", "input_file", "document", "document_url", "container_upload"),
        *("audio_url", "video", "video_url", "input_video", "item_reference"),
    }
)
STORED_CONTEXT = ("previous_response_id", "conversation", "prompt", "cached_content", "container")
"""The fields of a request that name something which the provider keeps."""
CONTEXT_FIELDS = frozenset({*STORED_CONTEXT, "extra_body"})


class Part(Struct, gc=False):
    """A message, an item or a block in any client's dialect, without its other fields."""

    type: str | None = None
    role: str | None = None
    id: Any = None
    content: "Parts" = None
    output: "Parts" = None
    source: "Parts" = None
    audio: Any = None
    encrypted_content: Any = None


Parts = list[Part | str | None] | Part | str | None
PARTS = msgspec.json.Decoder(Parts)


class TextBlock(Struct, gc=False):
    """A block that has nothing but text in it. Any other fails to decode as this."""

    type: Literal[
        "text",
        "input_text",
        "output_text",
        "thinking",
        "redacted_thinking",
        "tool_use",
        "tool_result",
    ]
    content: "list[TextBlock] | str | None" = None
    output: None = None
    audio: None = None


class TextItem(Struct, gc=False):
    """The same for a message, or for another item of a history."""

    type: Literal["message", "reasoning", "function_call", "function_call_output"] | None = None
    content: list[TextBlock] | str | None = None
    output: list[TextBlock] | str | None = None
    id: None = None
    audio: None = None


ONLY_TEXT = msgspec.json.Decoder(list[TextItem] | str)


def hidden_in_body(body: RequestBody, history: str) -> HiddenInput:
    """Of a request that is passed through. `history` is the name of its list of messages."""
    found = _total(body.scan_history(history, _in_history))
    if CONTEXT_FIELDS.isdisjoint(body.fields):
        return found
    if any(body.get(name) for name in STORED_CONTEXT):
        return found + UNSIZED
    match body.get("extra_body"):
        case {"google": {"cached_content": _}}:
            return found + UNSIZED
    return found


def hidden_in_request(request: Request) -> HiddenInput:
    return _total(memoized_each(request.messages, _in_message))


def _in_history(history: Raw) -> HiddenInput | None:
    try:
        ONLY_TEXT.decode(history)  # As most are. No Python runs for this.
    except msgspec.ValidationError:
        return _in_json(history)
    return None


def _in_json(data: Raw | bytes) -> HiddenInput:
    try:
        return _in_parts(PARTS.decode(data))
    except msgspec.ValidationError:
        return UNSIZED  # A shape that is not known here may stand for anything.


def _in_parts(parts: Parts) -> HiddenInput:
    total = NONE
    for part in parts if isinstance(parts, list) else (parts,):
        if type(part) is not Part:
            continue
        is_flat = type(part.content) is str or part.content is None
        is_text = part.type in TEXT_TYPES or (part.role and not part.type)
        if is_flat and is_text and part.output is None and part.audio is None:
            continue  # As nearly all are.
        found = _in_part(part)
        if found is not NONE:
            total += found
    return total


def _in_part(part: Part) -> HiddenInput:
    if part.type in PICTURE_TYPES:
        return PICTURE
    source = part.source
    if part.type == "document" and isinstance(source, Part):
        return _in_parts(source.content) if source.type in ("text", "content") else UNSIZED
    if part.type in UNSIZED_TYPES or _is_reference(part):
        return UNSIZED
    return _in_parts(part.content if part.output is None else part.output)


def _is_reference(part: Part) -> bool:
    """Whether it names an earlier reply's audio, reasoning or other item by its id."""
    if part.type == "reasoning":
        return bool(part.id and not (part.encrypted_content or part.content))
    return bool(part.audio or (part.id and part.type is None and part.role is None))


def _in_message(message: Message) -> HiddenInput | None:
    found = _total(map(_in_block, message.blocks))
    return None if found == NONE else found


def _in_block(block: Block) -> HiddenInput:
    match block:
        case Media() if block.media_type.startswith("image/"):
            return PICTURE
        case Media() if block.data and block.media_type.startswith("audio/"):
            return NONE  # A second of sound has far more bytes than tokens.
        case Media():
            return UNSIZED
        case ToolResult():
            return _total(map(_in_block, block.content))
        case Opaque():
            return _in_json(msgspec.json.encode(block.data))
    return NONE


def _total(found: Iterable[HiddenInput | None]) -> HiddenInput:
    return sum(filter(None, found), NONE)
