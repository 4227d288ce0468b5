"""The program's log, with no secret in it whichever library wrote the line."""

import logging

from crabllm.gateway import Gateway

LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG)


class RedactingFormatter(logging.Formatter):
    """Formats log lines with the secrets taken out."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self.gateway: Gateway | None = None

    def format(self, record: logging.LogRecord) -> str:
        line = super().format(record)
        return self.gateway.registry.redact(line) if self.gateway else line


def start_logging(verbose: int) -> RedactingFormatter:
    handler, formatter = logging.StreamHandler(), RedactingFormatter()
    handler.setFormatter(formatter)
    logging.basicConfig(handlers=[handler])
    logging.getLogger("crabllm").setLevel(LEVELS[min(verbose, 2)])
    return formatter
