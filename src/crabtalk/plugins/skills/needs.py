"""The tokens that a skill says it needs, and the connections that are missing for them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from crabtalk.config.checks import VARIABLE
from crabtalk.config.connection_presets import command_to_connect
from crabtalk.config.front_matter import NESTED
from crabtalk.config.schema import ConnectionSettings
from crabtalk.guard.secrets import SECRET_NAME

NAMES_VARIABLES = re.compile(r"env|env_vars|primaryEnv|required-environment-variables")
MAX_VALUES = 1000
"""YAML's aliases can make a short text into an endless tree."""


def variables_in(fields: Mapping[str, Any]) -> tuple[str, ...]:
    names: list[str] = []
    waiting: list[tuple[Any, bool]] = [({key: fields.get(key) for key in NESTED}, False)]
    for _ in range(MAX_VALUES):
        if not waiting:
            break
        value, is_variable = waiting.pop(0)
        if isinstance(value, str) and is_variable:
            names += filter(VARIABLE.fullmatch, re.split(r"[\s,]+", value))
        elif isinstance(value, list):
            waiting += [(item, is_variable) for item in value]
        elif isinstance(value, dict) and is_variable:
            waiting.append((value.get("name"), True))
        elif isinstance(value, dict):
            waiting += [(v, bool(NAMES_VARIABLES.fullmatch(str(k)))) for k, v in value.items()]
    return tuple(dict.fromkeys(names))


def missing_connections(
    skill: str, variables: tuple[str, ...], connections: Mapping[str, ConnectionSettings]
) -> Iterator[str]:
    """A variable that is no secret reaches the sandbox from the user's own environment."""
    owners = {variable: name for name, table in connections.items() for variable in table.env}
    for variable in variables:
        owner = owners.get(variable)
        if owner and not connections[owner].is_complete:
            yield f"It needs {variable}, which is empty. Run `crabtalk connect {owner}`."
        elif not owner and SECRET_NAME.search(variable):
            command = command_to_connect(variable, skill)
            yield f"It needs {variable}, which no connection provides. Run `{command}`."
