"""The weighted choice, which keeps a conversation where its prompt is cached."""

import math
import random

from crabllm.calls import ConversationKey, Deployment
from crabllm.dialects.encoding import digest
from crabllm.lru import LRUCache


class LoadBalancer:
    def __init__(self) -> None:
        self._homes: LRUCache[str, str] = LRUCache(20_000)

    def first(self, candidates: list[Deployment], thread: ConversationKey | None) -> Deployment:
        weighted = [d for d in candidates if d.provider.config.weight]
        if not weighted:
            return candidates[0]
        if thread is None or not thread.settled:
            return random.choices(weighted, [d.provider.config.weight for d in weighted])[0]
        home = self._homes.get(thread.name) or self._homes.get(thread.opening)
        at_home = next((d for d in weighted if d.provider.name == home), None)
        return at_home or max(weighted, key=lambda d: _score(d, thread.opening))

    def served(self, thread: ConversationKey, deployment: Deployment) -> None:
        self._homes.put(thread.name, deployment.provider.name)


def _score(deployment: Deployment, opening: str) -> float:
    """Weighted rendezvous hashing: replicas, and a restarted gateway, agree without talking."""
    draw = (int(digest(opening, deployment.provider.name)[:12], 16) + 1) / (16**12 + 1)
    return deployment.provider.config.weight / -math.log(draw)
