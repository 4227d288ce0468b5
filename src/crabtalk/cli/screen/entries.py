"""The forms for a provider and for an MCP server, and what each changes."""

import shlex
from typing import Any

from crabllm.config.schema import kind_problem
from crabllm.providers.presets import PRESETS
from crabtalk.cli.screen.changes import Changes, models_in
from crabtalk.cli.screen.forms import Field, Form, Values
from crabtalk.config.edit import MASK, is_secret, masked
from crabtalk.config.names import NAME, NAME_ADVICE

CUSTOM = "custom"
NEW_KEY_HINT = "The key, which goes in keys.toml, or ${VARIABLE}"


def provider_form(changes: Changes, name: str = "", preset: str = "") -> Form:
    old = changes.providers.get(name, {})
    known = PRESETS.get(preset or name)
    key = str(old.get("api_key", ""))
    hidden = is_secret("api_key", key)
    first = known.default_model if known and not name else ""
    key_hint = "Saved in keys.toml. Type another to replace it" if hidden else NEW_KEY_HINT
    fields = [
        Field("api_key", "API key", "" if hidden else key, key_hint, secret=hidden or not key),
        Field(
            "base_url", "Base URL", str(old.get("base_url", "")), known.base_url if known else ""
        ),
        Field("kind", "API standard", str(old.get("kind", "")), known.kind if known else "openai"),
        Field("models", "Models, with commas between", ", ".join(models_in(old)) or first),
    ]

    def accept(values: Values) -> None:
        chosen = name or _new_name(values.pop("name"), changes.providers)
        if values["kind"] and (problem := kind_problem(values["kind"])):
            raise ValueError(f"The API standard {problem}")
        if preset == CUSTOM and not values["base_url"]:
            raise ValueError("A custom provider needs its base URL.")
        if values["base_url"] and not values["base_url"].lower().startswith(
            ("http://", "https://", "${")
        ):
            raise ValueError("The base URL starts with http:// or https://.")
        if known and preset and chosen != preset:  # Its name no longer says which service it is.
            values["kind"] = values["kind"] or known.kind
            values["base_url"] = values["base_url"] or known.base_url
        models = [model.strip() for model in values["models"].split(",") if model.strip()]
        api_key = values["api_key"]
        if hidden and not api_key:
            api_key = key
        set_provider(changes, chosen, {**values, "models": models, "api_key": api_key})

    suggested_name = "" if preset == CUSTOM else preset
    naming = [] if name else [Field("name", "Name", suggested_name)]
    return Form(f"Provider {name}" if name else "New provider", [*naming, *fields], accept)


def set_provider(changes: Changes, name: str, given: dict[str, Any]) -> None:
    """An empty value removes its key."""
    old = changes.providers.get(name, {})
    values = {key: value for key, value in (old | given).items() if value or key not in given}
    kept = {key for key, value in values.items() if old.get(key) == value}
    changes.make(lambda draft: draft.set_provider(name, values, kept))


def server_form(changes: Changes, name: str = "") -> Form:
    old = masked(changes.servers.get(name, {}))
    command = [old["command"], *old.get("args", [])] if old.get("command") else []
    variables = " ".join(
        f"{key}={value if value == MASK else shlex.quote(str(value))}"
        for key, value in old.get("env", {}).items()
    )
    fields = [
        Field("command", "Command, with its arguments", shlex.join(map(str, command))),
        Field("url", "Or its URL", str(old.get("url", ""))),
        Field("env", "Environment", variables, "NAME=value OTHER=${VARIABLE}"),
    ]

    def accept(values: Values) -> None:
        chosen = name or _new_name(values["name"], changes.servers)
        words = shlex.split(values["command"])
        pairs = shlex.split(values["env"])
        if bool(words) == bool(values["url"]):
            raise ValueError("Give a command or a URL, and not both.")
        if not all(pair.find("=") > 0 for pair in pairs):
            raise ValueError("Write each variable as NAME=value.")
        env = {pair.partition("=")[0]: pair.partition("=")[2] for pair in pairs}
        new = {"command": "".join(words[:1]), "args": words[1:], "url": values["url"], "env": env}
        written = {key: value for key, value in new.items() if value or key in old}
        changes.make(lambda draft: draft.set_mcp(chosen, written, old.get("env", {})))

    naming = [] if name else [Field("name", "Name")]
    return Form(f"MCP server {name}" if name else "New MCP server", [*naming, *fields], accept)


def _new_name(name: str, taken: dict[str, Any]) -> str:
    if not NAME.fullmatch(name):
        raise ValueError(NAME_ADVICE.capitalize())
    if name in taken:
        raise ValueError(f"{name} exists already. Choose another name.")
    return name
