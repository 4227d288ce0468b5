"""Log in by QR code."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from crabtalk.channels.adapter import Unreachable, Unusable
from crabtalk.channels.web import PlatformClient
from crabtalk.channels.wechat.api import Reply, call

MAX_CODES = 3
LOGIN_TIMEOUT_S = 600
POLL_INTERVAL_S = 1.0


async def scan(
    web: PlatformClient, base: str, show: Callable[[str], None], ask: Callable[[str], str]
) -> Reply:
    """The reply that holds the token."""
    async with asyncio.timeout(LOGIN_TIMEOUT_S):
        for _ in range(MAX_CODES):
            code = await call(web, base, "get_bot_qrcode?bot_type=3", json={"local_token_list": []})
            show(code.qrcode_img_content)
            if confirmed := await _outcome(web, base, code.qrcode, ask):
                return confirmed
    raise Unusable("The code was not confirmed in time. Run `crabtalk wechat start` again.")


async def _outcome(
    web: PlatformClient, base: str, code: str, ask: Callable[[str], str]
) -> Reply | None:
    query = {"qrcode": code}
    while True:
        reply = Reply()
        with suppress(Unreachable, TimeoutError):
            reply = await call(web, base, "get_qrcode_status", params=query)
        match reply.status:
            case "confirmed" if reply.bot_token:
                return reply
            case "expired" | "verify_code_blocked":
                return None
            case "binded_redirect":
                raise Unusable("That account has a bot already. Unlink it in WeChat, and retry.")
            case "scaned_but_redirect" if reply.redirect_host:
                host = reply.redirect_host
                base = host if "://" in host else f"https://{host}"
            case "need_verifycode":
                query["verify_code"] = ask("The number that WeChat shows").strip()
        await asyncio.sleep(POLL_INTERVAL_S)
