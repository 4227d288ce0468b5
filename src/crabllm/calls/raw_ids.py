"""Refuses a provider's own id where it could name something that belongs to another key."""

import json
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any

import msgspec
from msgspec import Struct

from crabllm.calls.sealed_ids import MARK, IdRules, not_found
from crabllm.dialects.request_body import RequestBody, decode_part
from crabllm.errors import Fault, GatewayError

ESCAPED_LETTER = re.compile(rb"\\u00[567]")
"""JSON may spell the name of a field with these."""


class InputItem(Struct):
    """As much of an item of a Responses request as shows whether it is a reference."""

    type: Any = None
    role: Any = None
    id: Any = None


class ContainerUser(Struct):
    """As much of a tool, or of an item of a Responses request, as can name a container."""

    container: Any = None
    container_id: Any = None
    environment: Any = None
    tools: "list[ContainerUser] | None" = None


def refuse_raw_ids(body: RequestBody, rules: IdRules, *, is_responses: bool) -> None:
    _refuse_file_ids(body, rules.uploaded_files)
    if is_responses and rules.seals_responses and not rules.takes_raw_responses:
        _refuse_response_ids(body)


def may_get_container(fields: Mapping[str, msgspec.Raw]) -> bool:
    """Of a Messages request. Several of Anthropic's tools start one, and their types are dated."""
    return "container" in fields or ("tools" in fields and b"_202" in bytes(fields["tools"]))


def refuse_raw_container(body: RequestBody, rules: IdRules) -> None:
    """In a Messages request."""
    if not rules.takes_raw_responses:
        _refuse_unsealed([_id_of(body.get("container"))])


def _refuse_file_ids(body: RequestBody, uploaded: Set[str]) -> None:
    """`uploaded` are the gateway's files. One that went straight to the provider still passes."""
    if not (uploaded and may_have_field(body, b"file_id")):
        return

    def check(fields: list[tuple[str, Any]]) -> None:
        for name, value in fields:
            if name in ("file_id", "file_ids"):
                for file_id in value if isinstance(value, list) else [value]:
                    if isinstance(file_id, str) and file_id in uploaded:
                        raise not_found(file_id)

    try:
        json.loads(body.data, object_pairs_hook=check, parse_int=str)
    except RecursionError:
        raise GatewayError(Fault.BAD_REQUEST, "The body is nested too deeply.") from None


def _refuse_response_ids(body: RequestBody) -> None:
    """The gateway keeps no list of responses, so it cannot tell whose a raw id is."""
    named = [body.get("previous_response_id"), _id_of(body.get("conversation"))]
    items = body.fields.get("input", msgspec.Raw(b"null"))
    if memoryview(items)[0] == ord("[") and may_have_field(body, b'"id"'):
        named += [i.id for i in decode_part(items, list[InputItem], "input") if _is_reference(i)]
    if may_have_field(body, b'"container'):
        for name in ("tools", "input"):
            if name in body.fields and memoryview(body.fields[name])[0] == ord("["):
                named += _containers_in(decode_part(body.fields[name], list[ContainerUser], name))
    _refuse_unsealed(named)


def _containers_in(users: list[ContainerUser]) -> Iterator[Any]:
    for user in users:
        yield from (user.container, user.container_id)
        if isinstance(user.environment, dict):
            yield user.environment.get("container_id")
        yield from _containers_in(user.tools or [])


def _refuse_unsealed(named: list[Any]) -> None:
    for given in named:
        if isinstance(given, str) and given and MARK not in given:
            error = not_found(given)
            error.message += (
                " Use an id that this gateway gave to this key, or ask its admin to set "
                "`raw_response_ids = true`."
            )
            raise error


def _id_of(reference: Any) -> Any:
    """A request gives either the id, or an object that holds it."""
    return reference.get("id") if isinstance(reference, dict) else reference


def _is_reference(item: InputItem) -> bool:
    return item.type == "item_reference" or (item.type is None and item.role is None)


def may_have_field(body: RequestBody, name: bytes) -> bool:
    """Far quicker than decoding, which few requests then need."""
    return body.holds(name) or (body.holds(b"\\u00") and bool(ESCAPED_LETTER.search(body.data)))
