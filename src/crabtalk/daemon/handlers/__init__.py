"""A handler for each request, named as its field in `ClientMessage`.

It returns its reply (None for a pong), or yields several. It is imported when first needed.
Plug-ins bring the handlers of their own requests.
"""

import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from importlib import import_module
from typing import Any

from crabtalk.agent.errors import Refused
from crabtalk.daemon.state import Daemon
from crabtalk.protocol import pb

HANDLERS = {
    "lifecycle": ("ping", "hello", "reload", "stop", "get_stats", "subscribe_events"),
    "turns": ("send", "stream", "attach", "steer", "cancel", "approve", "reply_to_ask"),
    "sessions": (
        "sessions",
        "get_session",
        "list_conversations",
        "kill",
        "compact",
        "rename",
        "delete_session",
    ),
    "guard": ("list_approvals", "audit"),
    "undo": ("undo", "redo", "list_trash", "restore_trash", "empty_trash"),
    "history": ("list_turns", "rewind", "fork", "get_diff"),
    "outbox": ("list_outbox", "watch_outbox", "confirm"),
    "services": ("start_service", "stop_service", "service_logs"),
    "usage": ("get_usage", "reserve_spending", "settle_spending"),
    "dashboard": ("open_dashboard",),
    "commands": ("list_commands", "run_command"),
    "agents": ("list_agents", "get_agent", "create_agent", "update_agent", "delete_agent"),
    "providers": (
        "get_config",
        "list_providers",
        "set_provider",
        "delete_provider",
        "set_enabled",
        "set_active_model",
        "list_models",
        "list_provider_presets",
    ),
}
MODULE_OF = {request: module for module, requests in HANDLERS.items() for request in requests}
FIELD_OF = {
    field.message_type.name: field.name
    for field in pb.ServerMessage.DESCRIPTOR.fields
    if field.message_type
}


async def handle(daemon: Daemon, request: pb.ClientMessage) -> AsyncGenerator[pb.ServerMessage]:
    name = request.WhichOneof("msg")
    if name is None:
        raise Refused(400, "The request is empty, or of a kind newer than this daemon.")
    handler = _handler_for(daemon, name)
    daemon.settings.refresh()
    outcome = handler(getattr(request, name))
    if inspect.isasyncgen(outcome):
        async with aclosing(outcome):
            async for reply in outcome:
                yield _wrapped(reply)
    else:
        yield _wrapped(await outcome or pb.Pong())


def _handler_for(daemon: Daemon, name: str) -> Callable[[Any], Any]:
    if name in MODULE_OF:
        return partial(getattr(import_module(f"{__name__}.{MODULE_OF[name]}"), name), daemon)
    for plugin in daemon.runtime.plugins:
        if name in plugin.requests:
            package = import_module(type(plugin).__module__).__package__
            return partial(getattr(import_module(f"{package}.handlers"), name), plugin)
    advice = "`crabtalk doctor` says whether a plug-in has failed to load."
    raise Refused(501, f"This version of crabtalk does not support `{name}`. {advice}")


def _wrapped(reply: Any) -> pb.ServerMessage:
    envelope = pb.ServerMessage()
    field = getattr(envelope, FIELD_OF[reply.DESCRIPTOR.name])
    field.CopyFrom(reply)
    field.SetInParent()
    return envelope
