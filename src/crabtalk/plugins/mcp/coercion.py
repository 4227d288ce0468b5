"""Correct a model's predictable slips in a call's arguments, by the server's JSON schema."""

from contextlib import suppress
from typing import Any

import msgspec

MAX_DEPTH = 20
TYPE_NAMES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


def coerced(arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """A value that the schema takes as it is, or says nothing of, is never changed."""
    return dict(_coerced(arguments, schema, schema, MAX_DEPTH))


def _coerced(value: Any, schema: Any, root: dict[str, Any], depth: int) -> Any:
    choices = _choices(schema, root, min(depth, 4))
    if not depth or not choices:
        return value
    wanted = {name for choice in choices for name in _types(choice)}
    if all(map(_types, choices)) and not _fits(value, wanted) and schema is not root:
        value = _converted(value, wanted)
    if isinstance(value, list):
        items = [choice["items"] for choice in choices if "items" in choice]
        return [_coerced(item, {"anyOf": items}, root, depth - 1) for item in value]
    if isinstance(value, dict):
        tables = [c["properties"] for c in choices if isinstance(c.get("properties"), dict)]
        required = [name for choice in choices for name in _listed(choice.get("required"))]
        mended = {}
        for name, item in value.items():
            own = {"anyOf": [table[name] for table in tables if name in table]}
            item = _coerced(item, own, root, depth - 1)
            if name in required or not _is_left_empty(item, _choices(own, root, 4)):
                mended[name] = item
        return mended
    return value


def _choices(schema: Any, root: dict[str, Any], depth: int) -> list[dict[str, Any]]:
    """The plain schemas behind references and unions. An empty one takes anything."""
    if not isinstance(schema, dict) or depth <= 0:
        return [{}]
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for part in reference.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        return _choices(target, root, depth - 1)
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in _listed(schema.get(key))]
    own = [schema] if "type" in schema or "properties" in schema or not parts else []
    return own + [choice for part in parts[:20] for choice in _choices(part, root, depth - 1)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _types(schema: dict[str, Any]) -> list[str]:
    written = schema.get("type")
    names = [written] if isinstance(written, str) else list(map(str, _listed(written)))
    return names or [TYPE_NAMES[type(value)] for value in _listed(schema.get("enum"))]


def _fits(value: Any, wanted: set[str]) -> bool:
    name = TYPE_NAMES[type(value)]
    return name in wanted or (name == "integer" and "number" in wanted)


def _converted(value: Any, wanted: set[str]) -> Any:
    if isinstance(value, str):
        text = value.strip()
        with suppress(msgspec.DecodeError, RecursionError):
            read = msgspec.json.decode(text.lower() if text in ("True", "False") else text)
            if _fits(read, wanted):
                return read
    if isinstance(value, float) and value.is_integer() and "integer" in wanted:
        return int(value)
    if isinstance(value, int | float) and "string" in wanted:
        return msgspec.json.encode(value).decode()
    return [value] if "array" in wanted and value not in (None, "") else value


def _is_left_empty(value: Any, choices: list[dict[str, Any]]) -> bool:
    """Whether it is a null or an empty text that its schema would refuse."""
    wanted = {name for choice in choices for name in _types(choice)}
    return value in (None, "") and all(map(_types, choices)) and not _fits(value, wanted)
