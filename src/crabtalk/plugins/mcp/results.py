"""What a server's tool gave, as the model gets it."""

import base64
import hashlib
import json
import mimetypes
import re
from contextlib import suppress
from pathlib import Path

from mcp import types

from crabllm import Media
from crabtalk.sdk import Output

MAX_IMAGES = 4
MAX_IMAGE_BYTES = 3_750_000
# By content, because a provider refuses an image whose stated type is wrong.
IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}


def output_of(result: types.CallToolResult, folder: Path) -> Output:
    texts: list[str] = []
    images: list[Media] = []

    def add_file(encoded: str, stated: str | None) -> None:
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            texts.append("[A file that is not valid base64]")
            return
        kind = next(
            (k for k, start in IMAGE_SIGNATURES.items() if re.match(start, data, re.DOTALL)), ""
        )
        shown = bool(kind) and len(data) <= MAX_IMAGE_BYTES and len(images) < MAX_IMAGES
        if shown:
            images.append(Media(kind, base64.b64encode(data).decode()))
        kind = kind or (stated or "data")[:100]
        name = hashlib.sha256(data).hexdigest()[:12] + (mimetypes.guess_extension(kind) or ".bin")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
        texts.append(f"[{kind}, {len(data)} bytes, saved as {folder / name} ]")

    for block in result.content:
        match block:
            case types.TextContent():
                texts.append(block.text)
            case types.ImageContent() | types.AudioContent():
                add_file(block.data, block.mime_type)
            case types.ResourceLink():
                texts.append(f"[{block.name}]({block.uri}) {block.description or ''}".rstrip())
            case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
                texts.append(f"{resource.uri}:\n{resource.text}")
            case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
                add_file(blob.blob, blob.mime_type)
    structured = result.structured_content
    if structured is not None and not any(_repeats(text, structured) for text in texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    return Output("\n".join(texts) or "(no output)", media=tuple(images))


def _repeats(text: str, structured: object) -> bool:
    """Most servers send the same thing both ways."""
    forms: list[object] = [text]
    with suppress(ValueError, RecursionError):
        forms.append(json.loads(text))
    wrapped = list(structured.values()) if isinstance(structured, dict) else []
    return structured in forms or (len(wrapped) == 1 and wrapped[0] in forms)
