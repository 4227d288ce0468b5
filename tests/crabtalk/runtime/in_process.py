"""A real runtime in the test's own process, for what no client can reach."""

import os
from contextlib import aclosing, asynccontextmanager, closing

from crabllm import Gateway
from crabtalk.config.load import load_config
from crabtalk.runtime.runtime import Runtime
from crabtalk.runtime.settings import Settings
from crabtalk.sessions.store import SessionStore


@asynccontextmanager
async def runtime_for(home):
    """It has no plug-ins."""
    settings = Settings(home, load_config(home, {}), dict(os.environ))
    async with Gateway(settings.config.gateway, home=home.root) as gateway:
        with closing(SessionStore(home)) as store:
            async with aclosing(Runtime(settings, gateway, store)) as runtime:
                yield runtime
