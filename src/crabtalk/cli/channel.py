"""What `crabtalk telegram` and the other channels' commands share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from crabtalk.cli.common import Failure, run_async, warn
from crabtalk.cli.service import service_group
from crabtalk.config import invitations
from crabtalk.config.home import Home

if TYPE_CHECKING:
    from crabtalk.channels.settings import LiveSettings

LogIn = Callable[["LiveSettings[Any]"], None]
"""Runs before each start. It asks for what is missing, and saves it."""


def token_login(guide: str, **labels: str) -> LogIn:
    """A log-in that asks for the secrets under these keys, and tries them before saving."""

    async def contact_hint(settings: "LiveSettings[Any]") -> str:
        from crabtalk.channels.platforms import adapter_class

        async with aclosing(adapter_class(settings.name)(settings)) as adapter:
            await adapter.connect()
        return adapter.contact_hint

    def log_in(settings: "LiveSettings[Any]") -> None:
        missing = [key for key in labels if not getattr(settings.current, key)]
        if not missing:
            return
        keys = " and ".join(f"`{key}`" for key in missing)
        table = f"[channels.{settings.name}] in {settings.home.keys}"
        _need_terminal(settings.name, f"has no {missing[0]}", f", or set {keys} in {table}")
        click.echo(guide)
        values = {key: click.prompt(labels[key], hide_input=True).strip() for key in missing}
        if not all(value.isascii() and value.isprintable() for value in values.values()):
            raise Failure("That holds characters that no token has. Copy it again.", 2)
        found = run_async(contact_hint(settings.with_values(values)))
        settings.save(values, secret=True)
        click.echo(f"Saved in {settings.home.keys}. {found}")

    return log_in


def qr_login(guide: str) -> LogIn:
    """A log-in by QR code, if the adapter says that it needs one."""

    def show(code: str) -> None:
        click.echo(f"{invitations.qr_text(code)}\n{guide}")

    async def scan(settings: "LiveSettings[Any]") -> None:
        from crabtalk.channels.platforms import adapter_class

        async with aclosing(adapter_class(settings.name)(settings)) as adapter:
            if adapter.needs_qr_login:
                _need_terminal(settings.name, "is not logged in")
                await adapter.qr_login(show, click.prompt)
                click.echo(f"Logged in. {adapter.contact_hint}")

    return lambda settings: run_async(scan(settings))


def installed_channel_login(settings: "LiveSettings[Any]") -> None:
    """The log-in of another package's channel: pasted secrets if it names any, or a QR code."""
    from crabtalk.channels.platforms import adapter_class

    adapter = adapter_class(settings.name)
    if adapter.secrets:
        token_login(adapter.login_guide, **adapter.secrets)(settings)
    else:
        qr_login(adapter.login_guide)(settings)


def _need_terminal(name: str, lack: str, otherwise: str = "") -> None:
    if not sys.stdin.isatty():
        raise Failure(f"{name} {lack}. Run `crabtalk {name} start` in a terminal{otherwise}.", 2)


def _pin_owner(settings: "LiveSettings[Any]") -> None:
    from crabllm import ConfigError

    owner = settings.current.owners[0]
    try:
        settings.save({"bot_owner": [owner]})
    except (ConfigError, OSError) as error:
        warn([f"The owner is {owner}, who is listed first, but that was not saved: {error}"])
    else:
        click.echo(f"The owner is {owner}, who is listed first. That is saved as `bot_owner`.")


def channel_group(platform: str, log_in: LogIn) -> click.Group:
    name, summary = platform.lower(), f"Talk to the agent in {platform}."

    def set_up(home: Home) -> None:
        from crabtalk.channels.platforms import require_extra
        from crabtalk.channels.settings import LiveSettings

        with _reported():
            require_extra(name)
            settings: LiveSettings[Any] = LiveSettings(home, name)
            log_in(settings)
        if settings.current.owner_by_order:
            _pin_owner(settings)
        if not settings.current.owners:
            code = invitations.invite(home, name)
            click.echo(f"To become its owner, send the bot this code within an hour: {code}")

    async def run(home: Home, ready: Callable[[], None]) -> None:
        from crabtalk.channels.core import serve
        from crabtalk.channels.platforms import adapter_class
        from crabtalk.channels.settings import LiveSettings

        with _reported():
            settings: LiveSettings[Any] = LiveSettings(home, name)
            await serve(adapter_class(name)(settings), settings, ready)

    def start_daemon(home: Home) -> None:
        """From here, so that it has this terminal's keys and does not end with the service."""
        from crabtalk.client import Client

        if not run_async(Client(home.root).start()).model:
            warn(["No model is set up. Run `crabtalk` to choose one."])

    return service_group(name, summary, run, set_up=set_up, before_start=start_daemon)


@contextmanager
def _reported() -> Iterator[None]:
    from crabtalk.channels.adapter import ChannelError, Unusable

    try:
        yield
    except ChannelError as error:
        raise Failure(str(error), 2 if isinstance(error, Unusable) else 1) from None
    except TimeoutError:
        raise Failure("There was no answer in time. Try again.") from None
