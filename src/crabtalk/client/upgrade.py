"""Whether a daemon that runs older code can be replaced with nothing lost."""

import os
import sys

from crabllm import ConfigError
from crabtalk.config.home import Home
from crabtalk.config.load import load_config
from crabtalk.protocol import pb
from crabtalk.services.service import DAEMON, Service, ServiceError


def why_not_replace(home: Home, info: pb.DaemonInfo) -> str:
    """Why the daemon must be left running, and what to do about it. Empty if nothing is lost."""
    if info.running_turns:
        return "It is busy, and the first command that finds it idle replaces it."
    try:
        record = Service(home, DAEMON).record()
        config = load_config(home, record.env if record else os.environ)
    except (ConfigError, ServiceError) as error:
        return f"A new one would not start: {error}"
    if record and os.path.dirname(record.command[0]) != os.path.dirname(sys.executable):  # noqa: PTH120
        return "Its service is another installation's. Run `crabtalk daemon start --force`."
    if (info.model and not config.gateway.providers) or set(config.unset) - set(info.warnings):
        return "It has variables that are not set here. Run `crabtalk --restart` where they are."
    return ""
