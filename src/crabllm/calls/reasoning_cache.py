"""Remembers the reasoning behind tool calls, for clients that do not send it back."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from crabllm.chat import Block, Message, Phase, Signature, Text, Thinking, ToolCall
from crabllm.dialects.encoding import digest, json_object
from crabllm.lru import LRUCache

CAPACITY_BYTES = 16 << 20
ENTRY_BYTES = 500


class CachedReasoning(Struct, frozen=True):
    """The thinking, the signature and the phase of the text that came with one tool call."""

    thinking: tuple[Thinking, ...]
    signature: Signature | None
    phase: Phase | None = None


ReasoningStore = LRUCache[str, CachedReasoning]


class ReasoningCache(Struct, frozen=True):
    """One key's part of the cached reasoning. No key is given another's."""

    store: ReasoningStore
    owner: str

    def remember(self, message: Message) -> None:
        if not (calls := message.calls):
            return
        thinking = tuple(block for block in message.blocks if isinstance(block, Thinking))
        phase = next((block.phase for block in message.blocks if isinstance(block, Text)), None)
        for position, call in enumerate(calls):
            cached = CachedReasoning(() if position else thinking, call.signature, phase)
            if cached.thinking or cached.signature or cached.phase:
                size = ENTRY_BYTES + len(msgspec.json.encode(cached))
                self.store.put(self._key(call), cached, size)

    def thinking_of(self, call: ToolCall) -> str:
        return "".join(block.text for block in self._cached(call).thinking)

    def restored(self, message: Message) -> Message:
        if message.role != "assistant" or not (calls := message.calls):
            return message
        blocks = [self._signed(block) for block in message.blocks]
        signed = any(isinstance(block, Thinking) and block.signature for block in blocks)
        cached = self._cached(calls[0])
        if cached.phase:
            blocks = [_in_phase(block, cached.phase) for block in blocks]
        if not signed and (thinking := cached.thinking):
            blocks = [*thinking, *(block for block in blocks if not isinstance(block, Thinking))]
        return Message(message.role, tuple(blocks))

    def _signed(self, block: Block) -> Block:
        if isinstance(block, ToolCall) and not (block.signature and block.signature.issuer):
            return replace(block, signature=self._cached(block).signature)
        return block

    def _cached(self, call: ToolCall) -> CachedReasoning:
        return self.store.get(self._key(call)) or CachedReasoning((), None)

    def _key(self, call: ToolCall) -> str:
        # Some providers number their calls from 0 in every reply, so an id alone is not enough.
        arguments = msgspec.json.encode(json_object(call.arguments) or {}, order="sorted")
        return digest(self.owner, call.id, call.name, arguments)


def _in_phase(block: Block, phase: Phase) -> Block:
    return replace(block, phase=phase) if isinstance(block, Text) and not block.phase else block
