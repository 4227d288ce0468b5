"""Find a channel's adapter: a built-in one, whose library is an extra, or another package's."""

from functools import cache
from importlib import import_module
from types import ModuleType

from crabllm import extras
from crabtalk.channels.adapter import Adapter, Unusable
from crabtalk.config.loading import exempt_from_gc

PLATFORMS = {
    "telegram": "Telegram",
    "discord": "Discord",
    "slack": "Slack",
    "whatsapp": "WhatsApp",
    "wechat": "WeChat",
    "trello": "Trello",
}
"""The name of each built-in channel's class in `NAME/adapter.py`."""


def require_extra(name: str) -> None:
    if name in PLATFORMS and name in extras.MODULES and not extras.is_installed(name):
        raise Unusable(f"{PLATFORMS[name]} {extras.advice(name)}")


def adapter_class(name: str) -> type[Adapter]:
    """Raises `Unusable` if the channel cannot be loaded."""
    if name not in PLATFORMS:
        return _installed_adapter(name)
    require_extra(name)
    try:
        module = _load(f"crabtalk.channels.{name}.adapter")
    except ImportError as error:
        if "libmagic" not in str(error):
            raise
        mend = "`apt install libmagic1` or `brew install libmagic`"
        raise Unusable(f"{PLATFORMS[name]} needs libmagic. Run {mend}.") from None
    found: type[Adapter] = getattr(module, PLATFORMS[name])
    return found


def _installed_adapter(name: str) -> type[Adapter]:
    from crabtalk.config.channel_plugins import ChannelLoadError, load_channel

    try:
        found: type[Adapter] = load_channel(name)
    except ChannelLoadError as error:
        raise Unusable(str(error)) from None
    return found


@cache
def _load(module: str) -> ModuleType:
    with exempt_from_gc():
        return import_module(module)
