"""An error as each client's SDK expects it."""

from typing import Any

from crabllm.errors import Fault, GatewayError

STATUSES = {
    Fault.AUTH: 401,
    Fault.QUOTA: 402,
    Fault.UNKNOWN_MODEL: 404,
    Fault.BAD_REQUEST: 400,
    Fault.OVERFLOW: 400,
    Fault.RATE_LIMIT: 429,
    Fault.OVERLOADED: 503,
    Fault.TIMEOUT: 504,
}
# The statuses of a provider's that say the same as ours, only more exactly.
PASSED_THROUGH_STATUSES = {
    Fault.AUTH: (403,),
    Fault.QUOTA: (400, 429),
    Fault.BAD_REQUEST: range(400, 500),
    Fault.OVERFLOW: (413,),
    Fault.OVERLOADED: (529,),
    Fault.TRANSIENT: range(500, 600),
}
TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}
CODES = {
    Fault.OVERFLOW: "context_length_exceeded",
    Fault.UNKNOWN_MODEL: "model_not_found",
    Fault.RATE_LIMIT: "rate_limit_exceeded",
    Fault.QUOTA: "insufficient_quota",
}


def status_of(error: GatewayError) -> int:
    if error.status and error.status in PASSED_THROUGH_STATUSES.get(error.fault, ()):
        return error.status
    return STATUSES.get(error.fault, 502)


def openai_error_body(error: GatewayError) -> dict[str, Any]:
    status = status_of(error)
    kind = "server_error" if status >= 500 else TYPES.get(status, "invalid_request_error")
    code = CODES.get(error.fault, error.code)
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": code}}


def anthropic_error_body(error: GatewayError) -> dict[str, Any]:
    status, message = status_of(error), error.message
    kind = TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    if error.fault is Fault.OVERFLOW and "prompt is too long" not in message:
        message = f"prompt is too long: {message}"  # The words on which Claude Code compacts.
    return {"type": "error", "error": {"type": kind, "message": message}}
