"""Packages: find them in a hub, show what they would do, install them and remove them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from crabtalk.config.home import Home
from crabtalk.config.load import Config


class HubError(Exception):
    """A package cannot be found, installed or removed. `exit_code` is 2 for wrong input."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass(frozen=True)
class HubContext:
    """The home and settings that packages are installed for, and where progress is reported."""

    home: Home
    config: Config
    environ: Mapping[str, str]
    report: Callable[[Literal["step", "warning", "output"], str], None]
