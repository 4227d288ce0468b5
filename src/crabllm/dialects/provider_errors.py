"""Classify a provider's error, once, by its status and type before its wording."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from crabllm.errors import Fault, GatewayError

MAX_MESSAGE_CHARS = 600
OVERFLOW = re.compile(
    r"context[ _](length|window|size)|prompt (is )?too long|input is too long"
    r"|input tokens? (count .* )?exceed|maximum prompt length|too large for model"
    r"|exceeds? (the )?context limit|exceeded model token limit|range of input length"
    r"|(prompt|input|messages?)( length| tokens)? (exceeds?|is longer than) (the )?(model's )?max"
    r"|longer than the (maximum model|model's context) length|reduce the length of the messages"
    r"|too many (input |prompt )tokens|`inputs` (must have less than|tokens \+)"
    r"|(prompt|input) (length|token count)[^.]{0,30} exceeds|exceed max message tokens"
    r"|tokens in the prompt cannot exceed|at most \d+ (input|prompt) tokens"
    r"|when context the overflows|input (\(\d+ tokens\) )?is too large to process"
    r"|上下文长度|(prompt|输入) ?(超长|过长)",
    re.IGNORECASE,
)
BAD_KEY = re.compile(r"api key not valid|incorrect api key|invalid api key", re.IGNORECASE)
UNKNOWN_MODEL = re.compile(
    r"model_not_found|model identifier is invalid|model not exist|invalid model|not a valid model"
    r"|model_not_available|model_decommissioned|reached its end of life|non-serverless model",
    re.IGNORECASE,
)
NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance is too low|credit_balance_exhausted"
    r"|you have reached your specified|spend_limit_(reached|exceeded)"
    r"|organization_usage_limit_exceeded",
    re.IGNORECASE,
)
# Groq checks the model's tool calls, and reports a malformed one as if the request were bad.
MALFORMED_CALL = re.compile(r"\btool_use_failed\b")
# These come as 403, though the key is good.
FORBIDDEN_REQUEST = re.compile(r"not allow prompt caching|requires moderation", re.IGNORECASE)
# Waiting cannot help a request that is larger than the whole allowance for a minute.
OVER_ALLOWANCE = re.compile(r"request too large for", re.IGNORECASE)
DELAY = re.compile(rb'(?:"retryDelay":\s*"|try again in )(\d{1,6}(?:\.\d{1,9})?)(ms|s)\b')
STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "server_is_overloaded": 503,
    "validationException": 400,
    "throttlingException": 429,
    "serviceUnavailableException": 503,
}


def http_error(status: int, headers: Mapping[str, str], body: bytes) -> GatewayError:
    try:
        payload = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        payload = re.sub(r"<[^>]{0,500}>", " ", body[:4000].decode(errors="replace"))
    message, codes = _read(payload)
    fault = _classify(status, f"{codes} {message}")
    return GatewayError(
        fault,
        message or f"HTTP {status}",
        status=status,
        retry_after=_retry_after(headers) or _stated_delay(status, body),
        code=_label(payload, "code"),
        param=_label(payload, "param"),
    )


def stream_error(error: Any) -> GatewayError:
    """An error object that arrived after HTTP 200."""
    message, codes = _read(error)
    fields = error if isinstance(error, dict) else {}
    stated = (fields.get("status_code"), fields.get("code"))
    status = next(
        (code for code in stated if isinstance(code, int) and 400 <= code < 600),
        STATUS_OF_TYPE.get(str(fields.get("code")))
        or STATUS_OF_TYPE.get(str(fields.get("type")), 502),
    )
    fault = _classify(status, f"{codes} {message}")
    message = message or "the stream reported an error"
    return GatewayError(fault, message, status=status, code=_label({"error": error}, "code"))


def _classify(status: int, words: str) -> Fault:
    if status < 400:  # A redirect, which is never followed.
        return Fault.UNREACHABLE
    if status == 402 or (status < 500 and NO_CREDIT.search(words)):
        return Fault.QUOTA
    if status in (401, 403):
        return Fault.BAD_REQUEST if FORBIDDEN_REQUEST.search(words) else Fault.AUTH
    if status == 429:
        return Fault.OVERFLOW if OVER_ALLOWANCE.search(words) else Fault.RATE_LIMIT
    if status in (498, 503, 529):  # 498 is Groq's.
        return Fault.OVERLOADED
    if status in (408, 504):
        return Fault.TIMEOUT
    if status >= 500 or status == 424:  # Bedrock's, for a model that failed.
        return Fault.TRANSIENT
    if MALFORMED_CALL.search(words):
        return Fault.TRANSIENT
    if status == 413 or OVERFLOW.search(words):
        return Fault.OVERFLOW
    if status in (404, 410) or UNKNOWN_MODEL.search(words):
        return Fault.UNKNOWN_MODEL
    return Fault.AUTH if BAD_KEY.search(words) else Fault.BAD_REQUEST


def _read(payload: Any) -> tuple[str, str]:
    """The message on one line, and the machine-readable codes beside it."""
    codes = []
    while isinstance(payload, dict | list) and payload:
        if isinstance(payload, list):
            payload = payload[0]
            continue
        codes += [str(payload[name]) for name in ("type", "code") if payload.get(name)]
        details = payload.get("details")
        if isinstance(details, dict) and details.get("error_code"):
            codes.append(str(details["error_code"]))
        inner = (payload.get(name) for name in ("error", "message", "Message", "detail", "msg"))
        # OpenRouter says only "Provider returned error", and keeps the cause beside it.
        metadata = payload.get("metadata")
        cause = metadata.get("raw") if isinstance(metadata, dict) else None
        payload = cause or next(filter(None, inner), "")
    return " ".join(str(payload or "").split())[:MAX_MESSAGE_CHARS], " ".join(codes)


def _label(payload: Any, name: str) -> str | None:
    error = payload.get("error") if isinstance(payload, dict) else None
    value = error.get(name) if isinstance(error, dict) else None
    return value if isinstance(value, str) and re.fullmatch(r"[\w.\[\]]{1,100}", value) else None


def _stated_delay(status: int, body: bytes) -> float | None:
    """Gemini puts its hint in the body's details, and OpenAI and Groq in their wording."""
    found = DELAY.search(body) if status in (429, 503) else None
    if found is None:
        return None
    delay = float(found[1])
    return delay / 1000 if found[2] == b"ms" else delay


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / scale
        except ValueError:
            continue
        if math.isfinite(seconds) and seconds > 0:
            return seconds
    from email.utils import parsedate_to_datetime

    try:
        then, now = (parsedate_to_datetime(headers[name]) for name in ("retry-after", "date"))
        return max((then - now).total_seconds(), 0)
    except (KeyError, ValueError, TypeError):
        return None
