"""The child process that opens a file, so that a hostile or huge one cannot hurt the daemon.

Arguments: the file, and a folder for what comes of it. It prints a `Converted`.
"""

import errno
import io
import re
import resource
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from crabllm.programs import find_program
from crabllm.text import decode
from crabtalk.media import documents
from crabtalk.media.kinds import Converted, Format, UnusableFile, format_of

MAX_SIDE_PIXELS = 1568
"""Anthropic scales anything larger down to this, and the others to about as much."""
MAX_IMAGE_BYTES = 1 << 20
MAX_PIXELS = 120_000_000
MAX_PAGES = 1000
MAX_UNPACKED_BYTES = 500 << 20
MAX_NOTEBOOK_PICTURES = 40
MAX_FRAMES = 8
FRAME_SIDE_PIXELS = 768
DEMUXERS = {"mp4": "mov", "webm": "matroska", "avi": "avi", "flv": "flv"}
UNKNOWN = (
    "is of a kind that I cannot read. "
    "Send text, a picture, PDF, .docx, .xlsx, .pptx, sound or video."
)
DAMAGED = "seems to be damaged or incomplete. Save it again, and send that."


def image(source: Path, folder: Path, _: Format) -> Converted:
    try:
        import pillow_heif
        from PIL import Image, ImageOps
    except ImportError:
        from crabllm import extras

        raise UnusableFile(f"is a picture, and reading one {extras.advice('media')}") from None
    pillow_heif.register_heif_opener()
    Image.MAX_IMAGE_PIXELS = None
    with Image.open(source) as opened:
        width, height = opened.size
        if width * height > MAX_PIXELS:
            raise UnusableFile(f"has {width} by {height} pixels. Make it smaller than 120 million.")
        is_drawing = opened.format not in ("JPEG", "MPO", "HEIF", "AVIF")
        opened.draft("RGB", (MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
        picture = ImageOps.exif_transpose(opened)
    if picture.mode.startswith("I"):  # Sixteen bits a pixel would be clipped to white.
        picture = picture.convert("I").point(lambda value: value / 256).convert("L")
    picture = picture.convert("RGBA")
    picture.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
    # A new picture has none of the old one's metadata, such as where it was taken.
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    tries: list[tuple[str, dict[str, Any]]] = [("png", {})] if is_drawing else []
    for name, options in [*tries, *(("jpeg", {"quality": q}) for q in (85, 60, 30))]:
        data = io.BytesIO()
        flat.save(data, name, **options)
        if data.tell() <= MAX_IMAGE_BYTES:
            break
    (folder / f"picture.{name}").write_bytes(data.getvalue())
    return Converted(images=(f"picture.{name}",), summary=f"{width}x{height}")


def pdf(source: Path, folder: Path, _: Format) -> Converted:
    from pypdf import PdfReader

    reader = PdfReader(source)
    if reader.is_encrypted and not reader.decrypt(""):
        raise UnusableFile("needs a password. Save it without one, and send that.")
    pages = [page.extract_text().strip() for page in reader.pages[:MAX_PAGES]]
    if not any(pages):
        raise UnusableFile("holds no text, so it is probably a scan. Send its pages as pictures.")
    empty = pages.count("")
    count = len(reader.pages)
    summary = f"{count} pages"
    if empty:
        summary += f", {empty} without text"
    if count > MAX_PAGES:
        summary += f", the first {MAX_PAGES} read"
    numbered = (f"[Page {number}]\n{page}" for number, page in enumerate(pages, 1))
    return _written(folder, "\n\n".join(numbered), summary)


def office(source: Path, folder: Path, _: Format) -> Converted:
    with zipfile.ZipFile(source) as archive:
        parts = {name.partition("/")[0] for name in archive.namelist()}
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise UnusableFile("is over 500 MiB when unpacked. Send a part of it.")
    if "word" in parts:
        import docx

        content = "\n".join(_lines(docx.Document(str(source)).element.body)).strip()
    elif "xl" in parts:
        content = documents.spreadsheet_text(source)
    elif "ppt" in parts:
        content = documents.slides_text(source)
    else:
        raise UnusableFile(f"{UNKNOWN} Save another spreadsheet as CSV, and unpack an archive.")
    if not content:
        raise UnusableFile("holds no text. If it is made of pictures, send those.")
    return _written(folder, content)


def _lines(holder: Any) -> Iterator[str]:
    """By the XML, since python-docx's own text leaves out tracked insertions and form fields."""
    characters = {"tab": "\t", "br": "\n", "noBreakHyphen": "-"}
    for element in holder:
        tag = _tag(element)
        if tag == "p":
            parts = element.xpath(".//w:r[not(ancestor::w:del or ancestor::w:moveFrom)]/*")
            yield "".join(
                p.text or "" if _tag(p) == "t" else characters.get(_tag(p), "") for p in parts
            )
        elif tag == "tr":
            yield " | ".join(" ".join(_lines(cell)) for cell in element if _tag(cell) == "tc")
        else:
            yield from _lines(element)


def _tag(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def text(source: Path, folder: Path, _: Format) -> Converted:
    content = decode(source.read_bytes())
    if "\0" in content:
        raise UnusableFile(UNKNOWN)
    is_json = content.lstrip().startswith("{")
    if is_json and '"nbformat"' in content and (converted := _notebook(content, folder)):
        return converted
    return _written(folder, re.sub(r"\r+\n|\r", "\n", content))


def _notebook(content: str, folder: Path) -> Converted | None:
    names: list[str] = []

    def keep_picture(data: bytes) -> str:
        if len(names) == MAX_NOTEBOOK_PICTURES:
            return "[A picture, which is not shown: there are too many.]"
        (folder / "plot").write_bytes(data)
        try:
            (made,) = image(folder / "plot", folder, Format("image")).images
        except UnusableFile as error:
            return f"[This output {error}]"
        except OSError:
            return "[A damaged picture]"
        names.append(f"{len(names) + 1}-{made}")
        (folder / made).rename(folder / names[-1])
        return f"[Picture: {names[-1]} ]"

    cells = documents.notebook_text(content, keep_picture)
    return replace(_written(folder, cells), images=tuple(names)) if cells else None


def video(source: Path, folder: Path, found: Format) -> Converted:
    if not find_program("ffmpeg"):
        raise UnusableFile("is a video. To have it watched, add a Gemini model or install ffmpeg.")
    # With its format named, a playlist in disguise cannot make ffmpeg open anything else.
    reading = ["-protocol_whitelist", "file", "-f", DEMUXERS[found.suffix], "-i", f"file:{source}"]
    length = re.search(r"Duration: (\d+):(\d+):([\d.]+)", _ffmpeg(*reading))
    seconds = (
        int(length[1]) * 3600 + int(length[2]) * 60 + float(length[3]) if length else MAX_FRAMES
    )
    side = FRAME_SIDE_PIXELS
    fit = f"scale='min({side},iw)':'min({side},ih)':force_original_aspect_ratio=decrease"
    count = max(min(MAX_FRAMES, round(seconds)), 1)
    for number in range(count):
        at = f"{seconds * number / count:.2f}"
        frame = f"file:{folder}/frame-{number}.jpeg"
        _ffmpeg("-ss", at, *reading, "-frames:v", "1", "-vf", fit, "-update", "1", frame)
    _ffmpeg(*reading, "-vn", "-ac", "1", "-ar", "16000", "-t", "600", f"file:{folder}/sound.wav")
    frames = tuple(sorted(path.name for path in folder.glob("frame-*")))
    sound = "sound.wav" if (folder / "sound.wav").exists() else ""
    if not (frames or sound):
        raise UnusableFile(DAMAGED)
    return Converted(images=frames, sound=sound, summary=f"{len(frames)} frames of {seconds:.0f} s")


def _ffmpeg(*arguments: str) -> str:
    command = ["ffmpeg", "-nostdin", "-hide_banner", "-y", *arguments]
    return subprocess.run(command, capture_output=True, check=False).stderr.decode(errors="replace")


def _written(folder: Path, content: str, summary: str = "") -> Converted:
    (folder / "text.txt").write_bytes(content.encode(errors="replace"))
    return Converted(text="text.txt", summary=summary)


def convert(source: Path, folder: Path) -> Converted:
    with source.open("rb") as file:
        found = format_of(file.read(1024))
    readers = {"image": image, "pdf": pdf, "office": office, "video": video, "text": text}
    try:
        return readers[found.kind](source, folder, found)
    except UnusableFile as error:
        return Converted(problem=str(error))
    except MemoryError:
        return Converted(problem="takes too much memory to open. Send a smaller one.")
    except Exception as error:  # Each library has errors of its own, and more for damaged files.
        full = isinstance(error, OSError) and error.errno == errno.ENOSPC
        return Converted(problem="cannot be stored: the disk is full." if full else DAMAGED)


if __name__ == "__main__":
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    sys.stdout.buffer.write(msgspec.json.encode(convert(*map(Path, sys.argv[1:]))))
