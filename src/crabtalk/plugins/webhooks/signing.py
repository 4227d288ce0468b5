"""Signatures as in the Standard Webhooks specification, and as GitHub makes them."""

import base64
import hashlib
import hmac
import re
from collections.abc import Mapping
from contextlib import suppress

TOLERANCE_S = 300


def signed_headers(secret: str, name: str, body: bytes, now: float) -> dict[str, str]:
    stamp = str(int(now))
    signature = _signature(secret, name, stamp, body)
    return {"webhook-id": name, "webhook-timestamp": stamp, "webhook-signature": signature}


def verified_delivery_id(secret: str, headers: Mapping[str, str], body: bytes, now: float) -> str:
    """What tells this delivery from any other. Empty unless it is rightly signed, and fresh."""
    if given := headers.get("x-hub-signature-256"):
        right = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        if not _same(given, f"sha256={right}"):
            return ""
        # GitHub signs neither its delivery id nor a time, so only the body can tell a replay.
        return hashlib.sha256(body).hexdigest()
    name = headers.get("webhook-id", "")
    stamp = headers.get("webhook-timestamp", "")
    if not (name and re.fullmatch("[0-9]{1,12}", stamp)):
        return ""
    right = _signature(secret, name, stamp, body)
    signed = any(_same(each, right) for each in headers.get("webhook-signature", "").split())
    fresh = abs(now - int(stamp)) <= TOLERANCE_S
    return hashlib.sha256(name.encode()).hexdigest() if signed and fresh else ""


def _signature(secret: str, name: str, stamp: str, body: bytes) -> str:
    key = secret.encode()
    if secret.startswith("whsec_"):
        with suppress(ValueError):
            key = base64.b64decode(secret.removeprefix("whsec_") + "==") or key
    digest = hmac.digest(key, f"{name}.{stamp}.".encode() + body, hashlib.sha256)
    return f"v1,{base64.b64encode(digest).decode()}"


def _same(given: str, right: str) -> bool:
    return hmac.compare_digest(given.encode(), right.encode())
