"""Files lie on WeChat's CDN, each under an AES-128-ECB key of its own."""

import asyncio
import base64
import hashlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import msgspec
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7
from yarl import URL

from crabtalk.channels.adapter import Rejected, Unreachable
from crabtalk.channels.web import PlatformClient
from crabtalk.channels.wechat.api import FILE, IMAGE, Content, Media, Reply

PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


async def download(web: PlatformClient, cdn: str, handle: str) -> AsyncIterator[bytes]:
    content = msgspec.json.decode(handle, type=Content)
    media = content.media or Media()
    query = {"encrypted_query_param": media.encrypt_query_param}
    chunks = web.stream(media.full_url or URL(cdn) / "download" % query)
    try:
        key = content.aeskey.encode() or base64.b64decode(media.aes_key)
        if not key:
            async for chunk in chunks:
                yield chunk
            return
        cipher = _cipher(bytes.fromhex(key.decode()) if len(key) == 32 else key).decryptor()
        padding = PKCS7(128).unpadder()
        async for chunk in chunks:
            yield padding.update(cipher.update(chunk))
        yield padding.update(cipher.finalize()) + padding.finalize()
    except ValueError:
        raise Rejected("it cannot be decrypted") from None


async def upload(
    web: PlatformClient, cdn: str, path: Path, ask_where: Callable[..., Awaitable[Reply]]
) -> dict[str, Any]:
    """The item that sends it."""
    data = await asyncio.to_thread(path.read_bytes)
    key = os.urandom(16)
    name = os.urandom(16).hex()
    padding = PKCS7(128).padder()
    cipher = _cipher(key).encryptor()
    encrypted = cipher.update(padding.update(data) + padding.finalize()) + cipher.finalize()
    is_picture = path.suffix.lower() in PICTURES
    place = await ask_where(
        filekey=name,
        media_type=1 if is_picture else 3,  # Not the numbers of the items.
        rawsize=len(data),
        rawfilemd5=hashlib.md5(data, usedforsecurity=False).hexdigest(),
        filesize=len(encrypted),
        no_need_thumb=True,
        aeskey=key.hex(),
    )
    query = {"encrypted_query_param": place.upload_param, "filekey": name}
    url = place.upload_full_url or URL(cdn) / "upload" % query
    async with web.request("POST", url, data=encrypted) as reply:
        stored = reply.headers.get("x-encrypted-param")
        if not stored:
            raise Unreachable("WeChat did not say where the file is")
    written_key = base64.b64encode(key.hex().encode()).decode()
    media = {"encrypt_query_param": stored, "aes_key": written_key, "encrypt_type": 1}
    if is_picture:
        return {"type": IMAGE, "image_item": {"media": media, "mid_size": len(encrypted)}}
    file = {"media": media, "file_name": path.name, "len": str(len(data))}
    return {"type": FILE, "file_item": file}


def _cipher(key: bytes) -> Cipher[modes.ECB]:
    return Cipher(algorithms.AES(key), modes.ECB())
