"""The parts of the guard that last as long as the daemon."""

import os
from typing import TYPE_CHECKING

from crabllm import extras
from crabllm.sqlite import OnSetAside
from crabtalk.config.home import Home
from crabtalk.config.written_folders import avoid_written_folders
from crabtalk.guard.audit import Audit, Row
from crabtalk.guard.sandbox.pool import SandboxPool
from crabtalk.guard.undo.history import UndoHistory

if TYPE_CHECKING:
    from crabtalk.guard.spans import Spans

OTEL_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Guard:
    """The sandboxes, the undo history, the `.env` masks and the audit trail of one daemon."""

    def __init__(self, home: Home, on_set_aside: OnSetAside | None = None) -> None:
        avoid_written_folders(home)
        self.sandboxes = SandboxPool(home)
        self.undo = UndoHistory(home)
        self.audit = Audit(home.root / "audit.db", on_set_aside)
        self.spans: Spans | None = None
        self.warning = ""
        if any(map(os.environ.get, OTEL_VARIABLES)):
            try:
                from crabtalk.guard import spans
            except ImportError:
                self.warning = f"The OpenTelemetry endpoint {extras.advice('otel')}"
            else:
                self.spans = spans.Spans()

    def record(self, row: Row) -> None:
        self.audit.finish(row)
        if self.spans:
            self.spans.tool(row)

    async def aclose(self) -> None:
        await self.sandboxes.aclose()
        await self.audit.aclose()
        if self.spans:
            self.spans.close()
