"""The weighted choice, which keeps a conversation where its prompt is cached."""

import math
import random

from crabllm.calls import ConversationKey, Deployment
from crabllm.dialects.encoding import digest
from crabllm.lru import LRUCache


class LoadBalancer:
    """Picks a deployment by weight, and keeps each conversation on the same one."""

    def __init__(self) -> None:
        self._sticky_providers: LRUCache[str, str] = LRUCache(20_000)

    def choose(
        self, candidates: list[Deployment], conversation_key: ConversationKey | None
    ) -> Deployment:
        weighted = [d for d in candidates if d.provider.config.weight]
        if not weighted:
            return candidates[0]
        if conversation_key is None or not conversation_key.settled:
            return random.choices(weighted, [d.provider.config.weight for d in weighted])[0]
        sticky_name = self._sticky_providers.get(
            conversation_key.name
        ) or self._sticky_providers.get(conversation_key.opening)
        sticky = next((d for d in weighted if d.provider.name == sticky_name), None)
        return sticky or max(weighted, key=lambda d: _score(d, conversation_key.opening))

    def served(self, conversation_key: ConversationKey, deployment: Deployment) -> None:
        self._sticky_providers.put(conversation_key.name, deployment.provider.name)


def _score(deployment: Deployment, opening: str) -> float:
    """Weighted rendezvous hashing: replicas, and a restarted gateway, agree without talking."""
    draw = (int(digest(opening, deployment.provider.name)[:12], 16) + 1) / (16**12 + 1)
    return deployment.provider.config.weight / -math.log(draw)
