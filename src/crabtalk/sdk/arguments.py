"""Describe a tool's arguments to a model, and read what the model wrote."""

from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, inspect

S = TypeVar("S", bound=Struct)


def schema_of(arguments: type[Struct]) -> dict[str, Any]:
    """A small JSON schema with no references, which is the form that every provider accepts."""
    return _schema(_described(arguments))


@cache
def _described(arguments: type[Struct]) -> inspect.Type:
    return inspect.type_info(arguments)


def _schema(kind: inspect.Type) -> dict[str, Any]:
    match kind:
        case inspect.Metadata():
            return _schema(kind.type) | (kind.extra_json_schema or {})
        case inspect.UnionType():
            return _schema(kind.types[0])
        case inspect.StructType():
            properties = {field.name: _schema(field.type) for field in kind.fields}
            required = [field.name for field in kind.fields if field.required]
            return {"type": "object", "properties": properties, "required": required}
        case inspect.CollectionType():
            return {"type": "array", "items": _schema(kind.item_type)}
        case inspect.LiteralType():
            return {"type": "string", "enum": list(kind.values)}
        case inspect.DictType():
            return {"type": "object"}
    names = {inspect.IntType: "integer", inspect.FloatType: "number", inspect.BoolType: "boolean"}
    return {"type": names.get(type(kind), "string")}


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text.strip() or "{}")
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(
            f"The arguments are not valid JSON ({error}). "
            "Send the call again; if it was long, do the work in smaller pieces."
        ) from None


def parse_object(text: str) -> dict[str, Any]:
    if not isinstance(value := _decoded(text), dict):
        raise ValueError("The arguments must be a JSON object.")
    return value


def parse(text: str, arguments: type[S]) -> S:
    """Raises `ValueError` with advice for the model. Predictable slips are forgiven."""
    value = _decoded(text)
    try:
        return msgspec.convert(_mended(value, _described(arguments)), arguments, strict=False)
    except msgspec.ValidationError as error:
        names = ", ".join(arguments.__struct_fields__)
        raise ValueError(f"The arguments are wrong: {error}. This tool takes: {names}.") from None


def _mended(value: Any, kind: inspect.Type) -> Any:
    if isinstance(kind, inspect.Metadata):
        return _mended(value, kind.type)
    if isinstance(kind, inspect.UnionType):
        return _mended(value, kind.types[0])
    nested = inspect.StructType | inspect.CollectionType | inspect.DictType
    if isinstance(value, str) and isinstance(kind, nested):
        with suppress(msgspec.DecodeError, RecursionError):
            value = msgspec.json.decode(value, type=dict[str, Any] | list[Any])
    match kind:
        case inspect.CollectionType():
            items = value if isinstance(value, list) else [value]
            return [_named(_mended(item, kind.item_type), kind.item_type) for item in items]
        case inspect.StructType() if isinstance(value, dict):
            fields = {field.name: field for field in kind.fields}
            if normalized := getattr(kind.cls, "normalized", None):
                value = normalized(value)
            return {
                name: _mended(item, fields[name].type) if name in fields else item
                for name, item in value.items()
                if item not in (None, "", [], {}) or (name in fields and fields[name].required)
            }
        case inspect.StrType() if type(value) is int:
            return str(value)
    return value


def _named(item: Any, kind: inspect.Type) -> Any:
    """A bare string in a list of objects stands for the object's first field."""
    if isinstance(item, str) and isinstance(kind, inspect.StructType):
        return {kind.fields[0].name: item}
    return item
