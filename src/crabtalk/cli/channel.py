"""`crabtalk telegram`, and the commands of the other channels."""

import sys
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from crabtalk.cli.common import CliError, run_async, warn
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
            raise CliError("That holds characters that no token has. Copy it again.", 2)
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
        raise CliError(f"{name} {lack}. Run `crabtalk {name} start` in a terminal{otherwise}.", 2)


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
    name = platform.lower()
    summary = f"Talk to the agent in {platform}."

    def set_up(home: Home) -> None:
        from crabtalk.channels.platforms import require_extra
        from crabtalk.channels.settings import LiveSettings

        with _as_cli_error():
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

        with _as_cli_error():
            settings: LiveSettings[Any] = LiveSettings(home, name)
            await serve(adapter_class(name)(settings), settings, ready)

    def start_daemon(home: Home) -> None:
        """From here, so that it has this terminal's keys and does not end with the service."""
        from crabtalk.client import Client

        if not run_async(Client(home.root).start()).model:
            warn(["No model is set up. Run `crabtalk` to choose one."])

    return service_group(name, summary, run, set_up=set_up, before_start=start_daemon)


@contextmanager
def _as_cli_error() -> Iterator[None]:
    from crabtalk.channels.adapter import ChannelError, Unusable

    try:
        yield
    except ChannelError as error:
        raise CliError(str(error), 2 if isinstance(error, Unusable) else 1) from None
    except TimeoutError:
        raise CliError("There was no answer in time. Try again.") from None


telegram = channel_group(
    "Telegram",
    token_login(
        "In Telegram, send /newbot to @BotFather (https://t.me/BotFather) to get a token.",
        token="Token",
    ),
)
discord = channel_group(
    "Discord",
    token_login(
        "At https://discord.com/developers/applications, make an application. On its Bot page, "
        "turn on Message Content Intent, and reset the token.",
        token="Token",
    ),
)
slack = channel_group(
    "Slack",
    token_login(
        "At https://api.slack.com/apps, make an app from the manifest in docs/guides/slack.md, and "
        "install it. Under Basic Information, make an app-level token with connections:write.",
        token="Bot token (xoxb-)",
        app_token="App-level token (xapp-)",
    ),
)
trello = channel_group(
    "Trello",
    token_login(
        "Sign in to Trello with an account for the bot. At https://trello.com/power-ups/admin, "
        "make a Power-Up and its API key, and follow the Token link beside the key.",
        api_key="API key",
        token="Token",
    ),
)
wechat = channel_group("WeChat", qr_login("Scan this with WeChat, and confirm on the phone."))
whatsapp = channel_group("WhatsApp", qr_login("Scan this in WhatsApp, under Linked devices."))
