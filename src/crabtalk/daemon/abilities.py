"""Every feature, wired to the runtime. Nothing is started or written here."""

from collections.abc import Callable

from crabllm.sqlite import OnSetAside
from crabtalk.agent import deferred
from crabtalk.agent.feature import Feature
from crabtalk.config.home import Home
from crabtalk.config.load import Config
from crabtalk.daemon.courier import TurnCourier
from crabtalk.daemon.host import JobHost
from crabtalk.daemon.learning import Learning
from crabtalk.daemon.recollection import Recollection
from crabtalk.features import (
    ask,
    cowork,
    delegate,
    files,
    mcp,
    schedule,
    sending,
    shell,
    skills,
    todos,
    web,
)
from crabtalk.features.mcp.servers import Servers
from crabtalk.features.schedule.clock import WallClock
from crabtalk.features.schedule.jobs import Jobs
from crabtalk.features.skills.library import Library
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.delegation import Delegation
from crabtalk.sessions.store import SessionStore


class Abilities:
    """The runtime is made from the features, so it is given as a function, to be called later."""

    def __init__(
        self,
        home: Home,
        store: SessionStore,
        runtime: Callable[[], Runtime],
        refresh: Callable[[], None],
        on_set_aside: OnSetAside | None = None,
    ) -> None:
        def config() -> Config:
            return runtime().setup.config

        self.recollection = Recollection(home, store, runtime)
        self.learning = Learning(runtime, self.recollection.memory)
        self.jobs = Jobs(
            home, JobHost(runtime, refresh), WallClock(), self.learning.routines, on_set_aside
        )
        self.skills = Library(home, config)
        self.servers = Servers(home, config, lambda: runtime().setup.plain_environ)
        courier = TurnCourier(runtime)
        features: tuple[Feature, ...] = (
            files.feature(),
            shell.feature(),
            web.feature(config),
            ask.feature(),
            self.recollection.feature,
            *skills.features(self.skills),
            mcp.feature(self.servers),
            todos.feature(),
            *delegate.features(config, Delegation(runtime).run),
            *schedule.features(self.jobs),
            sending.feature(courier),
            cowork.feature(home, courier.attach),
            self.learning.feature,
        )
        self.features = (*features, deferred.feature(features))
