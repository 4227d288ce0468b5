"""One line in the program's log for each call."""

import logging
import re

import msgspec

from crabllm.calls import Outcome
from crabllm.extensions.base import Extension, Visit
from crabllm.extensions.settings import LoggingSettings

log = logging.getLogger("crabllm.requests")
QUIET = ("warn", "warning", "error")
PLAIN = re.compile(r"[\w.:/+~@-]+")


class Logging(Extension):
    """The extension that logs one line for each call."""

    def __init__(self, settings: LoggingSettings) -> None:
        self._settings = settings
        log.setLevel(logging.INFO)

    def on_response(self, visit: Visit, outcome: Outcome) -> None:
        if self._settings.level not in QUIET:
            log.info("%s", self._line(visit, outcome))

    def on_error(self, visit: Visit, outcome: Outcome) -> None:
        if outcome.error is None:
            self.on_response(visit, outcome)
        else:
            log.warning("%s", self._line(visit, outcome))

    def _line(self, visit: Visit, outcome: Outcome) -> str:
        usage, error = outcome.usage, outcome.error
        if error:
            result = error.fault.value
        elif outcome.aborted:
            result = "aborted"
        else:
            result = "cached" if outcome.cached else "ok"
        who = {"endpoint": outcome.endpoint, "model": outcome.model}
        who |= {"provider": outcome.provider, "key": outcome.key, **visit.labels}
        how = {"ms": round(outcome.seconds * 1000), "result": result}
        if error:
            how["error"] = error.message
        if self._settings.format == "json":
            used = {"prompt_tokens": usage.prompt, "completion_tokens": usage.output}
            cost = {"estimated": outcome.estimated, "cost_usd": outcome.cost_usd}
            return msgspec.json.encode(who | used | cost | how).decode()
        approximately = "~" if outcome.estimated else ""
        tokens = f"{approximately}{usage.prompt}+{usage.output}"
        fields = who | {"tokens": tokens} | how
        return " ".join(f"{name}={_quoted(str(value) or '-')}" for name, value in fields.items())


def _quoted(value: str) -> str:
    return value if PLAIN.fullmatch(value) else msgspec.json.encode(value).decode()
