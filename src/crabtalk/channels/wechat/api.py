"""iLink's requests and replies. A field that is absent is zero or empty."""

import base64
import secrets
from typing import Any

from msgspec import Struct

from crabtalk import __version__
from crabtalk.channels.adapter import AwaitingUser, Rejected, Unusable
from crabtalk.channels.web import PlatformClient, Unauthorized

TEXT = 1
IMAGE = 2
FILE = 4
STALE_TOKEN = -14
SPENT_CONTEXT = -2
BASE_INFO = {"channel_version": "2.4.6", "bot_agent": f"crabtalk/{__version__}"}
CLIENT_VERSION = str(2 << 16 | 4 << 8 | 6)


class LoggedOut(Unusable):
    """WeChat has ended the log-in, so the QR code must be scanned again."""

    def __init__(self) -> None:
        super().__init__("WeChat has ended the log-in. Run `crabtalk wechat start` to scan again.")


class Media(Struct):
    """Where an encrypted file is on WeChat's CDN, and its key."""

    full_url: str = ""
    encrypt_query_param: str = ""
    aes_key: str = ""


class Content(Struct):
    """The text or the file in an item."""

    text: str = ""
    media: Media | None = None
    aeskey: str = ""
    file_name: str = ""


class Quotation(Struct):
    """The message that an item quotes."""

    title: str = ""
    message_item: "Item | None" = None


class Item(Struct):
    """One part of a message. Only the field for its kind is set."""

    text_item: Content | None = None
    image_item: Content | None = None
    voice_item: Content | None = None
    file_item: Content | None = None
    video_item: Content | None = None
    ref_msg: Quotation | None = None


class Message(Struct):
    """An incoming message."""

    from_user_id: str = ""
    group_id: str = ""
    message_type: int = 0
    message_id: int | str = 0
    seq: int | str = 0
    create_time_ms: int | str = 0
    context_token: str = ""
    item_list: list[Item] = []


class Reply(Struct):
    """The response to any iLink request. Each request sets only some of the fields."""

    ret: int = 0
    errcode: int = 0
    errmsg: str = ""
    msgs: list[Any] | None = None
    """Read one by one, so that an odd one does not block the rest."""
    get_updates_buf: str = ""
    context_token: str = ""
    typing_ticket: str = ""
    upload_full_url: str = ""
    upload_param: str = ""
    qrcode: str = ""
    qrcode_img_content: str = ""
    status: str = ""
    redirect_host: str = ""
    bot_token: str = ""
    baseurl: str = ""
    ilink_user_id: str = ""


async def call(web: PlatformClient, base: str, path: str, token: str = "", **options: Any) -> Reply:
    headers = {
        "AuthorizationType": "ilink_bot_token",
        "X-WECHAT-UIN": base64.b64encode(str(secrets.randbits(32)).encode()).decode(),
        "iLink-App-Id": "bot",
        "iLink-App-ClientVersion": CLIENT_VERSION,
    }
    if token:
        headers["Authorization"] = f"Bearer {token}"
    method = "POST" if "json" in options else "GET"
    url = f"{base.rstrip('/')}/ilink/bot/{path}"
    try:
        reply = await web.json(Reply, method, url, headers=headers, **options)
    except Unauthorized:
        raise LoggedOut from None
    codes = {reply.ret, reply.errcode} - {0}  # Failures come with HTTP 200.
    if STALE_TOKEN in codes:
        raise LoggedOut
    if SPENT_CONTEXT in codes:
        raise AwaitingUser("WeChat takes no more replies to the last message")
    if codes:
        raise Rejected(f"WeChat answered {min(codes)} {reply.errmsg[:200]}".strip())
    return reply
