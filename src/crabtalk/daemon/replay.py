"""The daemon's wiring for a replay: today's settings and features, with nothing started."""

import os
from contextlib import AsyncExitStack, aclosing, closing
from dataclasses import replace
from tempfile import TemporaryDirectory

from crabllm import Gateway
from crabllm.config import GatewayConfig
from crabtalk.config.home import Home
from crabtalk.config.load import load_config
from crabtalk.daemon.abilities import Abilities
from crabtalk.guard.parts import Guard
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.replay import replay
from crabtalk.runtime.replay.findings import Report
from crabtalk.runtime.supervisor import Supervisor
from crabtalk.runtime.ticket import Setup
from crabtalk.sessions.records import now
from crabtalk.sessions.store import SessionStore


async def replay_session(home: Home, session: int) -> Report:
    """Raises `ConfigError` and `Refused`."""
    environ = dict(os.environ)
    config = load_config(home, environ)
    async with AsyncExitStack() as stack:
        # The parts that write get a home of their own, and the gateway no provider.
        scratch = Home(stack.enter_context(TemporaryDirectory()))
        scratch.create()
        store = stack.enter_context(closing(SessionStore(scratch)))
        parts = Abilities(home, store, lambda: runtime, lambda: None)
        setup = Setup(
            home=home,
            config=config,
            environ=environ,
            gateway=Gateway(GatewayConfig(), home=scratch.root),
            guard=await stack.enter_async_context(aclosing(Guard(scratch))),
            features=parts.features,
            loaded_at=now(),
        )
        runtime: Runtime = Runtime(replace(setup, home=scratch), store, Supervisor())
        # A server that has been closed never starts, and its tools are as it last listed them.
        parts.servers.enabled()
        await parts.servers.aclose()
        return await replay(setup, session)
