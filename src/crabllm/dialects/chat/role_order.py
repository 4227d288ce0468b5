"""Put the messages of a request that passes through in an order that strict templates take."""

from typing import Any

from crabllm.dialects import Quirks
from crabllm.dialects.client import Payload
from crabllm.dialects.history import BRIDGE, OPENING


def in_legal_order(messages: list[Payload], quirks: Quirks) -> list[Payload]:
    """By the rules of `history.legalize`, but with every field of a message kept."""
    legal: list[Payload] = []
    for message in messages:
        last = legal[-1]["role"] if legal else "system"
        if message["role"] in ("system", "developer") and not quirks.late_system:
            message = message | {"role": "system" if last == "system" else "user"}
        role = message["role"]
        if role == "user" and last == "tool" and not quirks.user_after_tool:
            legal.append({"role": "assistant", "content": BRIDGE.text})
        elif quirks.alternating_roles and role == "assistant" and last in ("system", "assistant"):
            legal.append({"role": "user", "content": OPENING})
        elif legal and role == last and _must_join(role, quirks):
            message = message | {"content": _joined(legal.pop()["content"], message["content"])}
        legal.append(message)
    return legal


def _must_join(role: str, quirks: Quirks) -> bool:
    if role == "system":
        return not quirks.late_system
    return role == "user" and quirks.alternating_roles


def _joined(first: Any, second: Any) -> Any:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_parts(first), *_parts(second)]


def _parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
