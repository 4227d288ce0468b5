"""An editor's prompt, as the text and the files of a message."""

import base64
import binascii
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from crabtalk.client import DaemonError

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)


@dataclass
class EditorMessage:
    """What the person wrote, and what the editor has added to it."""

    text: str = ""
    files: list[Path] = field(default_factory=list)


def read_prompt(blocks: Sequence[Block], folder: Path) -> EditorMessage:
    """What is embedded is saved in `folder`, so that the daemon masks its secrets as any file's."""
    message = EditorMessage()
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                message.text += block.text
            case schema.ResourceContentBlock():  # The agent reads it itself, under the rules.
                message.text += _mention(block.uri, message.text)
            case schema.ImageContentBlock() | schema.AudioContentBlock():
                _attach(message, folder, block.type, _decoded(block.data))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                message.text += _mention(resource.uri, message.text)
                name = Path(unquote(urlsplit(resource.uri).path)).name
                if isinstance(resource, schema.BlobResourceContents):
                    _attach(message, folder, name, _decoded(resource.blob))
                elif resource.text.strip():
                    _attach(message, folder, name, resource.text.encode(errors="replace"))
    return message


def _mention(uri: str, before: str) -> str:
    name = unquote(uri.removeprefix("file://")) if uri.startswith("file://") else uri
    return f" {name}" if before[-1:].strip() else name


def _attach(message: EditorMessage, folder: Path, name: str, content: bytes) -> None:
    own_folder = folder / str(len(message.files))
    own_folder.mkdir()
    is_usable = name.isprintable() and name.strip(".")
    path = own_folder / (name[-60:] if is_usable else "file")
    path.write_bytes(content)
    message.files.append(path)


def _decoded(data: str) -> bytes:
    try:
        return base64.b64decode(data)
    except (binascii.Error, ValueError):
        raise DaemonError(400, "A file in the prompt is not base64. Attach it again.") from None
