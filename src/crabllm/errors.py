"""The gateway's exceptions, and the kinds of failure that decide whether to retry."""

from enum import StrEnum


class ConfigError(Exception):
    """A setting is wrong. The message names where, and the mend."""


class Fault(StrEnum):
    """The kind of a failure, which decides whether a call is retried."""

    AUTH = "auth"
    QUOTA = "quota"
    UNKNOWN_MODEL = "unknown_model"
    BAD_REQUEST = "bad_request"
    OVERFLOW = "overflow"
    RATE_LIMIT = "rate_limit"
    OVERLOADED = "overloaded"
    TRANSIENT = "transient"
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"
    BROKEN_STREAM = "broken_stream"
    BUDGET = "budget"

    @property
    def retryable(self) -> bool:
        """Whether the same request to the same provider could succeed later."""
        final = (Fault.AUTH, Fault.QUOTA, Fault.UNKNOWN_MODEL, Fault.BUDGET)
        return not self.in_request and self not in final

    @property
    def in_request(self) -> bool:
        """Whether the request itself is at fault, so that no provider is to blame."""
        return self in (Fault.BAD_REQUEST, Fault.OVERFLOW)


class GatewayError(Exception):
    """A model call failed. `str()` gives one line for a person to read."""

    def __init__(
        self,
        fault: Fault,
        message: str,
        *,
        status: int | None = None,
        retry_after: float | None = None,
        code: str | None = None,
        param: str | None = None,
        cap: str | None = None,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.message = message
        self.status = status
        self.retry_after = retry_after
        self.code = code
        self.param = param
        """The field of the request that is at fault, where that is known."""
        self.cap = cap
        """The name of the `Cap` that refused the call, if one did."""
        self.provider: str | None = None

    def __str__(self) -> str:
        return self.message


class Unsupported(GatewayError):
    """The request is sound, but this provider cannot be asked it. Another might."""

    def __init__(self, message: str, *, param: str | None = None) -> None:
        super().__init__(Fault.BAD_REQUEST, message, param=param)


class NoIdentity(GatewayError):
    """A cloud's library gave a provider no credentials. The message has the mend."""

    def __init__(self, message: str) -> None:
        super().__init__(Fault.AUTH, message)


class StorageDown(GatewayError):
    """The gateway's own storage cannot be used just now."""

    def __init__(self, message: str) -> None:
        super().__init__(Fault.OVERLOADED, message, retry_after=1, code="storage_unavailable")


class StorageBroken(StorageDown):
    """The storage cannot be used until a person mends it, so nobody should wait for it."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.fault, self.status, self.retry_after = Fault.TRANSIENT, 500, None


def invalid(field: str, problem: str) -> GatewayError:
    return GatewayError(Fault.BAD_REQUEST, f"`{field}` {problem}", param=field)


def drop_tracebacks(error: BaseException | None) -> None:
    """Let go of the frames that a handled error, and those that led to it, passed through.

    A frame that keeps its error in a variable makes a cycle, and the cycle holds the request's
    body. The garbage collector counts objects, not bytes, so gigabytes of them could pile up.
    """
    while error is not None:
        error.__traceback__ = None
        error = error.__context__
