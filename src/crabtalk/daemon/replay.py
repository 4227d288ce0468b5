"""The daemon's wiring for a replay: today's settings and plug-ins, with nothing started."""

import os
from contextlib import AsyncExitStack, aclosing, closing
from tempfile import TemporaryDirectory

from crabllm import Gateway
from crabllm.config import GatewayConfig
from crabtalk.config.home import Home
from crabtalk.config.load import load_config
from crabtalk.runtime.host import RuntimeHost
from crabtalk.runtime.replay import replay
from crabtalk.runtime.replay.findings import Report
from crabtalk.runtime.runtime import Runtime
from crabtalk.runtime.settings import Settings
from crabtalk.sessions.store import SessionStore


async def replay_session(home: Home, session: int) -> Report:
    """Raises `ConfigError` and `Refused`."""
    environ = dict(os.environ)
    settings = Settings(home, load_config(home, environ), environ)
    async with AsyncExitStack() as stack:
        # The parts that write get a home of their own, and the gateway no provider.
        scratch = Home(stack.enter_context(TemporaryDirectory()))
        scratch.create()
        store = stack.enter_context(closing(SessionStore(scratch)))
        runtime = Runtime(settings, Gateway(GatewayConfig(), home=scratch.root), store, scratch)
        await stack.enter_async_context(aclosing(runtime.guard))
        runtime.plugins.load(RuntimeHost(runtime))
        await runtime.plugins.stop()  # So that none starts anything later, such as an MCP server.
        return await replay(settings, runtime.services, session)
