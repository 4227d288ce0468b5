"""Pictures, PDFs and Word files, for `read`."""

import asyncio
import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from crabtalk.guard.exact import open_file
from crabtalk.media.convert import convert, inline
from crabtalk.media.kinds import MAX_FILE_BYTES, Unusable, format_of
from crabtalk.sdk import Output, ToolError


async def opened(path: Path, data: bytes, folder: Path) -> Path | Output:
    """A picture, or a file with the text. A document's is kept in `folder` for its later parts."""
    folder.mkdir(parents=True, exist_ok=True)
    text = folder.resolve() / f"document-{hashlib.sha256(data).hexdigest()[:16]}.txt"
    if text.exists():
        return text
    with TemporaryDirectory(dir=folder) as scratch:
        # The converter gets a copy, since by now the path may lead to another file.
        work = Path(scratch)
        await asyncio.to_thread((work / "source").write_bytes, data)
        try:
            converted = await convert(work / "source", work)
        except Unusable as error:
            raise ToolError(f"{path} {error}") from None
        if converted.images:
            picture = inline(work / converted.images[0], "image", path.name)
            return Output(f"A picture, {converted.remark}.", media=(picture,))
        if converted.remark:
            with (work / converted.text).open("a") as file:
                file.write(f"\n\n[{converted.remark}]")
        return (work / converted.text).replace(text)


def bytes_to_convert(path: Path) -> bytes:
    """Empty for what can be read as it is."""
    if not path.is_file():
        return b""
    with open_file(path) as file:
        if format_of(start := file.read(1024)).kind not in ("image", "pdf", "word"):
            return b""
        data = start + file.read(MAX_FILE_BYTES)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{path} is not text, and is over 50 MiB. Make a smaller copy to read.")
    return data
