"""The limit on output, as each client dialect writes it."""

from collections.abc import Container, Mapping
from typing import Any

import msgspec

from crabllm.dialects import Dialect
from crabllm.dialects.effort import BUDGETS
from crabllm.dialects.request_body import RequestBody
from crabllm.errors import invalid

FIELDS: Mapping[Dialect, tuple[str, ...]] = {
    "chat": ("max_tokens", "max_completion_tokens"),
    "messages": ("max_tokens",),
    "responses": ("max_output_tokens",),
}
MAX_TOKENS = 10**9
MAX_CHOICES = 1000


def limit_in(body: RequestBody, dialect: Dialect) -> int | None:
    """The higher one, if the request has two. The dialect's checks have seen that it is a count."""
    asked = 0
    for name in FIELDS[dialect]:
        if name in body.fields and (given := body.get(name) or 0) > asked:
            asked = given
    return MAX_TOKENS if asked > MAX_TOKENS else asked or None


def choices_in(body: RequestBody) -> int:
    choices = body.get("n")
    if choices is None:
        return 1
    if type(choices) is not int or not 1 <= choices <= MAX_CHOICES:
        raise invalid("n", f"must be a whole number from 1 to {MAX_CHOICES}.")
    return choices


def limited(body: RequestBody, dialect: Dialect, limit: int) -> RequestBody:
    names = [name for name in FIELDS[dialect] if name in body.fields] or FIELDS[dialect][:1]
    changes: dict[str, Any] = {name: min(body.get(name) or limit, limit) for name in names}
    removed: tuple[str, ...] = ()
    # Claude refuses a budget for thinking that is not below the limit.
    match body.get("thinking") if dialect == "messages" else None:
        case {"budget_tokens": int(budget), **rest} if budget >= limit > BUDGETS["minimal"]:
            changes["thinking"] = rest | {"budget_tokens": max(limit // 2, BUDGETS["minimal"])}
        case {"budget_tokens": int(budget)} if budget >= limit:
            removed = "thinking", "context_management"  # The second needs thinking on.
    return with_fields(body, changes, removed)


def with_fields(
    body: RequestBody, changes: Mapping[str, Any], removed: Container[str] = ()
) -> RequestBody:
    """A copy with other values at its top level."""
    kept = {name: value for name, value in body.fields.items() if name not in removed}
    return RequestBody(msgspec.json.encode({**kept, **changes}), {})
