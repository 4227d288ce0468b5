"""Why a turn failed, in words that say what to do."""

import logging
from pathlib import Path

from crabllm import Fault, GatewayError
from crabllm.sqlite import StoreError, disk_full, is_disk_full
from crabtalk.agent.events import Stopped
from crabtalk.runtime.compactor import DoesNotFit
from crabtalk.runtime.ticket import Setup

SHORTEN = "Nothing is lost. Send less at once, or use a model with a larger window."
RAISE = {
    "turn": "Send another message to go on, or raise --max-cost or [limits] turn_usd.",
    "job": "Raise [limits] job_usd in config.toml.",
    "day": "Wait until tomorrow, or raise [limits] day_usd in config.toml.",
}
log = logging.getLogger(__name__)


def explain_os_error(error: OSError, folder: Path) -> str:
    """One line. `folder` is where the file must have been, if the error does not name it."""
    if isinstance(error, StoreError):
        return str(error)
    if not is_disk_full(error):
        return f"A file could not be used: {error}."
    if isinstance(error.filename, str | Path) and Path(error.filename).is_absolute():
        return str(disk_full(Path(error.filename)))
    return f"The disk is full: make room for {folder}."


def explained(error: Exception, setup: Setup) -> Stopped:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    match error:
        case DoesNotFit():
            return Stopped(
                "context", f"The conversation does not fit the model: {error}. {SHORTEN}"
            )
        case GatewayError(fault=Fault.OVERFLOW):
            return Stopped("context", f"{error} {SHORTEN}")
        case GatewayError(fault=Fault.BUDGET):
            mend = RAISE.get((error.cap or "").partition(" ")[0], "")
            return Stopped("budget", f"{error} {mend}".rstrip())
        case GatewayError(fault=Fault.AUTH) if setup.config.unset:
            cause = setup.config.unset[0]
            return Stopped("error", f"{error} {cause} Export it and run `crabtalk --reload`.")
        case GatewayError():
            return Stopped("error", str(error))
        case OSError():
            return Stopped("error", explain_os_error(error, setup.home.root))
    log.error("the turn failed", exc_info=error)
    return Stopped("error", f"The turn failed unexpectedly ({error!r}). See {setup.home.log}.")
