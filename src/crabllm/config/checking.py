"""Check a table against its schema, and say which key is wrong and how to mend it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from crabllm.errors import ConfigError

T = TypeVar("T")
Key = tuple[str | int, ...]


class BadSetting(ConfigError):
    """A wrong value, with its key, so that whoever read the file can add the line number."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(f"{dotted(key)}: {problem}")
        self.key, self.problem = key, problem


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key)[1:]


def checked(table: Any, schema: type[T], key: Key = ()) -> T:
    """`table` as a `schema`, or a `BadSetting` for the first thing wrong with it."""
    for place, problem in problems(table, inspect.type_info(schema), key):
        raise BadSetting(place, problem)
    try:
        return msgspec.convert(table, schema)
    except msgspec.ValidationError as error:
        raise BadSetting(key, str(error)) from None


def problems(value: Any, expected: inspect.Type, key: Key) -> Iterator[tuple[Key, str]]:
    """Each key that does not fit. msgspec's own errors leave out the names of table entries.

    A text field may name a further check, as in `Meta(extra={"check": kind_problem})`.
    """
    match expected:
        case inspect.Metadata():
            yield from problems(value, expected.type, key)
            check = (expected.extra or {}).get("check")
            if check and isinstance(value, str) and (problem := check(value)):
                yield key, problem
        case inspect.UnionType() if value is None and expected.includes_none:
            pass
        case inspect.UnionType():
            options = [kind for kind in expected.types if not isinstance(kind, inspect.NoneType)]
            found = [list(problems(value, kind, key)) for kind in options]
            if all(found):
                yield from found[0]
        case inspect.StructType() | inspect.DictType() if not isinstance(value, dict):
            yield key, "must be a table."
        case inspect.StructType():
            yield from _table_problems(value, expected, key)
        case inspect.DictType():
            for name, item in value.items():
                yield from problems(item, expected.value_type, (*key, name))
        case inspect.CollectionType() if not isinstance(value, list):
            yield key, 'must be a list, such as ["one", "two"].'
        case inspect.CollectionType():
            for index, item in enumerate(value):
                yield from problems(item, expected.item_type, (*key, index))
        case _:
            if problem := _value_problem(value, expected):
                yield key, problem


def _table_problems(
    table: dict[str, Any], expected: inspect.StructType, key: Key
) -> Iterator[tuple[Key, str]]:
    fields = {field.encode_name: field for field in expected.fields}
    for name, item in table.items():
        if name in fields:
            yield from problems(item, fields[name].type, (*key, name))
        else:
            yield (*key, name), f"unknown key. {nearest(name, list(fields))}"
    for name, field in fields.items():
        if field.required and name not in table:
            yield key, f"needs the key `{name}`."
    if hasattr(expected.cls, "__post_init__"):
        try:
            msgspec.convert(table, expected.cls)
        except msgspec.ValidationError as error:
            yield key, f"{str(error).rstrip('.')}."


def _value_problem(value: Any, expected: inspect.Type) -> str | None:
    match expected:
        case inspect.LiteralType() if value not in expected.values:
            return f"must be one of: {', '.join(map(str, expected.values))}."
        case inspect.StrType() if not isinstance(value, str):
            return 'must be text in "quotes".'
        case inspect.BoolType() if not isinstance(value, bool):
            return "must be true or false, without quotes."
        case inspect.IntType() if type(value) is not int:
            return "must be a whole number, without quotes."
        case inspect.FloatType() if type(value) not in (int, float):
            return "must be a number, without quotes."
        case inspect.IntType() | inspect.FloatType():
            bounds: list[tuple[str, float | None, Callable[[float], bool]]] = [
                ("at least", expected.ge, lambda bound: value >= bound),
                ("above", expected.gt, lambda bound: value > bound),
                ("at most", expected.le, lambda bound: value <= bound),
            ]
            for words, bound, holds in bounds:
                if bound is not None and not holds(bound):
                    return f"must be {words} {bound:.12g}."
    return None


def nearest(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the known name most like `name`."""
    from difflib import get_close_matches

    if close := get_close_matches(name.lower(), known, n=1):
        return f"Did you mean `{close[0]}`?"
    more = ", ..." if len(known) > 20 else ""
    return f"Known: {', '.join(known[:20])}{more}." if known else "None is configured."
