"""Make any history legal for any provider."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from itertools import islice

from msgspec.structs import replace

from crabllm.chat import Block, Message, Opaque, Request, Text, Thinking, ToolCall, ToolResult
from crabllm.dialects import Quirks, Target
from crabllm.dialects.encoding import digest, json_object, memo_of, memoized

UNANSWERED = "Interrupted: the outcome of this call is unknown. Check before you repeat it."
NO_OUTPUT = "(no output)"
UNSIGNED_CALL = "skip_thought_signature_validator"
"""What Gemini takes in place of a signature on a call that it did not make."""
OPENING = "(continue)"
"""Text, and not a shared `Message`: `memoized_each` keeps a history on its first message."""
BRIDGE = Message.of("assistant", "(continuing)")


def legalize(messages: Sequence[Message], target: Target) -> list[Message]:
    """The history as `target` will accept it. What is already legal is returned untouched.

    Every call is followed by exactly one result, in call order and in a message of its own.
    Results without a call, blank blocks and other issuers' signatures are dropped. Ids are unique
    and of the right shape. A user speaks first. The outcome for a message never depends on
    a later assistant turn, so a longer history still extends a shorter one.
    """
    start, legal, used_ids = _resume_point(messages, target)
    replies = (n for n in reversed(range(start, len(messages))) if messages[n].role == "assistant")
    noted_reply = min(islice(replies, 2), default=None) if _was_seen_before(messages) else None
    for position, original in enumerate(messages[start:], start):
        if position == noted_reply:
            memo_of(original)[target] = (messages[:position], legal.copy(), used_ids.copy())
        if original.role == "tool":
            continue
        message = memoized(original, _clean, target) or original
        if not message.blocks:
            continue
        if message.role == "assistant" and _needs_opening_message(legal):
            legal.append(Message.of("user", OPENING))
        after_tool = bool(legal) and legal[-1].role == "tool"
        if message.role == "system" and legal and not target.quirks.late_system:
            message = memoized(message, _as_user)
        if after_tool and message.role == "user" and not target.quirks.user_after_tool:
            legal.append(BRIDGE)
        if target.quirks.alternating_roles and legal and legal[-1].role == message.role:
            if message.role == "assistant":
                legal.append(Message.of("user", OPENING))
            else:
                message = Message(message.role, legal.pop().blocks + message.blocks)
        if calls := message.calls:
            results = _results_after(messages, position, target)
            legal += _answered(message, calls, results, used_ids, target)
        else:
            legal.append(message)
    if _needs_opening_message(legal):
        legal.append(Message.of("user", OPENING))
    return legal


def _needs_opening_message(legal: list[Message]) -> bool:
    return not legal or (legal[-1].role == "system" and {m.role for m in legal} == {"system"})


def _was_seen_before(messages: Sequence[Message]) -> bool:
    """Only a history seen before is memoized. An HTTP client's comes once, and would leak."""
    notes = memo_of(messages[0]) if messages else {}
    seen, notes[legalize] = legalize in notes, True
    return seen


def _resume_point(
    messages: Sequence[Message], target: Target
) -> tuple[int, list[Message], set[str]]:
    """How far an earlier call got, with the legal messages and their ids up to there.

    What comes before a reply is settled, so a reply holds it for the conversation's next request.
    That is the last but one, since a client may edit the last or move a cache mark off it. It is
    taken from there, and so a history holds one copy, however long it grows.
    """
    for position in reversed(range(len(messages))):
        if note := memo_of(messages[position]).pop(target, None):
            before, legal, used_ids = note
            if before == messages[:position]:
                return position, legal, used_ids
    return 0, [], set()


def _results_after(
    messages: Sequence[Message], position: int, target: Target
) -> dict[str, list[Message]]:
    results: dict[str, list[Message]] = {}
    for index in range(position + 1, len(messages)):
        message = messages[index]
        if message.role == "assistant":
            break
        if message.role == "tool":
            message = memoized(message, _clean, target) or message
            for block in message.blocks:
                if isinstance(block, ToolResult):
                    alone = message if len(message.blocks) == 1 else Message("tool", (block,))
                    results.setdefault(block.call_id, []).append(alone)
    return results


def _answered(
    message: Message,
    calls: list[ToolCall],
    results: dict[str, list[Message]],
    used_ids: set[str],
    target: Target,
) -> list[Message]:
    ids = tuple(_legal_id(call.id, used_ids, target.quirks.call_id) for call in calls)
    answers = []
    for call, new_id in zip(calls, ids, strict=True):
        if waiting := results.get(call.id):
            answer = waiting.pop(0)
            answers.append(answer if new_id == call.id else memoized(answer, _with_ids, (new_id,)))
        else:
            answers.append(Message("tool", (ToolResult(new_id, (Text(UNANSWERED),), True),)))
    if ids != tuple(call.id for call in calls):
        message = memoized(message, _with_ids, ids)
    return [message, *answers]


def _legal_id(wanted: str, used: set[str], pattern: str) -> str:
    candidate, attempt = wanted, len(used)
    while candidate in used or not re.fullmatch(pattern, candidate):
        candidate = hashlib.sha256(f"{attempt}:{wanted}".encode()).hexdigest()[:9]
        attempt += 1
    used.add(candidate)
    return candidate


class CallIdMap(dict[str, str]):
    """Maps each tool call's id to one that the provider accepts, the same every time."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._used: set[str] = set()

    def __missing__(self, wanted: str) -> str:
        return self.setdefault(wanted, _legal_id(wanted, self._used, self._pattern))


def legal_name(name: str) -> str:
    """`name`, or a stable alias if some provider would refuse it."""
    if re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}", name):
        return name
    return f"t_{re.sub(r'[^a-zA-Z0-9_-]', '_', name)[-52:]}_{digest(name)[:8]}"


def result_text(result: ToolResult) -> str:
    """For dialects whose results have no room for media."""
    return result.text or "(the result is attached below)"


def cache_key(request: Request, quirks: Quirks) -> str | None:
    name = request.conversation if quirks.cache_key else ""
    return digest(name) if len(name) > 64 else name or None


def unsigned(messages: Sequence[Message]) -> tuple[Message, ...]:
    """The history without its signatures, for a provider that has refused them."""

    def bare(block: Block) -> Block:
        return replace(block, signature=None) if isinstance(block, Thinking | ToolCall) else block

    return tuple(Message(message.role, tuple(map(bare, message.blocks))) for message in messages)


def _as_user(message: Message) -> Message:
    return Message("user", message.blocks)


def _with_ids(message: Message, ids: tuple[str, ...]) -> Message:
    remaining = iter(ids)

    def renamed(block: Block) -> Block:
        if isinstance(block, ToolCall):
            return replace(block, id=next(remaining))
        if isinstance(block, ToolResult):
            return replace(block, call_id=next(remaining))
        return block

    return Message(message.role, tuple(map(renamed, message.blocks)))


def _clean(message: Message, target: Target) -> Message | None:
    """None when nothing changes, since a message that remembered itself would never be freed."""
    only = message.blocks[0] if len(message.blocks) == 1 else None
    if isinstance(only, Text) and only.text.strip():
        return None
    blocks = tuple(_clean_blocks(message, target))
    if all(isinstance(block, Thinking) for block in blocks):
        blocks = ()
    return None if blocks == message.blocks else Message(message.role, blocks)


def _clean_blocks(message: Message, target: Target) -> Iterable[Block]:
    for block in message.blocks:
        match block:
            case Text() if _is_blank(block):
                pass
            case Opaque() if block.dialect != target.dialect:
                pass
            case Thinking(signature=signature) if signature and signature.issuer == target.issuer:
                yield block
            case Thinking():
                if target.quirks.replays_reasoning and block.text:
                    yield Thinking(block.text)
            case ToolCall():
                own = block.signature is not None and block.signature.issuer == target.issuer
                yield replace(
                    block,
                    name=legal_name(block.name),
                    arguments="{}" if json_object(block.arguments) is None else block.arguments,
                    signature=block.signature if own else None,
                )
            case ToolResult():
                content = tuple(part for part in block.content if not _is_blank(part))
                yield replace(block, content=content or (Text(NO_OUTPUT),))
            case _:
                yield block


def _is_blank(block: Block) -> bool:
    return isinstance(block, Text) and not block.text.strip()
