"""Memory's parts, wired to the settings now in force and to the live sessions."""

from collections.abc import Callable

from crabllm import Caller
from crabtalk.config.home import Home
from crabtalk.config.schema import MemorySettings
from crabtalk.features import memory
from crabtalk.features.memory.conversations import Conversations
from crabtalk.features.memory.store import Memory
from crabtalk.index.embedder import ConfiguredEmbedder, Embedder
from crabtalk.index.local import LocalEmbedder
from crabtalk.runtime.core import Runtime
from crabtalk.runtime.ticket import day_cap
from crabtalk.sessions.store import SessionStore


class Recollection:
    """The runtime is made from the features, so it is given as a function, to be called later."""

    def __init__(self, home: Home, store: SessionStore, runtime: Callable[[], Runtime]) -> None:
        self._runtime = runtime
        self._local = LocalEmbedder(home.root)
        self.memory = Memory(home.root, self._embedder, lambda *gone: runtime().retract(*gone))
        self.conversations = Conversations(home, store)
        self.feature = memory.feature(
            self.memory, self.conversations, lambda: self._settings.recall_limit
        )

    async def aclose(self) -> None:
        await self.memory.aclose()
        await self.conversations.aclose()
        await self._local.aclose()

    @property
    def _settings(self) -> MemorySettings:
        return self._runtime().setup.config.file.system.memory

    def _embedder(self) -> Embedder | None:
        match self._settings.embedding:
            case "off":
                return None
            case "local":
                return self._local
            case model:
                setup = self._runtime().setup
                # Agents share one memory, so what one of them must keep here, all must.
                local_only = any(agent.local_only for agent in setup.config.agents.values())
                caller = Caller(caps=(day_cap(setup.config.file.limits),), local_only=local_only)
                return ConfiguredEmbedder(setup.gateway, model, caller)
