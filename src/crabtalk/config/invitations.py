"""One-time codes: to become a channel's owner, and to open a Telegram group.

Whichever process is asked makes one, and the channel redeems it.
"""

import base64
import io
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from crabtalk.config.atomic import replace_file
from crabtalk.config.home import Home

LIFETIME_S = 3600
COWORK = "cowork"
ADMIN_RIGHTS = "invite_users+delete_messages+pin_messages+manage_chat"
NO_TELEGRAM = "Telegram is not set up. Run `crabtalk telegram start` first."
COWORK_ADVICE = (
    "Open this link as the bot's owner and choose a group. Everybody in it can then talk to the "
    "agent there. The link works once, for an hour."
)


def invite(home: Home, purpose: str) -> str:
    """`purpose` is a channel's name, or `COWORK`."""
    for old in _folder(home).glob("*"):
        with suppress(FileNotFoundError):
            if _expired(old):
                old.unlink()
    code = base64.b32encode(os.urandom(10)).decode()[:10]
    replace_file(_folder(home) / f"{purpose}-{code}", b"", 0o600)
    return code


def redeem(home: Home, purpose: str, code: str) -> bool:
    code = code.upper()
    if not re.fullmatch("[A-Z2-7]{10}", code):
        return False
    path = _folder(home) / f"{purpose}-{code}"
    try:
        valid = not _expired(path)
        path.unlink()
    except FileNotFoundError:
        return False
    return valid


def bot_name_file(home: Home) -> Path:
    """Written by the Telegram channel when it connects."""
    return home.channels / "telegram.name"


def cowork_link(home: Home) -> str:
    """Empty if Telegram has never been connected."""
    if not bot_name_file(home).exists():
        return ""
    bot = bot_name_file(home).read_text()
    code = invite(home, COWORK)
    return f"https://t.me/{bot}?startgroup={COWORK}_{code}&admin={ADMIN_RIGHTS}"


def qr_picture(home: Home, text: str) -> Path:
    import segno

    path = _folder(home) / f"qr-{os.urandom(4).hex()}.png"
    segno.make_qr(text).save(str(path), scale=8)
    return path


def qr_text(text: str) -> str:
    """For a terminal with a dark background."""
    import segno

    drawn = io.StringIO()
    segno.make_qr(text).terminal(drawn, compact=True)
    return drawn.getvalue()


def _folder(home: Home) -> Path:
    return home.channels / "invitations"


def _expired(path: Path) -> bool:
    return time.time() - path.stat().st_mtime > LIFETIME_S
