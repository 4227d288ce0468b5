"""A session as one document that can be handed on."""

import json
from collections.abc import Callable
from typing import Any

from crabtalk.cli.common import as_object
from crabtalk.client.describe import fenced, printable
from crabtalk.protocol import pb

FORMAT = 1
ABOUT = ("id", "title", "agent", "created_by", "updated_at", "cost_usd")


def bundle(detail: pb.SessionDetail, redact: Callable[[str], str]) -> dict[str, Any]:
    def clean(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: clean(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(clean, value))
        return redact(value) if isinstance(value, str) else value

    about = {key: getattr(detail.info, key) for key in ABOUT}
    messages = [as_object(message) for message in detail.messages if not message.rewound]
    return {"format": FORMAT, "session": clean(about), "messages": clean(messages)}


def as_json(bundle: dict[str, Any]) -> str:
    return json.dumps(bundle, indent=2) + "\n"


def as_markdown(bundle: dict[str, Any]) -> str:
    about = "\n".join(f"{key}: {value}" for key, value in bundle["session"].items())
    parts = [f"# Session {bundle['session']['id']}", _fenced(about)]
    for message in bundle["messages"]:
        suffix = " (error)" if message["is_error"] else ""
        parts.append(f"## {message['role'].capitalize()}{suffix}")
        if message["thinking"]:
            parts += ["Thinking:", _fenced(message["thinking"])]
        if message["content"]:
            parts.append(_fenced(message["content"]))
        for call in message["calls"]:
            parts += ["Call:", _fenced(f"{call['name']} {call['arguments']}")]
    return "\n\n".join(parts) + "\n"


def _fenced(text: str) -> str:
    """So that no heading, link, picture or HTML in it is rendered."""
    return fenced(printable(text).rstrip(), "text")
