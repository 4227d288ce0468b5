"""What the request handlers share, and the reloading of settings."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from crabllm import ConfigError
from crabtalk.config import code
from crabtalk.config.load import Config, files_of, load_config
from crabtalk.config.packages import manifest_paths
from crabtalk.daemon.abilities import Abilities
from crabtalk.daemon.loose_ends import loose_ends
from crabtalk.runtime.core import Runtime
from crabtalk.sessions.records import now

if TYPE_CHECKING:
    from crabtalk.config.edit import Draft

log = logging.getLogger(__name__)


class Signal(asyncio.Event):
    def fire(self) -> None:
        """Wake those who wait now."""
        self.set()
        self.clear()


class Daemon:
    def __init__(self, runtime: Runtime, parts: Abilities) -> None:
        self.runtime, self.jobs, self.skills = runtime, parts.jobs, parts.skills
        self.servers, recollection = parts.servers, parts.recollection
        self.reloaded = Signal()
        self.port_problem = ""
        self.dashboard_link: Callable[[], str] | None = None
        """Set while the gateway's port is open."""
        self.port_settled = Signal()
        self.memory, self.conversations = recollection.memory, recollection.conversations
        self.home = runtime.setup.home
        self.started, self.code_written_at = time.monotonic(), code.written_at()
        self.stopping = asyncio.Event()
        self.tcp_port = 0
        self.problem = ""
        """Why the settings on disk are not the ones in force."""
        self._parts, self._seen = parts, self._stamps()
        self._unheard: list[str] = []

    @property
    def config(self) -> Config:
        return self.runtime.setup.config

    @property
    def warnings(self) -> list[str]:
        return [
            *filter(None, [self.problem, self.jobs.problem, self.port_problem]),
            *filter(None, [self.runtime.setup.guard.warning]),
            *self.runtime.tasks.problems,
            *filter(None, [self.runtime.store.index_problem]),
            *list(self.runtime.store.newer.values())[:3],
            *self._doubts,
        ]

    def new_warnings(self) -> list[str]:
        """Those that edits have brought since this was last asked."""
        unheard, self._unheard = self._unheard, []
        return [warning for warning in self._doubts if warning in unheard] if unheard else []

    @property
    def _doubts(self) -> list[str]:
        config, gateway = self.config, self.runtime.setup.gateway
        return [*config.unset, *config.inert, *loose_ends(config, gateway, self._parts)]

    def reload(self, environ: Mapping[str, str] | None = None) -> None:
        """Raises `ConfigError`, keeping the last good settings. Running turns are not disturbed."""
        setup, known = self.runtime.setup, self._doubts
        environ = dict(environ or setup.environ)
        self._seen = self._stamps()
        try:
            config = load_config(self.home, environ)
            setup.gateway.configure(config.gateway)
        except ConfigError as error:
            self.problem = f"{error} The earlier settings stay in force."
            log.warning("%s", self.problem)
            raise ConfigError(self.problem) from None
        self.problem = ""
        self.runtime.setup = replace(setup, config=config, environ=environ, loaded_at=now())
        self._unheard += [w for w in self._doubts if w not in (*known, *self._unheard)]
        self.jobs.scheduler.reconsider()
        self.servers.reconsider()
        self.reloaded.fire()

    def refresh(self) -> None:
        """Take up settings that were edited by hand since they were last read."""
        self.jobs.refresh()
        if self._stamps() != self._seen:
            try:
                self.reload()
            except ConfigError:
                return  # Kept in `problem`, which every turn reports.

    async def edit(self, change: "Callable[[Draft], object]") -> None:
        def save() -> None:
            from crabtalk.config.edit import editing

            with editing(self.home, self.runtime.setup.environ) as draft:
                change(draft)

        await asyncio.to_thread(save)
        self.reload()

    def _stamps(self) -> list[object]:
        paths = (*files_of(self.home), self.home.agent_prompts, *manifest_paths(self.home))
        statuses = (path.stat() if path.exists() else None for path in paths)
        return [status and (status.st_mtime_ns, status.st_size) for status in statuses]
