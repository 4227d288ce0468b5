"""Large downloads that resume, are checked, and appear whole or not at all."""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from crabllm.providers.local.child_process import child_process, error_line
from crabllm.transport.tls import shared_tls_context

# A mirror may fetch the whole file before it sends the first byte.
TIMEOUT = aiohttp.ClientTimeout(connect=30, sock_read=300)
MAX_STALLED_ATTEMPTS = 3
"""How many tries in a row may add nothing before a download is given up."""
RETRY_DELAY_S = 1.0
MAX_LISTING_BYTES = 8 << 20
SPARE_BYTES = 200 << 20
SET_TOKEN = " For a gated or private model, set HF_TOKEN to a Hugging Face token."
CHECK_TOKEN = " Check that HF_TOKEN is valid, and that its account has been given the model."

T = TypeVar("T")
ProgressCallback = Callable[[str, int, int | None], None]
"""Hears what is being done, how many bytes of it are done, and of how many, if that is known."""


class FetchError(Exception):
    """A model or its server could not be had. The message names the cause and the mend."""


class Unavailable(FetchError):
    """This model or file cannot be fetched here, though another might."""


@dataclass(frozen=True)
class RemoteFile:
    """A file to download, with its size and checksum."""

    url: str
    name: str
    size: int
    digest: str
    """SHA-256 in hex or, if 40 digits long, the file's object id in git."""


def hub() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def size_text(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def require_disk_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if free < needed + SPARE_BYTES:
        raise Unavailable(
            f"{folder} needs {size_text(needed + SPARE_BYTES)} of disk space and has "
            f"{size_text(free)}. Free some, or set CRABTALK_HOME to a folder on a larger disk."
        )


@asynccontextmanager
async def locked(folder: Path, report: ProgressCallback) -> AsyncIterator[None]:
    """Make `folder`, and wait until no other process is working in it."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                report("Waiting for another download to finish", 0, None)
                await asyncio.sleep(0.1)
        yield
    finally:
        os.close(descriptor)


async def run_checked(command: Sequence[str | Path], otherwise: str) -> None:
    """Run a program that unpacks, converts or checks what was fetched."""
    with tempfile.TemporaryFile() as output:
        async with child_process(command, output) as child:
            if await child.wait():
                raise FetchError(f"{otherwise}: {error_line(output)}.")


async def fetch_json(url: str, shape: type[T], accept: str = "application/json") -> T:
    """A small JSON document."""
    body = bytearray()
    try:
        async with _get(url, {"accept": accept}) as response:
            while len(body) < MAX_LISTING_BYTES and (piece := await response.content.readany()):
                body += piece
        return msgspec.json.decode(body, type=shape)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise FetchError(
            f"{_describe_error(url, error)}. Check the network and try again."
        ) from None
    except ValueError:
        raise FetchError(f"{url} did not give the expected list. Is a proxy in the way?") from None


def downloaded_bytes(remote: RemoteFile, folder: Path) -> int:
    paths = (folder / remote.name, folder / f"{remote.name}.part")
    return next((path.stat().st_size for path in paths if path.exists()), 0)


async def download(remote: RemoteFile, folder: Path, progress: Callable[[int], None]) -> Path:
    """Fetch into `folder`, which the caller has locked, going on from any earlier attempt."""
    whole, part = folder / remote.name, folder / f"{remote.name}.part"
    if whole.exists():
        whole.replace(part)  # Checked again, since the remote file may have changed.
    resumed = downloaded_bytes(remote, folder) > 0
    part.touch()
    failures = 0
    while (had := part.stat().st_size) < remote.size:
        try:
            await _append(remote, part, progress)
            problem = f"{URL(remote.url).host} sent too little"
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = _describe_error(remote.url, error)
        failures = 0 if part.stat().st_size > had else failures + 1
        if failures == MAX_STALLED_ATTEMPTS:
            raise FetchError(f"{problem}. Run this again to go on where the download stopped.")
        await asyncio.sleep(RETRY_DELAY_S * failures)
    progress(remote.size)
    if await _digest(part, remote) == remote.digest:
        return part.replace(whole)
    part.unlink()
    if resumed:
        return await download(remote, folder, progress)
    raise FetchError(f"{remote.name} arrived damaged (wrong checksum) and was deleted. Try again.")


async def _append(remote: RemoteFile, part: Path, progress: Callable[[int], None]) -> None:
    done = part.stat().st_size
    headers = {"accept-encoding": "identity"} | ({"range": f"bytes={done}-"} if done else {})
    async with _get(remote.url, headers) as response:
        resent = 0 if response.status == 206 else done  # A server may ignore the range.
        with part.open("ab") as file:
            while done < remote.size and (piece := await response.content.readany()):
                fresh, resent = piece[resent:][: remote.size - done], max(resent - len(piece), 0)
                done += file.write(fresh)
                progress(done)


async def _digest(path: Path, remote: RemoteFile) -> str:
    in_git = len(remote.digest) == 40
    digest = hashlib.sha1(b"blob %d\0" % remote.size) if in_git else hashlib.sha256()
    with path.open("rb") as file:
        # Piece by piece, so that Ctrl+C does not wait for gigabytes to be hashed.
        while piece := await asyncio.to_thread(file.read, 16 << 20):
            await asyncio.to_thread(digest.update, piece)
        await asyncio.to_thread(os.fsync, file.fileno())
    return digest.hexdigest()


@asynccontextmanager
async def _get(url: str, headers: dict[str, str]) -> AsyncIterator[aiohttp.ClientResponse]:
    is_hub = url.startswith(f"{hub()}/")
    token = _hub_token() if is_hub else ""
    if token:  # aiohttp drops this header at a redirect to another origin.
        headers = {**headers, "authorization": f"Bearer {token}"}
    connector = aiohttp.TCPConnector(ssl=shared_tls_context())
    async with (
        aiohttp.ClientSession(connector=connector, timeout=TIMEOUT, trust_env=True) as session,
        session.get(url, headers=headers) as response,
    ):
        host, status = response.url.host, response.status
        if status in (401, 403, 404, 410, 451):
            problem = f"{host} does not serve it (HTTP {status})"
            advice = ""
            if is_hub and status in (401, 403):
                advice = CHECK_TOKEN if token else SET_TOKEN
            raise Unavailable(f"{problem}: the name is wrong, or it is not public.{advice}")
        if status == 429 and is_hub:
            advice = "" if token else ", or set HF_TOKEN to a Hugging Face token"
            raise FetchError(
                f"{host} is limiting downloads (HTTP 429). Try again in five minutes{advice}."
            )
        response.raise_for_status()
        yield response


def _hub_token() -> str:
    token = os.environ.get("HF_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]{0,4096}", token):
        raise FetchError("HF_TOKEN holds a character that no token has. Set it again.")
    return token


def _describe_error(url: str, error: Exception) -> str:
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return f"{url} is not a web address"
    host = URL(url).host
    match error:
        case aiohttp.ClientResponseError():
            return f"{host} answered HTTP {error.status}"
        case aiohttp.ClientSSLError():
            return f"The TLS certificate of {host} was refused (SSL_CERT_FILE names those to trust)"
        case aiohttp.ClientConnectorError():
            return f"Cannot reach {host}"
        case _:
            return f"The connection to {host} broke"
