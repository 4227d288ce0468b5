"""The agent in chat apps: one core, and a thin adapter for each platform.

A package that adds a channel imports what it needs from here, and from no module below.
"""

from crabtalk.channels.adapter import (
    Adapter,
    Address,
    Attachment,
    AwaitingUser,
    Button,
    ChannelError,
    Inbox,
    Incoming,
    MessagePart,
    Rejected,
    Throttled,
    Unreachable,
    Unusable,
)
from crabtalk.channels.settings import LiveSettings
from crabtalk.channels.text.formats import TextFormat
from crabtalk.config.channels import ChannelSettings

__all__ = [
    "Adapter",
    "Address",
    "Attachment",
    "AwaitingUser",
    "Button",
    "ChannelError",
    "ChannelSettings",
    "Inbox",
    "Incoming",
    "LiveSettings",
    "MessagePart",
    "Rejected",
    "TextFormat",
    "Throttled",
    "Unreachable",
    "Unusable",
]
