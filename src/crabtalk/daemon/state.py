"""What the request handlers share."""

import asyncio
import time
from collections.abc import Callable

from crabtalk.config import code
from crabtalk.config.load import Config
from crabtalk.daemon.unknown_names import unknown_names
from crabtalk.runtime.plugins import RESERVED_TOOLS
from crabtalk.runtime.runtime import Runtime


class Signal(asyncio.Event):
    """An event that does not stay set."""

    def fire(self) -> None:
        """Wake those who wait now."""
        self.set()
        self.clear()


class Daemon:
    """The running daemon: its runtime, its port, and what is wrong with it."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.settings = runtime.settings
        self.home = runtime.settings.current.home
        self.started = time.monotonic()
        self.code_written_at = code.last_modified_ms()
        self.stopping = asyncio.Event()
        self.reloaded = Signal()
        self.tcp_port = 0
        self.port_problem = ""
        self.port_settled = Signal()
        self.dashboard_link: Callable[[], str] | None = None
        """Set while the gateway's port is open."""
        self._known_warnings = self._setting_warnings()
        self._unheard_warnings: list[str] = []
        runtime.settings.listeners.append(self._on_refresh)

    @property
    def config(self) -> Config:
        return self.settings.current.config

    @property
    def warnings(self) -> list[str]:
        runtime = self.runtime
        problems = [
            self.settings.problem,
            self.port_problem,
            *runtime.tasks.problems,
            runtime.store.index_problem,
            runtime.guard.warning,
            *list(runtime.store.newer.values())[:3],
            *self._setting_warnings(),
        ]
        return [problem for problem in problems if problem]

    def new_warnings(self) -> list[str]:
        """Those that edits have brought since this was last asked."""
        unheard, self._unheard_warnings = self._unheard_warnings, []
        if not unheard:
            return []
        return [warning for warning in self._setting_warnings() if warning in unheard]

    def _setting_warnings(self) -> list[str]:
        config, runtime = self.config, self.runtime
        tools = [*RESERVED_TOOLS, *(tool.name for tool in runtime.plugins.tools)]
        unknown = unknown_names(config, runtime.gateway, tools)
        return [*config.unset, *config.inert, *runtime.plugins.warnings, *unknown]

    def _on_refresh(self, settings_changed: bool) -> None:
        if settings_changed:
            known, self._known_warnings = self._known_warnings, self._setting_warnings()
            self._unheard_warnings += [w for w in self._known_warnings if w not in known]
            self.reloaded.fire()
